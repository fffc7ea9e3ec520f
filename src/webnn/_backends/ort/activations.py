"""The CPU's quickest forms of activations, for relaxed nodes. Some of its kernels are not vectorized."""

from __future__ import annotations

import functools

import numpy as np

from ..._formats.onnx.emitter import MICROSOFT, Emitter
from ..._formats.onnx.rules import is_float
from ..._graph.nodes import Node
from ..._graph.sizes import bounds, product
from ..._passes.matching import never_empty
from .tables import CPU, kernel

_composite = functools.partial(kernel, accuracy="relaxed")
_relaxed = functools.partial(CPU.lowers, accuracy="relaxed")

_MISH_LIMIT = 20  # From here on, mish(x) rounds to x.
_LONG_ROW = 64  # Broadcasting is quick over rows of this many elements.
_SHORT_AXIS = 32  # The softmax kernel spends its time on starting each row, if they are no longer than this.


@_composite("silu")  # The kernel is as inaccurate as the engine's Sigmoid.
def _silu(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.QuickGelu", e[node.inputs[0]], alpha=float(node.options["slope"]))


@_composite("tanh_gelu")
def _tanh_gelu(e: Emitter, node: Node) -> str:
    return e("Gelu", e[node.inputs[0]], approximate="tanh")


@_composite("mish")
def _mish(e: Emitter, node: Node) -> str:
    """With `n = exp(x) * (exp(x) + 2)`, `tanh(softplus(x))` is `n / (n + 2)`."""
    x, two = e[node.inputs[0]], e.number(2)
    power = e("Exp", e("Min", x, e.number(_MISH_LIMIT)))
    n = e("Mul", power, e("Add", power, two))
    return e("Mul", x, e("Div", n, e("Add", n, two)))


@_relaxed("prelu", when=lambda node: is_float(node) and node.inputs[0].shape == node.output.shape)
def _prelu(e: Emitter, node: Node) -> str:
    """The kernel branches on the sign of each element."""
    x, slope = (e[value] for value in node.inputs)
    known = e.constants.get(node.inputs[1])
    if known is None or not np.isfinite(known).all():
        return e("PRelu", x, slope)
    if np.all((known > 0) & (known <= 1)):
        return e("Max", x, e("Mul", x, slope))
    zero = e.number(0)
    return e("Add", e("Max", x, zero), e("Mul", e("Min", x, zero), slope))


@_composite("log_softmax", when=lambda node: is_float(node) and not _has_short_rows(node))
def _log_softmax(e: Emitter, node: Node) -> str:
    return e("LogSoftmax", e[node.inputs[0]], axis=node.options["axis"])


def _has_short_rows(node: Node) -> bool:
    """Whether the kernel would move the axis last, and then work on many short rows, such as the classes of pixels."""
    shape, axis = node.output.shape, node.options["axis"]
    is_short = never_empty(shape[axis : axis + 1]) and bounds(shape[axis])[1] <= _SHORT_AXIS
    return is_short and bounds(product(shape[axis + 1 :]))[1] >= _LONG_ROW


@_relaxed("softmax")
def _softmax(e: Emitter, node: Node) -> str:
    x, axis = e[node.inputs[0]], node.options["axis"]
    if not _has_short_rows(node):
        return e("Softmax", x, axis=axis)
    powers = e("Exp", e("Sub", x, e("ReduceMax", x, e.literal([axis]))))
    return e("Div", powers, e("ReduceSum", powers, e.literal([axis])))
