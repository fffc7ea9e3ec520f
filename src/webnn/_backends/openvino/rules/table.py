"""The table, and what its rules share."""

from __future__ import annotations

from ...._formats.onnx.rules import STANDARD, Emit, Lowering, RuleTable
from ...._graph.nodes import Accuracy, Node
from ...ort import lowering as _cpu_rules  # noqa: F401  (It fills the table.)
from ...ort.tables import CPU

EXACT = 2**24  # OpenVINO computes with integers in float32, which has every whole number up to this.

OPENVINO = RuleTable("openvino", STANDARD)
lowers = OPENVINO.lowers


def cpu_rule(op: str, accuracy: Accuracy) -> Lowering:
    """ONNX Runtime's rule, for those that write only standard operators."""
    return CPU.rule(op, accuracy)


def standard_rule(op: str) -> Emit:
    """The rule that one of ours replaces."""
    return STANDARD.rule(op).emit


def is_relaxed(node: Node) -> bool:
    return node.accuracy == "relaxed"
