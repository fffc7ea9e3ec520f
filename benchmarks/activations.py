"""What WPT's accuracy costs on the CPU: each operator beside the engine's own kernel, which an export of it uses."""

from __future__ import annotations

import functools
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import webnn

SHAPE = (128, 1536)
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda x: x.gelu(),
    "elu": lambda x: x.elu(),
    "tanh": lambda x: x.tanh(),
    "softsign": lambda x: x.softsign(),
    "hard_sigmoid": lambda x: x.hard_sigmoid(),
    "linear": lambda x: x.linear(alpha=0.3, beta=1),
    "tan": lambda x: x.tan(),
}


def main() -> None:
    context = webnn.create_context(device="cpu", threads=1)
    feeds = {"x": np.random.default_rng(0).normal(0, 2, SHAPE).astype(np.float32)}
    print("| operator | ns for each element | with the engine's kernel |\n| --- | --- | --- |")
    for name, function in FUNCTIONS.items():
        b = webnn.MLGraphBuilder(context)
        graph = b.build({"y": function(b.input("x", SHAPE))})
        with tempfile.TemporaryDirectory() as folder:
            webnn.export_onnx(graph, path := Path(folder, "model.onnx"))
            session = webnn.onnx.InferenceSession(path, context)
        calls = functools.partial(context.compute, graph, feeds), functools.partial(session.run, None, feeds)
        times = (min(timeit.repeat(call, timer=time.process_time, number=4, repeat=25)) / 4 for call in calls)
        print(f"| `{name}` |", *(f"{seconds / feeds['x'].size * 1e9:.1f} |" for seconds in times))


if __name__ == "__main__":
    main()
