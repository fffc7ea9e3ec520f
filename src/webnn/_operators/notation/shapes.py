"""Methods that report a shape, or move elements without computing."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Self, overload

from ..._cpython import warn_user
from ..._errors import ValidationError, brief
from ..._graph.sizes import MAX_DIMENSION, DynamicSize, Size, ceil_div, product, whole_number
from ..._graph.sizes.public import plain_shape, plain_size, public_size
from .arguments import Axes, given_once, is_minus_one, parse_axes, parse_axis, spread
from .base import Base


class Shapes(Base):
    __slots__ = ()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def dim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @overload
    def size(self) -> tuple[Any, ...]: ...

    @overload
    def size(self, dim: int) -> Any: ...

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis."""
        return self.shape if dim is None else self.shape[parse_axis("size", dim, self.ndim)]

    def numel(self) -> Any:
        """The number of elements."""
        return public_size(product(plain_shape(self.shape)))

    def __len__(self) -> int:
        if not self.shape or not isinstance(count := self.shape[0], int):
            remedy = "; x.shape[0] is its dynamic size" if self.shape else ""
            raise ValidationError(
                f"len() and iterating need a first axis of fixed size, but the shape is {list(self.shape)}{remedy}"
            )
        return count

    # The same elements in the same order.

    def reshape(self, new_shape: Any, *more: Size, label: str = "") -> Self:
        """The `reshape` operator. The sizes may be separate arguments, and one of them may be -1."""
        sizes = spread("reshape: new_shape", new_shape, more)
        free = [axis for axis, size in enumerate(sizes) if is_minus_one(size)]
        if free:
            others = [int(x) if isinstance(x, numbers.Integral) else x for x in sizes[: free[0]] + sizes[free[0] + 1 :]]
            if not all(isinstance(x, DynamicSize) or (isinstance(x, int) and x > 0) for x in others):
                raise ValidationError(f"reshape: beside one -1, {brief(sizes)} may hold only sizes, such as x.shape[0]")
            whole, part = product(self.shape), product(others)
            if isinstance(whole, int) and isinstance(part, int) and whole % part:
                wanted = brief(sizes)
                raise ValidationError(f"reshape: {list(self.shape)} has {whole} elements, which do not fill {wanted}")
            sizes[free[0]] = whole // part
        return self._unary("reshape", sizes, label=label)

    def view(self, size: Any, *more: Size) -> Self:
        """`reshape`. The result is a copy, as every result is."""
        return self.reshape(size, *more)

    def contiguous(self) -> Self:
        """The tensor itself, since every tensor is contiguous."""
        return self

    def squeeze(self, axis: Axes | None = None, *, dim: Axes | None = None) -> Self:
        """Drop axes of size 1: the given ones, or all that are fixed at 1."""
        shape, axis = plain_shape(self.shape), given_once("squeeze", axis=axis, dim=dim)
        if axis is None:
            return self.reshape([size for size in shape if size != 1])
        axes = {parse_axis("squeeze", item, len(shape)) for item in (axis if isinstance(axis, Sequence) else [axis])}
        if any(isinstance(shape[item], int) and shape[item] != 1 for item in axes):
            raise ValidationError(f"squeeze: axis={axis} of the shape {list(shape)} is not of size 1")
        return self.reshape([size for item, size in enumerate(shape) if item not in axes])

    def unsqueeze(self, axis: int | None = None, *, dim: int | None = None) -> Self:
        """Insert an axis of size 1, which becomes axis `axis` of the result."""
        at = parse_axis("unsqueeze", given_once("unsqueeze", axis=axis, dim=dim), self.ndim + 1)
        return self.reshape([*self.shape[:at], 1, *self.shape[at:]])

    def flatten(
        self,
        start_axis: int | None = None,
        end_axis: int | None = None,
        *,
        start_dim: int | None = None,
        end_dim: int | None = None,
    ) -> Self:
        """Merge the axes from `start_axis` to `end_axis`, both included. By default, merge them all."""
        shape = self.shape or (1,)
        start = given_once("flatten", 0, start_axis=start_axis, start_dim=start_dim)
        end = given_once("flatten", -1, end_axis=end_axis, end_dim=end_dim)
        first, last = parse_axis("flatten", start, len(shape)), parse_axis("flatten", end, len(shape))
        if first > last:
            raise ValidationError(f"flatten: start_axis={start} comes after end_axis={end}")
        return self.reshape([*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]])

    # Another order.

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self._unary("transpose")

    def transpose(
        self,
        dim0: int | Sequence[int] | None = None,
        dim1: int | None = None,
        *,
        permutation: Sequence[int] | None = None,
        label: str = "",
    ) -> Self:
        """Swap two axes. Given a `permutation` instead, reorder them all; given nothing, reverse them."""
        if dim1 is None and not isinstance(dim0, numbers.Integral):
            return self._unary(
                "transpose", permutation=given_once("transpose", dim0=dim0, permutation=permutation), label=label
            )
        if dim0 is None or dim1 is None or permutation is not None:
            raise ValidationError("transpose: it takes either two axes to swap, or a permutation")
        first, second = (parse_axis("transpose", axis, self.ndim) for axis in (dim0, dim1))
        order = [{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)]
        return self._unary("transpose", permutation=order, label=label)

    def t(self) -> Self:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise ValidationError(f"t: the shape {list(self.shape)} has over two axes; use transpose(-2, -1)")
        return self.T

    def permute(self, dims: Axes, *more: int) -> Self:
        """Reorder the axes: axis `i` of the result is axis `dims[i]`. They may be separate arguments."""
        return self._unary("transpose", permutation=spread("permute: dims", dims, more))

    def flip(self, dims: Axes, *more: int) -> Self:
        """Reverse the order of the elements along these axes."""
        return self.reverse(axes=parse_axes("flip", spread("flip: dims", dims, more), self.ndim))

    # More elements.

    def expand(self, new_shape: Any, *more: Size, label: str = "") -> Self:
        """Broadcast to a shape. The sizes may be separate arguments, and -1 keeps that of an axis."""
        sizes = spread("expand: new_shape", new_shape, more)
        for axis in range(-min(self.ndim, len(sizes)), 0):
            sizes[axis] = self.shape[axis] if is_minus_one(sizes[axis]) else sizes[axis]
        return self._unary("expand", sizes, label=label)

    def expand_as(self, other: Any) -> Self:
        """Broadcast to the shape of `other`."""
        return self.expand(other.shape)

    def repeat(self, repeats: Any, *more: Size) -> Self:
        """`tile`, as in PyTorch and unlike NumPy. Counts beyond the rank add leading axes."""
        counts = spread("repeat: repeats", repeats, more)
        added = len(counts) - self.ndim
        return (self.reshape([*[1] * added, *self.shape]) if added > 0 else self).tile(counts)

    def repeat_interleave(self, repeats: Size, dim: int | None = None) -> Self:
        """Repeat each element along an axis, by default that of the flattened tensor."""
        x = self.flatten() if dim is None else self
        axis = parse_axis("repeat_interleave", dim or 0, x.ndim)
        if not isinstance(repeats, DynamicSize):
            repeats = whole_number(repeats, "repeat_interleave: repeats", 1, MAX_DIMENSION)
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        return x.unsqueeze(axis + 1).expand([*before, size, repeats, *after]).reshape([*before, size * repeats, *after])

    # Parts.

    def split(
        self, splits: int | Sequence[Any], dim: int | None = None, *, axis: int | None = None, label: str = ""
    ) -> list[Self]:
        """Cut along an axis, into a *number* of equal parts or into parts of the listed sizes."""
        # The two readings agree only if there are as many parts as each has elements.
        if dim is not None and isinstance(splits, numbers.Integral) and plain_size(self.size(dim)) != splits * splits:
            warn_user(
                f"split({splits}, dim={dim}) makes {splits} parts, where PyTorch makes parts of size {splits}. For "
                "those, call chunk() or list the sizes; to keep this meaning without the warning, say axis="
            )
        options = {"axis": given_once("split", 0, dim=dim, axis=axis), "label": label}
        parts: list[Self] = self._apply("split", (self, splits), options)
        return parts

    def chunk(self, chunks: int, dim: int | None = None, *, axis: int | None = None) -> tuple[Self, ...]:
        """Cut along an axis into parts of `ceil(size / chunks)`, of which the last may be smaller.

        As in PyTorch, a short axis may give fewer than `chunks` parts. For a dynamic axis that is an error in the run.
        """
        axis = parse_axis("chunk", given_once("chunk", 0, dim=dim, axis=axis), self.ndim)
        size, count = plain_shape(self.shape)[axis], whole_number(chunks, "chunk: chunks", 1, MAX_DIMENSION)
        step = ceil_div(size, count)
        if isinstance(size, int) and isinstance(step, int) and step:
            count = -(-size // step)
        return tuple(self.split([*[step] * (count - 1), size - step * (count - 1)], axis=axis))

    def tril(self, diagonal: Size = 0) -> Self:
        """Keep the lower triangle of each matrix, and zero the rest."""
        return self.triangular(upper=False, diagonal=diagonal)

    def triu(self, diagonal: Size = 0) -> Self:
        """Keep the upper triangle of each matrix, and zero the rest."""
        return self.triangular(upper=True, diagonal=diagonal)
