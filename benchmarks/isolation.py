"""An isolated context, beside one in this process."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from minilm import MiniLM
from timing import compare

import webnn


def isolation(context: webnn.MLContext) -> Iterator[str]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128), np.int32)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids, np.uint8)}
    x = {"x": np.linspace(-4, 4, 16, dtype=np.float32)}
    model, large, small = MiniLM.load(), [], []
    with webnn.create_context(device=context.device, isolated=True) as isolated:
        for side in (isolated, context):
            with webnn.use(side):
                large.append(partial(side.compute, model.compile().graph, feeds))
            b = webnn.MLGraphBuilder(side)
            small.append(partial(side.compute, b.build({"y": b.relu(b.input("x", [16]))}), x))
        for ours, peer in (large, small):
            np.testing.assert_equal(ours()[0], peer()[0])

        comparison = compare(large[0], large[1], rounds=100, calls=4, pause=0.1)
        yield comparison.row("all-MiniLM-L6-v2, 128 tokens, isolated (peer: in this process)")
        comparison = compare(small[0], small[1], rounds=40, calls=1000)
        yield comparison.row("16 elements, `compute`, isolated (peer: in this process)")
