"""Recognizing, in the ONNX nodes imported so far, how PyTorch's exporters write a selection by a mask.

Tensors go by their names. The number of positions that a mask selects is known only at run time, and is its *count*.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .._graph.conditions import equal
from .._graph.sizes import Shape, Size, dimensions
from ._foreign import Foreign
from ._protos import domain_of
from ._tensor import BOOL, Tensor, Unsupported

ELEMENTWISE = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu "
    "Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min "
    "Mish Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan "
    "Tanh Where Xor".split()
)
DEEPEST = 100  # The longest chain of operators that is followed, which keeps within Python's stack.

_RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_DETERMINISTIC = (
    *ELEMENTWISE,
    *_RESHAPING,
    *"Concat Expand Gather ReduceMax ReduceMin ReduceSum Slice Transpose".split(),
)


class NoMatch(Unsupported):
    """The nodes are not of the form that was looked for."""


class Idioms:
    def __init__(self, names: Mapping[str, Tensor]) -> None:
        self._names = names
        self._producers: dict[str, onnx.NodeProto] = {}
        self._learned: set[Size] = set()  # The dimensions whose sizes depend on data.
        self._counts: dict[Size, str] = {}  # Those from a NonZero, each with its mask.
        self._compared: dict[tuple[str, str], bool] = {}

    def note(self, node: onnx.NodeProto, entries: Iterable[object]) -> None:
        """Call this with each node, and what it was imported as."""
        self._producers.update(dict.fromkeys(() if domain_of(node) else node.output[:1], node))
        for foreign in (entry for entry in entries if isinstance(entry, Foreign)):
            self._learned.update(foreign.dimensions)
            if self.made_by(node.output[0], "NonZero") and [x.element for x in foreign.inputs.values()] == [BOOL]:
                self._counts.update(dict.fromkeys(foreign.dimensions, node.input[0]))

    def made_by(self, name: str, *op_types: str) -> onnx.NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types else None

    def has_known_shape(self, name: str) -> bool:
        tensor = self._names[name]
        return tensor.ranked and all(self._learned.isdisjoint(dimensions(size)) for size in tensor.shape)

    def are_same(self, first: str, second: str, depth: int = 0) -> bool:
        """Whether two tensors are computed alike, as are the masks of `y[y > 0] = y[y > 0].log()`."""
        if first == second or not first or not second:
            return first == second
        if (first, second) not in self._compared:
            self._compared[first, second] = depth < DEEPEST and self._compare(first, second, depth)
        return self._compared[first, second]

    def _compare(self, first: str, second: str, depth: int) -> bool:
        a, b = self._names[first], self._names[second]
        if a.data is not None and b.data is not None:
            return (
                a.element == b.element
                and np.array_equal(a.data, b.data)
                and (a.symbolic or a.data.tobytes() == b.data.tobytes())
            )
        x, y = (self.made_by(name, *_DETERMINISTIC) for name in (first, second))
        if not x or not y or (x.op_type, x.attribute, len(x.input)) != (y.op_type, y.attribute, len(y.input)):
            return a is b
        return all(self.are_same(p, q, depth + 1) for p, q in zip(x.input, y.input, strict=True))

    def mask_behind(self, coordinates: str) -> str:
        """The mask whose selected positions are the rows of a tensor."""
        name, (count, depth) = coordinates, self._names[coordinates].shape
        if depth == 1:  # They are a vector then, and none of these changes its order while it keeps its length.
            while (node := self.made_by(name, *_RESHAPING, "Expand", "Transpose")) or (
                (node := self.made_by(name, "Concat", "Max")) and len(node.input) == 1
            ):
                name = node.input[0]
        elif (node := self.made_by(name, "Transpose")) and attribute(node, "perm") in (None, [1, 0]):
            name = node.input[0]
        if not self.made_by(name, "NonZero") or count not in self._counts or self._names[name].shape != (depth, count):
            raise NoMatch
        return self._counts[count]

    def selected_from(self, name: str, mask: str) -> str | None:
        """The `x` of a tensor that is `x[mask]`."""
        node = self.made_by(name, "GatherND")
        if node and not attribute(node, "batch_dims") and self.are_same(self.mask_behind(node.input[1]), mask):
            return str(node.input[0])
        return None

    def uncut(self, name: str, mask: str) -> str:
        """The `x` of a tensor that is `x[:count]`, or else the tensor itself."""
        if not (node := self.made_by(name, "Slice")) or len(node.input) < 4:
            return name
        start, end, axes, *steps = (self._names[x].sizes("bounds") for x in node.input[1:])
        is_cut = start == axes == [0] and steps in ([], [[1]]) and self.are_same(self._counts.get(end[0], ""), mask)
        return node.input[0] if is_cut else name

    def unflattened(self, name: str) -> str | None:
        node = self.made_by(name, "Reshape")
        return node.input[0] if node and self._names[node.input[1]].sizes("shape") == [-1] else None

    def leading_masks(self, name: str, shape: Shape) -> Iterator[str]:
        """The mask, and those from which it was made by repeating each element along further axes."""
        while True:
            mask = self._names[name]
            if may_be_equal(mask.shape, shape[: mask.rank]):
                yield name
            if not (node := self.made_by(name, "Expand", *_RESHAPING)):
                return
            inner = self._names[name := node.input[0]]
            padded = inner.shape + (1,) * (mask.rank - inner.rank)
            if (inner.rank != mask.rank) if node.op_type == "Expand" else (padded != mask.shape):
                return

    def sizes(self, name: str) -> list[Any]:
        """The items of a shape. The name of a mask stands for its count."""
        if self._names[name].known.data is not None:
            return [self._counts.get(size, size) for size in self._names[name].sizes("shape")]
        if node := self.made_by(name, "Concat"):
            return [size for part in node.input for size in self.sizes(part)]
        total = self.made_by(name, "ReduceSum")
        cast = total and self.made_by(total.input[0], "Cast")
        if not cast or self._names[name].shape != (1,) or self._names[cast.input[0]].rank != 1:
            raise NoMatch
        return [(self.made_by(cast.input[0], "Reshape") or cast).input[0]]


def attribute(node: onnx.NodeProto, name: str) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), None)


def may_be_equal(first: Sequence[Any], second: Shape) -> bool:
    """Sizes under two names may be equal, but a 1 beside a dynamic size is meant to be broadcast."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        a == b or not (isinstance(a, str) or 1 in (a, b) or equal(a, b) is False) for a, b in pairs
    )
