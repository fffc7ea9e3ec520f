"""The inputs, and the smallest model, that several benchmarks share."""

from __future__ import annotations

from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray[Any, Any]]
TINY_ONNX = """<ir_version: 10, opset_import: ["": 21]>
tiny (float[16] x) => (float[16] y) <float[16] c = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}> { s = Add(x, c) y = Relu(s) }"""


def tokens(count: int, *, with_types: bool = True) -> Feeds:
    """One text of random tokens, as BERT takes it."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, count))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return feeds | {"token_type_ids": np.zeros_like(ids)} if with_types else feeds
