"""Shape arithmetic: operators on known arrays, whose elements may be dynamic sizes.

The NumPy kernels take only numbers, so they cannot do this. Each function here takes arrays and attributes, as a
converter takes tensors, and raises `Unsupported` to decline. Moving numbers takes the same code, and copies no weights.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from .._graph.conditions import Condition, at_most, equal
from .._graph.data_types import Array
from .._graph.sizes import Size, maximum, minimum, never_negative
from ._tensor import BOOL, MALFORMED, WHOLE_BYTES, ImportBuilder, Tensor, Unsupported

SMALL = 256  # Shape arithmetic has fewer elements than this.

_INTEGERS = (TensorProto.INT32, TensorProto.INT64)


def fold(
    b: ImportBuilder, op_type: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Tensor | None:
    """The node's result, if all its inputs are known and its operator is one of those here."""
    given = [tensor for tensor in inputs if tensor is not None]
    if not given or any(tensor.data is None for tensor in given):
        return None
    arrays: list[Any] = [None if tensor is None else tensor.data for tensor in inputs]
    element = given[-1 if op_type == "Where" else 0].element
    try:
        if op_type in ("Cast", "CastLike"):
            return _cast(b, given[0], attributes["to"] if op_type == "Cast" else given[1].element)
        if op_type in _MOVES:
            return b.known(
                np.asarray(_MOVES[op_type](*arrays, **attributes), None if not given[0].symbolic else object), element
            )
        if op_type in _ARITHMETIC and element in (*_INTEGERS, BOOL) and all(array.size <= SMALL for array in arrays):
            result = np.asarray(_ARITHMETIC[op_type](*(array.astype(object) for array in arrays), **attributes), object)
            return b.known(result, BOOL if op_type in _COMPARISONS else element)
    except (Unsupported, *MALFORMED):
        pass  # The node has a dynamic index or is malformed. Its converter maps it, or says what is wrong.
    return None


def _cast(b: ImportBuilder, tensor: Tensor, element: int) -> Tensor | None:
    if element == tensor.element:
        return tensor
    if tensor.symbolic:  # As floats they stay whole numbers, for Range or a cast back.
        return b.known(tensor.data, element) if element in (*_INTEGERS, TensorProto.FLOAT) else None
    exact = tensor.element in (*_INTEGERS, BOOL) and element in WHOLE_BYTES
    with np.errstate(over="ignore"):
        return b.known(tensor.data, element) if exact else None


def _integers(items: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, np.ravel(items)))


def _reshape(data: Array, shape: Array, allowzero: int = 0) -> Array:
    return data.reshape([size if size or allowzero else data.shape[axis] for axis, size in enumerate(_integers(shape))])


def _slice(data: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index, count = [slice(None)] * data.ndim, len(starts)
    spans = zip(_integers(starts), _integers(ends), _integers([1] * count if steps is None else steps), strict=True)
    for axis, (start, end, step) in zip(range(count) if axes is None else _integers(axes), spans, strict=True):
        index[axis] = slice(max(start, -data.shape[axis]), end, step)
    return data[tuple(index)]


def _expand(data: Array, shape: Array) -> Array:
    result = np.broadcast_to(data, np.broadcast_shapes(data.shape, _integers(shape)))
    if result.size > SMALL:
        raise Unsupported
    return result


def _gather(data: Array, indices: Array, axis: int = 0) -> Any:
    if indices.dtype == object or indices.size > SMALL:
        raise Unsupported
    return np.take(data, indices, axis)


_MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "Expand": _expand,
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda data, axes=None: np.squeeze(data, None if axes is None else _integers(axes) or None),
    "Transpose": lambda data, perm=None: np.transpose(data, perm),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, _integers(axes)),
}


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a function of two sizes element by element, and from left to right over any number of inputs."""
    return lambda *arrays: functools.reduce(np.frompyfunc(function, 2, 1), arrays)


def _divide_truncating(a: Size, b: Size) -> Size:
    if never_negative(b):
        return maximum(a, 0) // b - maximum(-a, 0) // b
    if never_negative(-b):
        return -_divide_truncating(a, -b)
    raise Unsupported


def _decided(condition: Condition) -> bool:
    if not isinstance(condition, bool):
        raise Unsupported
    return condition


def _modulo(a: Array, b: Array, fmod: int = 0) -> Any:
    return _elementwise(lambda x, y: x - (_divide_truncating(x, y) if fmod else x // y) * y)(a, b)


def _reduction(function: Callable[[Size, Size], Size]) -> Callable[..., Any]:
    def reduce(data: Array, axes: Any = None, keepdims: int = 1) -> Any:
        if data.ndim != 1:
            raise Unsupported
        return np.full([1] * keepdims, functools.reduce(function, data), object)

    return reduce


_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": _elementwise(lambda a, b: _decided(equal(a, b))),
    "Greater": _elementwise(lambda a, b: _decided(at_most(b + 1, a))),
    "GreaterOrEqual": _elementwise(lambda a, b: _decided(at_most(b, a))),
    "Less": _elementwise(lambda a, b: _decided(at_most(a + 1, b))),
    "LessOrEqual": _elementwise(lambda a, b: _decided(at_most(a, b))),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Abs": np.frompyfunc(lambda a: maximum(a, -a), 1, 1),
    "Add": _elementwise(operator.add),
    "And": _elementwise(operator.and_),
    "Div": _elementwise(_divide_truncating),
    "Max": _elementwise(maximum),
    "Min": _elementwise(minimum),
    "Mod": _modulo,
    "Mul": _elementwise(operator.mul),
    "Neg": np.frompyfunc(operator.neg, 1, 1),
    "Not": np.frompyfunc(operator.not_, 1, 1),
    "Or": _elementwise(operator.or_),
    "ReduceMax": _reduction(maximum),
    "ReduceMin": _reduction(minimum),
    "ReduceProd": _reduction(operator.mul),
    "ReduceSum": _reduction(operator.add),
    "Sub": _elementwise(operator.sub),
    "Where": lambda condition, x, y: np.where(condition.astype(bool), x, y),
}
