"""Assignment through a mask, such as `y[y < 0] = 0`, `y[mask] *= 2` and `masked_scatter`.

PyTorch exports it as a ScatterND at the coordinates that NonZero finds. How many those are depends on data, which WebNN
cannot express, but the result has the shape of `y`. So we compute an update for every position of the mask, choose with
`where`, and drop the nodes that only the scatter needed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx

from .._errors import ValidationError
from .._graph.conditions import equal
from .._graph.sizes import bounds, maximum, product
from ._foreign import Foreign, Scope
from ._idioms import DEEPEST, ELEMENTWISE, Idioms, NoMatch, attribute, may_be_equal
from ._protos import domain_of
from ._tensor import BOOL, ImportBuilder, Operand, Tensor, Unsupported

Convert: TypeAlias = Callable[[onnx.NodeProto, Mapping[str, Tensor]], Sequence[Tensor | None]]


class _Imported(NamedTuple):
    node: onnx.NodeProto
    reads: Iterable[str]
    entries: list[Any]  # The WebNN nodes, or the foreign one, that it became.


class _Selection(NamedTuple):
    """A mask, for which values are being rewritten."""

    mask: str
    rank: int  # Of the values, whose first axis is for the selected positions.
    reads: set[str]  # The model's tensors that the rewritten values read.
    rewritten: dict[str, Tensor]


class MaskedAssignments:
    """Follows the import of one graph. `names` has the tensors that have been imported so far."""

    def __init__(self, b: ImportBuilder, names: Mapping[str, Tensor], convert: Convert) -> None:
        self._b, self._names, self._convert = b, names, convert
        self._idioms = Idioms(names)
        self._imported: list[_Imported] = []
        self._reads: dict[str, set[str]] = {}  # By the output of each assignment, the names that it still reads.
        self._entry_count = len(b.entries)

    def note(self, node: onnx.NodeProto, reads: Iterable[str]) -> None:
        """Call this after importing each node."""
        entries, self._entry_count = self._b.entries[self._entry_count :], len(self._b.entries)
        self._imported.append(_Imported(node, reads, entries))
        self._idioms.note(node, entries)

    def convert(self, node: onnx.NodeProto) -> list[Tensor]:
        """The node's result if it is such an assignment, and otherwise nothing."""
        if node.op_type != "ScatterND" or domain_of(node):
            return []
        try:
            name, indices, updates = node.input
            data = self._names[name]
            selection, values = self._updates(data, self._idioms.mask_behind(indices), updates)
            result = self._assigned(data, self._names[selection.mask], values, attribute(node, "reduction"))
        except (Unsupported, ValidationError, LookupError, ValueError):  # The usual way imports it, or explains it.
            return []
        self._reads[node.output[0]] = {name, selection.mask, *selection.reads}
        return [self._b.adopt(result, boolean=data.element == BOOL)]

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

    def _assigned(self, data: Tensor, mask: Tensor, values: Operand, reduction: bytes | None) -> Operand:
        b, old = self._b, self._by_position(data, mask)
        if reduction not in (None, b"none"):
            add = b.max if data.element == BOOL else b.add
            values = {b"add": add, b"mul": b.mul, b"max": b.max, b"min": b.min}[reduction](old, values)
        condition = b.shaped(mask, [old.shape[0], *[1] * (len(old.shape) - 1)])
        return b.reshape(b.where(condition, values, old), data.shape)

    def _updates(self, data: Tensor, mask: str, updates: str) -> tuple[_Selection, Tensor]:
        """A mask that selects the same as the scatter's, and updates that have a row for each of its positions.

        For a mask over the leading axes, the exporters repeat it along the others, and flatten the updates.
        """
        idioms, choices = self._idioms, [mask]
        updates = idioms.uncut(updates, mask)
        is_plain = idioms.has_known_shape(updates)
        if not is_plain and self._names[mask].rank == data.rank and (slices := idioms.unflattened(updates)):
            updates, choices = slices, list(idioms.leading_masks(mask, data.shape))
        if expansion := None if is_plain else idioms.made_by(updates, "Expand"):
            updates, (count, *sizes) = expansion.input[0], idioms.sizes(expansion.input[1])
        for choice in choices:
            rest = data.shape[self._names[choice].rank :]
            if expansion and not (
                isinstance(count, str) and idioms.are_same(count, choice) and may_be_equal(sizes, rest)
            ):
                continue
            with contextlib.suppress(Unsupported):
                values = self._dense(updates, selection := _Selection(choice, 1 + len(rest), set(), {}))
                if expansion or may_be_equal(values.shape[1:], rest):
                    return selection, values
        raise NoMatch

    def _dense(self, name: str, selection: _Selection, depth: int = 0) -> Tensor:
        """For a tensor that broadcasts to a row for each selected position, one that does so for every position."""
        if name in selection.rewritten:
            return selection.rewritten[name]
        tensor, mask, rank = self._names[name], self._names[selection.mask], selection.rank
        node = self._idioms.made_by(name, *ELEMENTWISE, "Transpose")
        if self._idioms.has_known_shape(name) and tensor.rank <= rank:
            selection.reads.add(name)
            result = tensor if tensor.rank < rank or tensor.shape[0] == 1 else self._spread(tensor, mask)
        elif tensor.rank == rank and (source := self._idioms.selected_from(name, selection.mask)):
            selection.reads.add(source)
            result = self._b.adopt(self._by_position(self._names[source], mask), boolean=tensor.element == BOOL)
        elif node and depth < DEEPEST and (node.op_type != "Transpose" or (attribute(node, "perm") or [1])[0] == 0):
            given = {x: self._dense(x, selection, depth + 1) for x in node.input if x}
            (result,) = filter(None, self._convert(node, given))
        else:
            raise NoMatch
        return selection.rewritten.setdefault(name, result)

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
