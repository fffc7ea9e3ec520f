"""What an engine or a browser can run. Every pass that depends on where a graph will run reads it from here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from .._graph.data_types import ALL, Array, DataType, byte_length
from .._graph.descriptor import MAX_BYTE_LENGTH, MAX_RANK
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import bounds, product
from .._operators.definition import OPERATORS
from .._operators.support import camel_case
from .driver import Replacement, Rewriter, Rule

Promotions: TypeAlias = Mapping[DataType, DataType]  # Types that a kernel lacks, each with the one to compute it in.
ViolationKind: TypeAlias = Literal["operator", "data type", "rank", "size"]


class Allowed(NamedTuple):
    """The data types and ranks that a tensor may have."""

    data_types: tuple[str, ...] = ALL
    min_rank: int = 0
    max_rank: int = MAX_RANK


class Violation(NamedTuple):
    kind: ViolationKind
    role: str  # The operand or output at fault, by its name in the operator's definition.
    message: str


@dataclass(frozen=True, slots=True)
class Support:
    """The calls of one operator that a target has a kernel for."""

    roles: Mapping[str, Allowed] = field(default_factory=dict)  # An operand or output that is absent has no limits.
    promotions: Promotions = field(default_factory=dict)
    when: Callable[[Node], bool] = lambda node: True  # Any other call is decomposed.


class Loader(Protocol):
    """What loads a target's weights from files, if it can also compute constants from those that are stored."""

    def fold(self, b: Rewriter, node: Node) -> Replacement:
        """The result of a node of constants, if it is to be computed as the weights load."""

    def stored_bytes(self, data: Array) -> int:
        """The size in the files of a constant, or of those that it is computed from."""


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    operators: Mapping[str, Support]  # Any other operator is decomposed.
    # Limits on a graph's "input", "constant" and "output" tensors.
    tensors: Mapping[str, Allowed] = field(default_factory=dict)
    max_bytes: int = MAX_BYTE_LENGTH
    layout: str | None = None  # The image layout to convert to. None keeps the graph's own.
    # These apply to an operator that the target lacks, so that its decomposition rounds only once.
    promotions: Promotions = field(default_factory=dict)

    widens_float16: bool = False  # Whether float16 is best computed in float32 throughout, not one operator at a time.
    folds_constants: bool = False  # Whether the target does its own constant folding.
    loader: Loader | None = None  # Only an export has one. Passes then leave it to make other forms of the weights.
    reduced: bool = False  # Whether the user allows less precision.
    signed_activations: bool = False  # Whether its integer kernels are as quick on int8 activations as on uint8.
    channel_block: int = 0  # How many channels its convolutions keep together in memory, if they have such a layout.
    threads: int = 1  # How many threads its kernels may have to share their work among.
    input_bound: int | None = None  # The magnitude that the caller keeps inputs of wide integer types within.

    guarded: frozenset[str] = frozenset()  # The operators for which its undefined behaviour differs from ours.
    workaround: Rule | None = None  # A rewrite that avoids its known faults.
    late_workarounds: Sequence[Callable[[Graph, Target], Graph]] = ()  # Passes that do so for the legalized graph.

    def has(self, op: str) -> bool:
        return op in self.operators

    def accepts(self, node: Node) -> bool:
        """Whether it has a kernel for the node, at least after promoting its types."""
        return self.violation(node) is None

    def promotions_for(self, node: Node) -> Promotions:
        """The promotions of the node's operator, or none if they apply to none of its operands."""
        support = self.operators.get(node.op)
        promotions = support.promotions if support else self.promotions
        return promotions if any(value.data_type in promotions for value in node.inputs) else {}

    def allowed(self, op: str, role: str) -> Allowed:
        return self.operators[op].roles.get(role, Allowed()) if op in self.operators else Allowed(())

    def allowed_tensor(self, kind: str) -> Allowed:
        return self.tensors.get(kind, Allowed())

    def violation(self, node: Node) -> Violation | None:
        """The first thing to legalize in a node. Data types come before ranks."""
        support = self.operators.get(node.op)
        if support is None or not support.when(node):
            return Violation("operator", "", f"there is no {camel_case(node.op)} operator")
        if not support.roles:
            return None
        found = (self._violation(self.allowed(node.op, role), role, value) for role, value in roles(node))
        return min(filter(None, found), key=lambda violation: violation.kind != "data type", default=None)

    def tensor_violation(self, kind: str, value: Value) -> Violation | None:
        return self._violation(self.allowed_tensor(kind), kind, value)

    def _violation(self, allowed: Allowed, role: str, value: Value) -> Violation | None:
        (data_types, low, high), rank = allowed, len(value.shape)
        if value.data_type not in data_types:
            choices = ", ".join(data_types) or "none"
            return Violation("data type", role, f"{role} is {value.data_type}, but the supported types are {choices}")
        if not low <= rank <= high:
            return Violation("rank", role, f"{role} has rank {rank}, but the supported ranks are {low} to {high}")
        if (size := least_bytes(value)) > self.max_bytes:
            return Violation("size", role, f"{role} has {size} bytes, but maxTensorByteLength is {self.max_bytes}")
        return None


def least_bytes(value: Value) -> int:
    """The size of a tensor, with any dynamic dimension at its smallest."""
    return byte_length(int(max(bounds(product(value.shape))[0], 0)), value.data_type)


def roles(node: Node) -> Iterator[tuple[str, Value]]:
    """Each operand and output, with the name that its limits go by."""
    for name, item in node.operands.items():
        yield from ((name, value) for value in (item if isinstance(item, tuple) else (item,)))
    names = [name for name in OPERATORS[node.op].limits if name.startswith("output")]
    yield from ((names[min(index, len(names) - 1)], value) for index, value in enumerate(node.outputs))
