"""The CPU's kernel for `blocked_matmul`, which is its pointwise convolution in the blocked layout.

The engine's optimizer would find that kernel for an ordinary convolution, but would copy each weight several times on
the way. So it is named here, and reads the weight in place.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx.parser

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import is_float
from ..._graph.nodes import Node
from ..._graph.sizes import Size, maximum, minimum
from .probes import run_probe
from .processor import channel_block
from .tables import kernel

_DOMAIN = "com.microsoft.nchwc"
_PROBE = """<ir_version: 10, opset_import: ["": 21, "DOMAIN": 1]>
probe (float[1, 3, 1, 32] rows, float[32, 32, 1, 1] weight) => (float[1, 32, 3, 1] blocks, float[1, 3, 1, 32] result) {
    blocks = DOMAIN.ReorderInput<channels_last = 1>(rows)
    product = DOMAIN.Conv(blocks, weight)
    result = DOMAIN.ReorderOutput<channels = 32, channels_last = 1>(product)
}""".replace("DOMAIN", _DOMAIN)


@functools.cache
def _has_layout(block: int) -> bool:
    """Whether the kernels are there and take blocks of this size. The engine promises neither, so they are tried."""
    rows, matrix = np.arange(96, dtype="f4").reshape(3, 32), np.arange(1024, dtype="f4").reshape(32, 32)
    blocked_rows, blocked_matrix = (x.reshape(len(x), -1, block).swapaxes(0, 1).ravel() for x in (rows, matrix))
    feeds = {"rows": rows.reshape(1, 3, 1, 32), "weight": blocked_matrix.reshape(32, 32, 1, 1)}
    try:
        blocks, result = run_probe(onnx.parser.parse_model(_PROBE), feeds)
    except Exception:  # The engine's errors have no common base.
        return False
    return np.array_equal(blocks.ravel(), blocked_rows) and np.array_equal(result.reshape(3, 32), rows @ matrix)


def _has_kernel(node: Node) -> bool:
    block = channel_block()
    fits = node.output.shape[2] == block > 0 and all(isinstance(size, int) and size for size in node.inputs[1].shape)
    return is_float(node) and fits and _has_layout(block)


@kernel("blocked_matmul", when=_has_kernel)
def _blocked_matmul(e: Emitter, node: Node) -> str:
    x, weight, *bias = node.inputs
    shape: Any = weight.shape
    filter_shape = shape[0] * shape[2], shape[1], 1, 1
    if weight in e.constants:
        filter = e.initializer(e.constants[weight].reshape(filter_shape), "float32")
        e.read_in_place.add(filter)
    else:
        filter = e.reshaped(e[weight], filter_shape)
    image = _image(e, e[x], x.shape[1], shape[1], channels_last=False)
    return e.reshaped(e(f"{_DOMAIN}.Conv", image, filter, *(e[value] for value in bias)), node.output.shape)


def transpose_by_reordering(e: Emitter, node: Node) -> str | None:
    """A transpose that brings rows into blocks or back, by the kernels for that. They are twice as quick."""
    x, block = node.inputs[0], e.target.channel_block
    is_eligible = block and not e.target.loader and node.accuracy == "relaxed" and x.data_type == "float32"
    if not is_eligible or node.options["permutation"] != (1, 0, 2) or x.shape[2] != block or x in e.constants:
        return None
    counts = [size for size in x.shape[:2] if isinstance(size, int) and size]
    if not counts or not _has_layout(block):
        return None
    channels = min(counts) * block
    if x.shape[1] == min(counts):
        image = _image(e, e[x], x.shape[0], channels, channels_last=True)
        result = e(f"{_DOMAIN}.ReorderInput", image, channels_last=1)
    else:
        image = _image(e, e[x], x.shape[1], channels, channels_last=False)
        result = e(f"{_DOMAIN}.ReorderOutput", image, channels=channels, channels_last=1)
    return e.reshaped(result, node.output.shape)


def _image(e: Emitter, name: str, rows: Size, channels: int, channels_last: bool) -> str:
    """Threads share the rows of an image. The kernels take an empty batch, but no empty image."""
    batch, height = minimum(rows, 1), maximum(rows, 1)
    return e.reshaped(name, [batch, height, 1, channels] if channels_last else [batch, channels, height, 1])
