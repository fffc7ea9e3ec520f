"""The legalizer. It brings each node, one step at a time, to a form that the target has a kernel for."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node
from ..driver import Replacement, Rewriter, sweep, sweep_until_stable
from ..folding import fold
from ..ranges import Ranges
from ..target import Target, Violation, roles
from .data_types import can_produce, promote, promote_exactly, shorten_cast
from .ranks import change_rank


def avoid_known_faults(graph: Graph, target: Target) -> Graph:
    """This sweeps once, since a workaround may contain the operator that it replaces."""
    return sweep(graph, target.workaround) if target.workaround else graph


def legalize_operators(graph: Graph, target: Target, ranges: Ranges) -> Graph:
    """A node that no exact rewrite can bring within the limits stays, for the caller to report."""
    # Where the target folds constants and takes any tensor, most graphs have no node that `_step` would change.
    settled = (node.op != "cast" and target.accepts(node) and not target.promotions_for(node) for node in graph.nodes)
    if target.folds_constants and not target.tensors and all(settled):
        return graph

    def legalize(b: Rewriter, node: Node) -> Replacement:
        if replacement := _step(b, node, target, ranges):
            ranges.inherit(node, replacement)
        return replacement

    return sweep_until_stable(graph, legalize)


def _step(b: Rewriter, node: Node, target: Target, ranges: Ranges) -> Replacement:
    if promoted := promote(b, node, target):
        return promoted
    violation = target.violation(node) or _unobtainable_operand(b, node, target)
    if not target.folds_constants and (folded := fold(b, node, target, required=violation is not None)):
        return folded
    if node.op == "cast" and (shorter := shorten_cast(b, node, target, ranges)):
        return shorter
    if violation is None or violation.kind == "size":
        return None
    if violation.kind == "rank":
        return change_rank(b, node) or b.decompose(node)
    if violation.kind == "data type" and node.op != "cast":
        return promote_exactly(b, node, violation.role, target, ranges) or b.decompose(node)
    return b.decompose(node)


def _unobtainable_operand(b: Rewriter, node: Node, target: Target) -> Violation | None:
    """A kernel for a data type is of no use if the target has no way to make an operand of that type."""
    for role, value in roles(node) if target.tensors else ():
        if role in node.operands and not can_produce(b, value, target):
            return Violation("data type", role, "")
    return None
