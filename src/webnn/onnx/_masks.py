"""Assignment through a mask, such as `y[y < 0] = 0`, `y[mask] *= 2` and `masked_scatter`.

PyTorch exports it as a ScatterND at the coordinates that NonZero finds. How many those are depends on data, which WebNN
cannot express, but the result has the shape of `y`. So we compute an update for every position of the mask, choose with
`where`, and drop the nodes that only the scatter needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx import helper

from .._errors import ValidationError
from .._graph.conditions import equal
from .._graph.sizes import Shape, Size, bounds, dimensions, maximum, product
from ._foreign import Foreign, Scope
from ._model import domain_of
from ._tensor import BOOL, ImportBuilder, Operand, Tensor, Unsupported

Convert: TypeAlias = Callable[[onnx.NodeProto, Mapping[str, Tensor]], Sequence["Tensor | None"]]

_ELEMENTWISE = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu "
    "Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min "
    "Mish Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan "
    "Tanh Where Xor".split()
)
_RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_DEEPEST = 100  # The longest chain of operators that is followed, which keeps within Python's stack.
_NO_MATCH = "it is not an assignment through a mask"


class _Imported(NamedTuple):
    node: onnx.NodeProto
    reads: Iterable[str]
    entries: list[Any]  # The WebNN nodes, or the foreign one, that it became.


class MaskedAssignments:
    """Follows the import of one graph. `names` has the tensors that have been imported so far."""

    def __init__(self, b: ImportBuilder, names: Mapping[str, Tensor], convert: Convert) -> None:
        self._b, self._names, self._convert = b, names, convert
        self._imported: list[_Imported] = []
        self._producers: dict[str, onnx.NodeProto] = {}
        self._learned: set[Size] = set()  # The dimensions whose sizes depend on data.
        self._counted: dict[Size, Tensor] = {}  # Those from a NonZero, each with its mask.
        self._reads: dict[str, set[str]] = {}  # By the output of each assignment, the names that it still reads.
        self._entry_count = len(b.entries)

    def note(self, node: onnx.NodeProto, reads: Iterable[str]) -> None:
        """Call this after importing each node."""
        entries, self._entry_count = self._b.entries[self._entry_count :], len(self._b.entries)
        self._imported.append(_Imported(node, reads, entries))
        self._producers.update(dict.fromkeys(() if domain_of(node) else filter(None, node.output), node))
        for foreign in (entry for entry in entries if isinstance(entry, Foreign)):
            self._learned.update(foreign.dimensions)
            if foreign.node is node and node.op_type == "NonZero" and node.output[0] in self._producers:
                mask = self._names[node.input[0]]
                self._counted.update(
                    dict.fromkeys(foreign.dimensions if mask.element == BOOL and mask.ranked else (), mask)
                )

    def convert(self, node: onnx.NodeProto) -> list[Tensor]:
        """The node's result if it is such an assignment, and otherwise nothing."""
        if not self._counted or node.op_type != "ScatterND" or domain_of(node):
            return []
        try:
            data, indices, updates = node.input
            nonzero = self._nonzero_behind(indices)
            reads = {data, nonzero.input[0]}
            result = self._assigned(self._names[data], nonzero.input[0], updates, _attribute(node, "reduction"), reads)
            self._reads[node.output[0]] = reads
        except (Unsupported, ValidationError, LookupError, ValueError):  # The usual way imports it, or explains it.
            return []
        return [self._b.adopt(result, boolean=self._names[data].element == BOOL)]

    def drop_unused(self, outputs: Iterable[str], scope: Scope) -> None:
        """Remove from the scope what no output needs any more."""
        needed, unused = set(outputs), list[Any]()
        for node, reads, entries in reversed(self._imported if self._reads else []):
            if needed.isdisjoint(node.output):
                unused += entries
            else:
                needed.update(self._reads.get(node.output[0], reads))
        dropped = set(map(id, unused))
        scope.entries[:] = [entry for entry in scope.entries if id(entry) not in dropped]
        scope.names += [entry.name for entry in unused if isinstance(entry, Foreign)]

    # The values that are assigned.

    def _assigned(self, data: Tensor, full: str, updates: str, reduction: bytes | None, reads: set[str]) -> Operand:
        b = self._b
        name, values = self._updates(data, full, updates, reads)
        reads.add(name)
        mask = self._names[name]
        old = self._by_position(data, mask)
        if reduction not in (None, b"none"):
            if data.element == BOOL:
                raise Unsupported(_NO_MATCH)
            values = {b"add": b.add, b"mul": b.mul, b"max": b.max, b"min": b.min}[reduction](old, values)
        condition = b.shaped(mask, [old.shape[0], *[1] * (len(old.shape) - 1)])
        return b.reshape(b.where(condition, values, old), data.shape)

    def _updates(self, data: Tensor, full: str, updates: str, reads: set[str]) -> tuple[str, Operand]:
        """A mask that selects the same as the scatter's, and updates that have a row for each of its positions."""
        mask = self._names[full]
        if (cut := self._made_by(updates, "Slice")) and self._keeps_a_row_for_each(cut, mask):
            updates = cut.input[0]
        if self._is_independent(updates):
            return full, self._dense(updates, mask, 1 + data.rank - mask.rank, reads, {})
        choices = [full]
        if mask.rank == data.rank and (flat := self._made_by(updates, "Reshape")) and self._numbers(flat, 1) == [-1]:
            updates, choices = flat.input[0], list(self._leading_masks(full, data.shape))
        if expansion := self._made_by(updates, "Expand"):
            updates, (count, *sizes) = expansion.input[0], self._sizes(expansion.input[1])
        for name in choices:
            mask, rest, attempted = self._names[name], data.shape[self._names[name].rank :], set[str]()
            if expansion and (count is not mask or not _may_be_equal(sizes, rest)):
                continue
            try:
                values = self._dense(updates, mask, 1 + len(rest), attempted, {})
            except Unsupported:
                continue
            if expansion or _may_be_equal(values.shape[1:], rest):
                reads.update(attempted)
                return name, values
        raise Unsupported(_NO_MATCH)

    def _dense(
        self, name: str, mask: Tensor, rank: int, reads: set[str], done: dict[str, Tensor], depth: int = 0
    ) -> Tensor:
        """For a tensor that broadcasts to a row for each selected position, one that does so for every position."""
        if name in done:
            return done[name]
        tensor, node = self._names[name], self._producers.get(name)
        if self._is_independent(name) and tensor.rank <= rank:
            reads.add(name)
            result = tensor if tensor.rank < rank or tensor.shape[0] == 1 else self._spread(tensor, mask)
        elif node and tensor.rank == rank and self._gathers_with(node, mask):
            reads.add(node.input[0])
            result = self._b.adopt(self._by_position(self._names[node.input[0]], mask), boolean=tensor.element == BOOL)
        elif node and node.op_type in _ELEMENTWISE and depth < _DEEPEST:
            given = {x: self._dense(x, mask, rank, reads, done, depth + 1) for x in node.input if x}
            (result,) = filter(None, self._convert(node, given))
        else:
            raise Unsupported(_NO_MATCH)
        return done.setdefault(name, result)

    def _by_position(self, x: Tensor, mask: Tensor) -> Operand:
        """The tensor with the axes that the mask covers as one."""
        complaint = f"the mask has shape {list(mask.shape)}, but the tensor that it selects from has {list(x.shape)}"
        for size, wanted in zip(mask.shape, x.shape[: mask.rank], strict=True):
            self._b.assume(equal(size, wanted), complaint)
        return self._b.reshape(x, [product(mask.shape), *x.shape[mask.rank :]])

    def _spread(self, rows: Tensor, mask: Tensor) -> Tensor:
        """Give each selected position the next of the rows."""
        b, count, none = self._b, rows.shape[0], [0] * rows.rank
        turns = b.cumulative_sum(b.cast(b.shaped(mask, [product(mask.shape)]), "int32"), 0, exclusive=True)
        source = rows if bounds(count)[0] > 0 else b.pad(rows, none, [1, *none[1:]])  # A gather needs one row.
        picked = b.gather(source, b.min(turns, b.size(maximum(count - 1, 0), "int32")))
        return b.adopt(picked, boolean=rows.element == BOOL)

    # Recognizing what the exporters write.

    def _made_by(self, name: str, *op_types: str) -> onnx.NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types else None

    def _numbers(self, node: onnx.NodeProto, index: int) -> list[Any]:
        return self._names[node.input[index]].sizes("input")

    def _is_independent(self, name: str) -> bool:
        """Whether a tensor's shape is known without data."""
        tensor = self._names[name]
        return tensor.ranked and all(self._learned.isdisjoint(dimensions(size)) for size in tensor.shape)

    def _nonzero_behind(self, name: str) -> onnx.NodeProto:
        """The NonZero whose coordinates are the rows of a tensor."""
        count, depth = self._names[name].shape
        if depth == 1:  # Then the coordinates are a vector, whose order nothing changes that keeps their number.
            while (node := self._made_by(name, *_RESHAPING, "Expand", "Transpose", "Max")) and (
                node.op_type != "Max" or len(node.input) == 1
            ):
                name = node.input[0]
        elif (node := self._made_by(name, "Transpose")) and _attribute(node, "perm") in (None, [1, 0]):
            name = node.input[0]
        nonzero = self._made_by(name, "NonZero")
        if not nonzero or count not in self._counted or self._names[name].shape != (depth, count):
            raise Unsupported(_NO_MATCH)
        return nonzero

    def _gathers_with(self, node: onnx.NodeProto, mask: Tensor) -> bool:
        if node.op_type != "GatherND" or _attribute(node, "batch_dims"):
            return False
        return self._names[self._nonzero_behind(node.input[1]).input[0]] is mask

    def _keeps_a_row_for_each(self, cut: onnx.NodeProto, mask: Tensor) -> bool:
        start, end, axes, *steps = (
            [] if len(cut.input) < 4 else [self._numbers(cut, i) for i in range(1, len(cut.input))]
        )
        return start == axes == [0] and steps in ([], [[1]]) and self._counted.get(end[0]) is mask

    def _leading_masks(self, name: str, shape: Shape) -> Iterator[str]:
        """The mask, and those from which it was made by repeating each element along further axes."""
        while True:
            mask = self._names[name]
            if _may_be_equal(mask.shape, shape[: mask.rank]):
                yield name
            if not (node := self._made_by(name, "Expand", *_RESHAPING)):
                return
            inner = self._names[name := node.input[0]]
            padded = inner.shape + (1,) * (mask.rank - inner.rank)
            if (inner.rank != mask.rank) if node.op_type == "Expand" else (padded != mask.shape):
                return

    def _sizes(self, name: str) -> list[Any]:
        """The items of a shape. A mask stands for the number of positions that it selects."""
        if self._names[name].known.data is not None:
            return [self._counted.get(size, size) for size in self._names[name].sizes("shape")]
        if node := self._made_by(name, "Concat"):
            return [size for part in node.input for size in self._sizes(part)]
        if not (total := self._made_by(name, "ReduceSum")) or self._names[name].shape != (1,):
            raise Unsupported(_NO_MATCH)
        name = total.input[0]
        if (cast := self._made_by(name, "Cast")) and self._names[name].rank == 1:
            flat = self._made_by(cast.input[0], "Reshape")
            return [self._names[(flat or cast).input[0]]]
        raise Unsupported(_NO_MATCH)


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), None)


def _may_be_equal(first: Sequence[Any], second: Shape) -> bool:
    """Sizes under two names may be equal, but a 1 beside a dynamic size is meant to be broadcast."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        a == b or not (isinstance(a, Tensor) or 1 in (a, b) or equal(a, b) is False) for a, b in pairs
    )
