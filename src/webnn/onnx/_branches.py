"""Splitting a model whose Ifs depend on its inputs, such as a merged decoder, into one model for each branch."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from .._graph.conditions import equal
from .._graph.data_types import Array
from .._graph.nodes import Node, Value
from ._foreign import Foreign, Scope
from ._imported import ImportedModel
from ._tensor import BOOL, Tensor

MAX_FLAGS = 3  # Each flag doubles the number of graphs.

# The WebNN and ONNX operators whose result has one element only if each of their operands has.
_KEEP_THE_COUNT = frozenset(
    "cast equal greater greater_or_equal identity lesser lesser_or_equal logical_and logical_not logical_or "
    "logical_xor not_equal reshape transpose where "
    "And Cast Equal Flatten Identity Not Or Reshape Squeeze Transpose Unsqueeze Where Xor".split()
)


class Branch(NamedTuple):
    flags: dict[str, bool]  # The value of each deciding input.
    imported: ImportedModel  # The model with those inputs as constants.


def branches_of(imported: ImportedModel) -> list[Branch]:
    """One branch for each combination of values of the deciding inputs, with False before True.

    A model with no deciding inputs, or with more than `MAX_FLAGS`, is its own only branch.
    """
    whole = branches = [Branch({}, imported)]
    deciding: set[str] = set()
    # Inlining an If can reveal another flag, if a later condition reads the results of the first.
    while found := {name for branch in branches for name in _deciding_inputs(branch.imported)}:
        deciding |= found
        if len(deciding) > MAX_FLAGS:
            return whole
        names = [name for name in imported.inputs if name in deciding]
        choices = (dict(zip(names, x, strict=True)) for x in itertools.product((False, True), repeat=len(names)))
        branches, seen = [], dict[Hashable, Array]()
        for flags in choices:
            branches.append(Branch(flags, imported.with_flags(flags)))
            _share_equal_constants(branches[-1].imported.importer.b.constants, seen)
    return branches


def _share_equal_constants(constants: dict[Value, Array], seen: dict[Hashable, Array]) -> None:
    """Each import makes its own copy of a weight that it transposes or packs. Keep only the first of those."""
    for value, data in constants.items():
        digest = xxhash.xxh3_128_digest(_bytes(data).data)
        first = seen.setdefault((data.shape, data.dtype, digest), data)
        if first is not data and np.array_equal(_bytes(first), _bytes(data)):
            constants[value] = first


def _bytes(data: Array) -> Array:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


def _deciding_inputs(imported: ImportedModel) -> set[str]:
    """The inputs behind each If whose condition is computed from flags and constants alone."""
    names = {tensor.key: name for name, tensor in imported.inputs.items()}
    # For each value that is so computed: its flags, and whether it can have any number of elements.
    sources: dict[Hashable, tuple[frozenset[str], bool]] = {
        key: (frozenset([name]), not _has_one_element(imported.inputs[name]))
        for key, name in names.items()
        if _may_be_flag(imported.inputs[name])
    }
    found: set[str] = set()
    for entry in _entries(imported.scope) if sources else ():
        if isinstance(entry, Node):
            op, reads, results = entry.op, set[Hashable](entry.inputs), set[Hashable](entry.outputs)
        else:
            op, reads, results = entry.node.op_type, entry.needs(), entry.provides()
        reads = {key for key in reads if key not in imported.importer.b.constants}
        if not reads or not reads <= sources.keys():
            continue
        flags, is_open = frozenset[str]().union(*(sources[x][0] for x in reads)), any(sources[x][1] for x in reads)
        if isinstance(entry, Foreign) and entry.branches:
            found |= flags
        elif op in _KEEP_THE_COUNT or not is_open:  # A reduction of a mask, for one, takes any length.
            sources.update(dict.fromkeys(results, (flags, is_open)))
    return found


def _entries(scope: Scope) -> Iterator[Node | Foreign]:
    for entry in scope.entries:
        yield entry
        for branch in (entry.branches or ()) if isinstance(entry, Foreign) else ():
            yield from _entries(branch)


def _may_be_flag(tensor: Tensor) -> bool:
    return tensor.element == BOOL and not (tensor.ranked and any(equal(size, 1) is False for size in tensor.shape))


def _has_one_element(tensor: Tensor) -> bool:
    return tensor.ranked and all(size == 1 for size in tensor.shape)
