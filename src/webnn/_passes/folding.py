"""Constant folding: computing now, with the NumPy kernels, what does not depend on the inputs."""

from __future__ import annotations

from .._graph.data_types import FOUR_BIT
from .._graph.nodes import Node
from .._graph.sizes import bounds, product
from .._operators.definition import OPERATORS
from .driver import Replacement, Rewriter
from .evaluation import constant_like, evaluate_constants
from .target import Target, least_bytes

_FREE_BYTES = 1024  # Folding may always add this much. In an exported module, a few calls take as many.
_MOVED_ELEMENTS = 1 << 16


def fold(b: Rewriter, node: Node, target: Target, *, required: bool = False) -> Replacement:
    """Replace a node of constants by its results, if that pays. It is `required` if the target cannot run the node."""
    if not all(value in b.constants for value in node.inputs) or any(node.dynamic_sizes()):
        return None
    if node.op == "reshape" and node.output.data_type not in FOUR_BIT:
        return b.shaped(node.inputs[0], node.output.shape)  # The result is a view, so it costs nothing.
    if target.loader and (loaded := target.loader.fold(b, node)):
        return loaded
    if not (_exposes_a_constant(node) if target.folds_constants else _keeps_the_size(b, node, target, required)):
        return None
    return [constant_like(b, *pair) for pair in zip(evaluate_constants(b, node), node.outputs, strict=True)]


def _exposes_a_constant(node: Node) -> bool:
    """Fusions look for constants, so small ones are moved into place. The engine folds the arithmetic itself."""
    is_small = bounds(product(node.output.shape))[1] <= _MOVED_ELEMENTS
    return node.op in ("expand", "transpose") and is_small and node.output.data_type not in FOUR_BIT


def _keeps_the_size(b: Rewriter, node: Node, target: Target, required: bool) -> bool:
    """Whether the graph's weights stay about as large. A required fold may double the size of its operands."""
    if node.op == "dequantize_linear":
        return False
    if not OPERATORS[node.op].in_spec:  # A composite has no NumPy kernel. The others make constants of fixed sizes.
        return not node.inputs
    # A constant that another node reads stays in the graph in any case.
    unshared = [b.constants[x] for x in set(node.inputs) if required or b.readers(x) <= node.inputs.count(x)]
    freed = sum(target.loader.stored_bytes(data) if target.loader else data.nbytes for data in unshared)
    return sum(map(least_bytes, node.outputs)) <= freed * (1 + required) + _FREE_BYTES
