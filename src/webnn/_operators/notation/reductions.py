"""Reductions, and other methods that work along axes.

`dim` and `keepdim` are PyTorch's names. Each method also takes NumPy's, `axis` and `keepdims`.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Self, TypedDict, TypeVar, Unpack, overload

from ..._cpython import warn_user
from ..._errors import ValidationError, brief, suggestion
from ..._graph.data_types import FLOATS
from ..._graph.sizes import MAX_DIMENSION, Size, maximum, product, whole_number
from ..._graph.sizes.public import plain_shape
from .arguments import Axes, given_once, parse_axes, parse_axis, parse_dtype
from .shapes import Shapes

T = TypeVar("T")


class NumPyNames(TypedDict, total=False):
    axis: Axes | None
    keepdims: bool


class Extremes(NamedTuple, Generic[T]):
    """The greatest or least elements along an axis, and where they are."""

    values: T
    indices: T


class Reductions(Shapes):
    __slots__ = ()

    def sum(
        self, dim: Axes | None = None, keepdim: bool | None = None, *, dtype: Any = None, **names: Unpack[NumPyNames]
    ) -> Self:
        """The sum over some axes, by default all. Integers are added as int64, so a mask's sum is a count."""
        return self._accumulated("sum", "reduce_sum", dtype, **self._over("sum", dim, keepdim, names))

    def prod(
        self, dim: Axes | None = None, keepdim: bool | None = None, *, dtype: Any = None, **names: Unpack[NumPyNames]
    ) -> Self:
        """The product over some axes, by default all. Integers are multiplied as int64."""
        return self._accumulated("prod", "reduce_product", dtype, **self._over("prod", dim, keepdim, names))

    def cumsum(self, dim: int | None = None, *, dtype: Any = None, axis: int | None = None) -> Self:
        """The running sum along an axis. Integers are added as int64."""
        at = parse_axis("cumsum", given_once("cumsum", dim=dim, axis=axis), self.ndim)
        return self._accumulated("cumsum", "cumulative_sum", dtype, axis=at)

    def mean(
        self, dim: Axes | None = None, keepdim: bool | None = None, *, dtype: Any = None, **names: Unpack[NumPyNames]
    ) -> Self:
        """The mean over some axes, by default all."""
        x = self if dtype is None else self._as(parse_dtype("mean", dtype))
        return x.reduce_mean(**self._over("mean", dim, keepdim, names))

    def var(
        self,
        dim: Axes | None = None,
        unbiased: bool | None = None,
        keepdim: bool | None = None,
        *,
        correction: int | None = None,
        **names: Unpack[NumPyNames],
    ) -> Self:
        """The variance over some axes. As in PyTorch and unlike NumPy, it divides by one less than their count."""
        return self._variance("var", dim, unbiased, keepdim, correction, names)._as(self.data_type)

    def std(
        self,
        dim: Axes | None = None,
        unbiased: bool | None = None,
        keepdim: bool | None = None,
        *,
        correction: int | None = None,
        **names: Unpack[NumPyNames],
    ) -> Self:
        """The square root of `var`."""
        return self._variance("std", dim, unbiased, keepdim, correction, names).sqrt()._as(self.data_type)

    def any(self, dim: Axes | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """1 where any element over some axes, by default all, is not 0."""
        return self.not_equal(0).reduce_max(**self._over("any", dim, keepdim, names))

    def all(self, dim: Axes | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """1 where no element over some axes, by default all, is 0."""
        return self.not_equal(0).reduce_min(**self._over("all", dim, keepdim, names))

    def log_softmax(self, dim: int | None = None, *, axis: int | None = None) -> Self:
        """The logarithm of `softmax`, without its underflow."""
        return self._unary("log_softmax", given_once("log_softmax", dim=dim, axis=axis), _relaxed=True)

    # The greatest and the least.

    def amax(self, dim: Axes | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """The greatest element over some axes, by default all."""
        return self.reduce_max(**self._over("amax", dim, keepdim, names))

    def amin(self, dim: Axes | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """The least element over some axes, by default all."""
        return self.reduce_min(**self._over("amin", dim, keepdim, names))

    def argmax(self, dim: int | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """The int64 index of the greatest element along an axis, by default that of the flattened tensor."""
        return self._position("max", self._over("argmax", dim, keepdim, names))

    def argmin(self, dim: int | None = None, keepdim: bool | None = None, **names: Unpack[NumPyNames]) -> Self:
        """The int64 index of the least element along an axis, by default that of the flattened tensor."""
        return self._position("min", self._over("argmin", dim, keepdim, names))

    @overload
    def max(self, *, dim: int, keepdim: bool = ...) -> Extremes[Self]: ...

    @overload
    def max(self, b: int, keepdim: bool) -> Extremes[Self]: ...

    @overload
    def max(self, b: Any = ..., *, label: str = ..., **names: Unpack[NumPyNames]) -> Self: ...

    def max(self, *args: Any, **options: Any) -> Any:
        """The greater of this and `b`, element by element; or with no `b`, a reduction.

        `max()` and `max(axis=...)` give the greatest elements. `max(dim=...)` gives `(values, indices)`.
        """
        return self._extreme("max", args, options)

    @overload
    def min(self, *, dim: int, keepdim: bool = ...) -> Extremes[Self]: ...

    @overload
    def min(self, b: int, keepdim: bool) -> Extremes[Self]: ...

    @overload
    def min(self, b: Any = ..., *, label: str = ..., **names: Unpack[NumPyNames]) -> Self: ...

    def min(self, *args: Any, **options: Any) -> Any:
        """The lesser of this and `b`, element by element; or with no `b`, a reduction, as for `max`."""
        return self._extreme("min", args, options)

    def topk(
        self, k: Size, dim: int | None = None, largest: bool = True, sorted: bool = True, *, axis: int | None = None
    ) -> Extremes[Self]:
        """The `k` largest or smallest elements along an axis, by default the last. They are always sorted."""
        options = {"axis": given_once("topk", -1, dim=dim, axis=axis), "largest": largest}
        return Extremes(*self._apply("top_k", (self, k), options))

    def _over(self, what: str, dim: Axes | None, keepdim: bool | None, names: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a reducing operator. As in PyTorch, no axes stands for all."""
        for name in names.keys() - {"axis", "keepdims"}:
            raise ValidationError(f"{what}: there is no argument {brief(name)}{suggestion(name, ['dim', 'keepdim'])}")
        given = given_once(what, (), dim=dim, axis=names.get("axis"))
        keeps = given_once(what, False, keepdim=keepdim, keepdims=names.get("keepdims"))
        return {"axes": parse_axes(what, given, self.ndim) or None, "keep_dimensions": keeps}

    def _accumulated(self, what: str, op: str, dtype: Any, **options: object) -> Self:
        wide = self.data_type if self.data_type in (*FLOATS, "uint64") else "int64"
        return self._as(wide if dtype is None else parse_dtype(what, dtype))._unary(op, **options)

    def _variance(
        self,
        what: str,
        dim: Axes | None,
        unbiased: bool | None,
        keepdim: bool | None,
        correction: Any,
        names: NumPyNames,
    ) -> Self:
        """It is in float32, since the squares would overflow float16."""
        if self.data_type not in FLOATS:
            raise ValidationError(f"{what}: the input is {self.data_type}, but must hold floats; call float() first")
        lost = given_once(what, 1, unbiased=None if unbiased is None else int(unbiased), correction=correction)
        options, x, shape = self._over(what, dim, keepdim, names), self._as("float32"), plain_shape(self.shape)
        count = product(shape[axis] for axis in options["axes"] or range(self.ndim))
        freedom = maximum(count - whole_number(lost, f"{what}: correction", 0, MAX_DIMENSION), 0)
        deviations = x.sub(x.reduce_mean(axes=options["axes"], keep_dimensions=True))
        return deviations.reduce_sum_square(**options).div(x._number(freedom))

    def _position(self, kind: str, options: dict[str, Any]) -> Self:
        axes, keeps = options["axes"], options["keep_dimensions"]
        if axes is None:
            flat = self.flatten()._unary(f"arg_{kind}", 0, output_data_type="int64")
            return flat.reshape([1] * self.ndim) if keeps else flat
        if len(axes) > 1:
            raise ValidationError(f"arg{kind}: an index is along one axis, not along {axes}")
        return self._unary(f"arg_{kind}", axes[0], keep_dimensions=keeps, output_data_type="int64")

    def _extreme(self, kind: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        is_number = len(args) > 0 and isinstance(args[0], numbers.Integral)
        names_axis = is_number and (len(args) == 2 or "keepdim" in options or "keepdims" in options)
        if "b" in options or (args and not names_axis):
            if is_number and self.data_type in FLOATS:
                warn_user(
                    f"{kind}({args[0]}) compares each element with the number {args[0]}. To reduce along that axis, "
                    f"write {kind}(dim={args[0]}); to keep this meaning without the warning, write {kind}({args[0]}.0)"
                )
            return self._apply(kind, (self, *args), options)
        return self._reduced_to_extremes(kind, *args, **options)

    def _reduced_to_extremes(
        self, kind: str, dim: int | None = None, keepdim: bool | None = None, *, label: str = "", **names: Any
    ) -> Any:
        over = self._over(kind, dim, keepdim, names)
        values = self._unary(f"reduce_{kind}", **over, label=label)
        return values if dim is None else Extremes(values, self._position(kind, over))
