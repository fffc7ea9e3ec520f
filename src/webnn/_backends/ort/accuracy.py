"""Lowering rules for the operators whose CPU kernels miss WPT's tolerance somewhere in their range.

A relaxed node keeps the kernel (see `Accuracy`). Every ONNX node is one more pass over the tensor, so each formula is
chosen to need few of them, and to avoid Where, which is much slower than arithmetic.
"""

from __future__ import annotations

import functools
import math

from ..._formats.onnx import resampling
from ..._formats.onnx.emitter import Emitter
from ..._graph.conditions import at_most
from ..._graph.nodes import Node
from ..._graph.sizes import Size, maximum
from ..._operators.resampling import whole_factor
from .tables import CPU

_strictly = functools.partial(CPU.lowers, accuracy="strict")

# Tanh loses bits below about 1e-36, where a product inside it is subnormal. Up to this magnitude, tanh(x) and
# expm1(x) both round to x.
_TINY = 2.0**-60

# Unless it resizes by a power of two, a weight of Resize is off by up to the input's length over 2**23.
_ACCURATE_LENGTH = 1 << 10

# Beyond this magnitude, gelu(x) rounds to x or to 0.
_GELU_LIMIT = 14.5
# The normal distribution's upper tail is Q(a) = exp(-a² / 2) * M(a), where M is a multiple of the Mills ratio. These
# are the pairs (c, d) of the continued fraction c0 / (a + d0 + c1 / (a + d1 + ...)), a minimax fit of M from 0 to
# _GELU_LIMIT with a relative error of 4e-7.
_MILLS_RATIO = (
    (0.3988985226165444, -0.00529080250740499),
    (1.1110607454132948, 1.242094582564488),
    (-7.0557311277432015, 6.171143816790648),
    (23.650100754504898, -0.4217698337294823),
)


@_strictly("gelu")
def _gelu(e: Emitter, node: Node) -> str:
    """`max(x, 0) - |x| * Q(|x|)`. The kernel computes `1 + erf`, which cancels for negative x."""
    x = e[node.inputs[0]]
    a = _clip(e, e("Abs", x), 0, _GELU_LIMIT)
    ratio = ""
    for c, d in reversed(_MILLS_RATIO):
        denominator = e("Add", a, e.number(d))
        ratio = e("Div", e.number(c), e("Add", denominator, ratio) if ratio else denominator)
    # Exp would magnify the rounding error of a² a hundredfold. So a is split into a head that has few enough bits for
    # its square to be exact, and the small rest. The factor that may be subnormal comes last.
    head = e("Sub", e("Add", a, shift := e.number(2.0**15)), shift)
    large, small = (
        e("Exp", e("Mul", square, e.number(-0.5)))
        for square in (e("Mul", head, head), e("Mul", e("Sub", a, head), e("Add", a, head)))
    )
    tail = e("Mul", e("Mul", e("Mul", a, ratio), small), large)
    return e("Sub", e("LeakyRelu", x, alpha=0.0), tail)  # Unlike Relu it gives NaN for -∞, as the spec's formula does.


@_strictly("elu")
def _elu(e: Emitter, node: Node) -> str:
    """The kernel's `exp(x) - 1` cancels near 0. With t = tanh(x / 2), that is 2t / (1 - t), which does not."""
    x, alpha = e[node.inputs[0]], node.options["alpha"]
    t = e("Tanh", e("Mul", _clip(e, x, -math.inf, -_TINY), e.number(0.5)))
    expm1 = e("Div", e("Add", t, t), e("Sub", e.number(1), t))
    result = e("Max", x, expm1)  # Since expm1(x) >= x, this picks x exactly where x was clipped.
    return result if alpha == 1 else e("LeakyRelu", result, alpha=float(alpha))


@_strictly("tanh")
def _tanh(e: Emitter, node: Node) -> str:
    """The tiny part of x bypasses the kernel. The order of the subtractions keeps the sign of a zero."""
    tiny = _clip(e, x := e[node.inputs[0]], -_TINY, _TINY)
    return e("Sub", tiny, e("Tanh", e("Sub", tiny, x)))


@_strictly("softsign")
def _softsign(e: Emitter, node: Node) -> str:
    """The kernel multiplies by a reciprocal, which is subnormal for the largest inputs."""
    return e("Div", x := e[node.inputs[0]], e("Add", e("Abs", x), e.number(1)))


@_strictly("tan")
def _tan(e: Emitter, node: Node) -> str:
    """WPT's tolerance is absolute, so near a pole it is less than the kernel's error of one ULP."""
    x = e.cast(e[node.inputs[0]], "double")
    return e.cast(e("Div", e("Sin", x), e("Cos", x)), "float32")


def _linear(e: Emitter, node: Node) -> str:
    """Near the root, adding `beta` leaves little but the product's rounding error. In double the product is exact."""
    alpha, beta = (e.cast(e.number(node.options[name]), "double") for name in ("alpha", "beta"))
    return e.cast(e("Add", e("Mul", e.cast(e[node.inputs[0]], "double"), alpha), beta), "float32")


# In the other cases the decomposition rounds only once.
_strictly("linear", when=lambda node: node.options["beta"] != 0 and abs(node.options["alpha"]) != 1)(_linear)
_strictly("hard_sigmoid")(lambda e, node: _clip(e, _linear(e, node), 0, 1))


def _excess(node: Node) -> Size:
    """By how much an axis is too long for Resize, whose positions are float32, or 0 if none is."""
    if node.accuracy == "relaxed":  # An imported model's framework rounds its positions too, and is ten times as fast.
        return 0
    excess = resampling.excess_length(node)
    if node.options["mode"] != "linear":
        return excess
    for old, new in resampling.resized_axes(node):
        if (whole_factor(old, new) or whole_factor(new, old)).bit_count() != 1:
            excess = maximum(excess, old - _ACCURATE_LENGTH)
    return excess


@CPU.lowers("resample2d", when=lambda node: resampling.has_kernel(node) and at_most(_excess(node), 0) is not False)
def _resample2d(e: Emitter, node: Node) -> str:
    def kernel() -> str:
        # For a whole factor this convention agrees with the standard one, and has quicker kernels. It needs
        # `3.0 / 3.0` to be 1, which a GPU does not promise.
        return resampling.resize(e, node, "asymmetric", "floor")

    excess = _excess(node)
    return kernel() if at_most(excess, 0) is True else e.branch(node, excess, lambda: e.decomposed(node), kernel)


def _clip(e: Emitter, x: str, low: float, high: float) -> str:
    return e("Clip", x, e.number(low), e.number(high))
