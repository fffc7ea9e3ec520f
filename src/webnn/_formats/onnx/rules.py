"""Tables of lowering rules, which say how each operator is written in ONNX and in which data types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from ..._graph.nodes import Accuracy, Node
from ..._passes.legalization.guards import GUARDS
from ..._passes.target import Promotions, Support, Target
from .emitter import Emitter
from .names import onnx_name

Emit: TypeAlias = Callable[[Emitter, Node], str | Sequence[str]]

# The CPU has few float16 kernels, and we promise float32 accumulation, so float16 is computed in float32.
HALF: Promotions = {"float16": "float32"}
# A kernel that only copies, adds or multiplies gives the same bits in a signed type as in an unsigned one.
WRAPPING: Promotions = {**HALF, "uint32": "int32", "uint64": "int64"}


@dataclass(frozen=True, slots=True)
class Lowering:
    emit: Emit
    promotions: Promotions  # The types that the kernel lacks, each with the one to compute it in.
    when: Callable[[Node], bool]  # Where this is false the operator is decomposed.
    boolean: bool  # Whether `emit` gives an ONNX bool.


class RuleTable:
    """Lowering rules by operator and accuracy. Where it has none, those of its `parent` apply."""

    def __init__(self, name: str, parent: RuleTable | None = None) -> None:
        self.name, self._parent = name, parent
        self._rules: dict[tuple[str, Accuracy | None], Lowering] = {}

    def find(self, op: str, accuracy: Accuracy | None = None) -> Lowering | None:
        found = self._rules.get((op, accuracy)) or self._rules.get((op, None))
        return self._parent.find(op, accuracy) if self._parent and not found else found

    def rule(self, op: str, accuracy: Accuracy | None = None) -> Lowering:
        """A rule that must exist, for another rule to build on."""
        found = self.find(op, accuracy)
        assert found, op
        return found

    def target(self, **facts: Any) -> Target:
        """The target that has a kernel wherever this table has a rule. `facts` are its other fields."""
        operators = {op: self._support(op) for op in self._operators()}
        # ONNX leaves undefined all that WebNN does.
        return Target(self.name, operators, promotions=HALF, folds_constants=True, guarded=frozenset(GUARDS), **facts)

    def _operators(self) -> set[str]:
        return {op for op, _ in self._rules}.union(self._parent._operators() if self._parent else ())

    def _support(self, op: str) -> Support:
        rules = {accuracy: rule for accuracy in get_args(Accuracy) if (rule := self.find(op, accuracy))}
        promotions = {old: new for rule in rules.values() for old, new in rule.promotions.items()}
        return Support({}, promotions, lambda node: node.accuracy in rules and rules[node.accuracy].when(node))

    def lowers(
        self,
        *ops: str,
        promotions: Promotions = HALF,
        when: Callable[[Node], bool] = lambda node: True,
        boolean: bool = False,
        accuracy: Accuracy | None = None,
    ) -> Callable[[Emit], Emit]:
        """Add a rule, for nodes of one `accuracy` or of any."""

        def register(emit: Emit) -> Emit:
            self._rules.update({(op, accuracy): Lowering(emit, promotions, when, boolean) for op in ops})
            return emit

        return register

    def decomposes(self, *ops: str) -> None:
        """Hide the parent's rules for these operators."""
        self.lowers(*ops, when=lambda node: False)(direct())


# The spec's operators as standard ONNX operators. Each engine, device and exporter derives a table of its own from it.
STANDARD = RuleTable("standard")
lowers = STANDARD.lowers


def direct(*attributes: str) -> Emit:
    """The matching ONNX operator, if it takes the same operands in the same order, and these options as attributes."""

    def emit(e: Emitter, node: Node) -> str:
        return e(onnx_name(node.op), *(e[x] for x in node.inputs), **{name: node.options[name] for name in attributes})

    return emit


def is_float(node: Node) -> bool:
    return node.inputs[0].data_type == "float32"
