"""Converters for the operators of com.microsoft on bytes, most of which are from onnxruntime's QOperator format.

Each becomes its float operator between `dequantize_linear` and `quantize_linear`, which is what WebNN's engines fuse.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.sizes import product
from .._registry import CONVERTERS, MICROSOFT, converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported
from .matrix import as_matrices
from .quantization import dequantized, dequantized_bias, quantized

converts("QuantizeLinear", domain=MICROSOFT, note="to 8 bits and 4 bits")(CONVERTERS["", "QuantizeLinear"].function)
converts("DequantizeLinear", domain=MICROSOFT, note="from integers")(CONVERTERS["", "DequantizeLinear"].function)


def _standard(b: ImportBuilder, op_type: str, *inputs: Operand, version: int = 13, **attributes: Any) -> Tensor:
    """Convert the standard operator of this name."""
    result = CONVERTERS["", op_type](b, [b.adopt(x) for x in inputs], attributes, version=version)[0]
    assert result
    return result


def _unary(op_type: str) -> None:
    @converts(f"QLinear{op_type}", domain=MICROSOFT)
    def convert(
        b: ImportBuilder,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None = None,
        scale: Tensor | None = None,
        zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        opset: int = 13,
        **attributes: Any,
    ) -> Operand:
        last = [0, *range(2, x.rank), 1] if channels_last else list(range(x.rank))
        floats = b.permuted(dequantized(b, x, x_scale, x_zero), np.argsort(last).tolist())
        if op_type == "Softmax":
            attributes.setdefault("axis", -1)
        result = _standard(b, op_type, floats, version=opset, **attributes)
        return quantized(b, b.permuted(result, last) if channels_last else result, _given(scale), zero, x.data_type)


def _binary(op_type: str) -> None:
    @converts(f"QLinear{op_type}", domain=MICROSOFT)
    def convert(
        b: ImportBuilder,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None = None,
        y: Tensor | None = None,
        y_scale: Tensor | None = None,
        y_zero: Tensor | None = None,
        scale: Tensor | None = None,
        zero: Tensor | None = None,
    ) -> Operand:
        terms = dequantized(b, x, x_scale, x_zero), dequantized(b, _given(y), _given(y_scale), y_zero)
        return quantized(b, _standard(b, op_type, *terms), _given(scale), zero, x.data_type)


for _op_type in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    _unary(_op_type)
for _op_type in ("Add", "Mul"):
    _binary(_op_type)


def _given(x: Tensor | None) -> Tensor:
    """An input that is required, although it comes after an optional one."""
    if x is None:
        raise Unsupported("one of its inputs is missing")
    return x


@converts("QLinearConcat", domain=MICROSOFT)
def _concat(b: ImportBuilder, scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Operand:
    if not inputs or len(inputs) % 3:
        raise Unsupported("each of its inputs must have a scale and a zero point")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    parts = [dequantized(b, _given(x), _given(x_scale), x_zero) for x, x_scale, x_zero in triples]
    return quantized(b, _standard(b, "Concat", *parts, axis=axis), scale, zero, zero.data_type)


@converts("QLinearWhere", domain=MICROSOFT, boolean=False)
def _where(
    b: ImportBuilder,
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Operand:
    chosen = b.where(condition, dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
    return quantized(b, chosen, scale, zero, x.data_type)


@converts("QGemm", domain=MICROSOFT)
def _gemm(
    b: ImportBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    if bias is not None and product(w_scale.shape) != 1 and bias.shape[-1:] != w_scale.shape:
        bias = b.adopt(b.expand(bias, [*bias.shape[:-1], product(w_scale.shape)]))
    result = b.gemm(
        dequantized(b, x, x_scale, x_zero),
        dequantized(b, w, w_scale, w_zero, axis=0 if transB else 1),
        c=None if bias is None else dequantized_bias(b, bias, x_scale, w_scale),
        alpha=alpha,
        beta=alpha,
        a_transpose=bool(transA),
        b_transpose=bool(transB),
    )
    return result if scale is None else quantized(b, result, scale, zero, x.data_type)


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def _matmul_to_float(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Operand:
    if product(x_scale.shape) != 1:
        raise Unsupported("its input has more than one scale")
    result = as_matrices(b, dequantized(b, x, x_scale, x_zero), dequantized(b, w, w_scale, w_zero), b.matmul)
    return b.to(result if bias is None else b.add(result, b.to(bias, "float32")), x_scale.data_type)


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_matmul(
    b: ImportBuilder, x: Tensor, w: Tensor, w_scale: Tensor, w_zero: Tensor | None = None, bias: Tensor | None = None
) -> Operand:
    data, scale, zero = map(b.adopt, b.dynamic_quantize(x))
    return _matmul_to_float(b, data, w, scale, w_scale, zero, w_zero, bias)
