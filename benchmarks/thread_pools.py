"""What the bound on threads costs: many graphs that run in turn, beside as many sessions with a thread pool each."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from timing import compare

import webnn

SIDE = 384


def many_graphs(context: webnn.MLContext) -> Iterator[str]:
    for count in (1, 16, 32):
        yield _in_turn(context, count)


def _in_turn(context: webnn.MLContext, count: int) -> str:
    random = np.random.default_rng(0)
    feeds, graphs, sessions = {"x": random.random((SIDE, SIDE), np.float32)}, [], []
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")  # Or they would fight for the cores.
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(count):
            b = webnn.MLGraphBuilder(context)
            weight = b.constant(random.random((SIDE, SIDE), np.float32))
            graphs.append(b.build({"y": b.input("x", [SIDE, SIDE]) @ weight}))
            webnn.export_onnx(graphs[-1], path := Path(folder, "model.onnx"))
            sessions.append(onnxruntime.InferenceSession(path, options))
    np.testing.assert_allclose(context.compute(graphs[0], feeds)[0], sessions[0].run(None, feeds)[0], rtol=1e-5)
    comparison = compare(
        lambda: [context.compute(graph, feeds) for graph in graphs],
        lambda: [session.run(None, feeds) for session in sessions],
        rounds=30,
        calls=64 // count,
    )
    for graph in graphs:
        graph.destroy()
    return comparison.row(f"{count} graph{'s' * (count > 1)}")
