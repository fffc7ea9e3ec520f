"""Other forms for the calls that Chromium refuses though its limits list them.

Legalization and the other workarounds make such calls too, so this pass comes after them.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.nodes import Graph, Node
from ..._graph.sizes import Size
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter, first_of, map_operands, on, sweep_until_stable
from ..._passes.legalization.operators import legalize_operators
from ..._passes.legalization.ranks import change_rank
from ..._passes.matching import number
from ..._passes.ranges import Ranges
from ..._passes.target import Target
from .images import image_size

_TRUE_MAX_RANK = 6


def avoid_refusals(graph: Graph, target: Target) -> Graph:
    rule = first_of(_lower_rank, _scalar_updates, _as_comparison, _copy, _rank_from_a_constant, _signed, _long_steps)
    rewritten = sweep_until_stable(graph, rule)
    return graph if rewritten is graph else legalize_operators(rewritten, target, Ranges())


@on("concat", *(name for name in OPERATORS if name.startswith("reduce_")))
def _lower_rank(b: Rewriter, node: Node) -> Replacement:
    """For these operators, Chromium's limits list higher ranks than it takes."""
    return change_rank(b, node) if len(node.inputs[0].shape) > _TRUE_MAX_RANK else None


@on("scatter_nd")
def _scalar_updates(b: Rewriter, node: Node) -> Replacement:
    return None if node.operands["updates"].shape else change_rank(b, node)


@on("is_nan", "is_infinite")
def _as_comparison(b: Rewriter, node: Node) -> Replacement:
    """Chromium gives their results a type of its own, on which the operators that move bytes fail."""
    return b.decompose(node)


@on("concat", "expand", "identity", "pad", "reverse", "slice", "split", "tile")
def _copy(b: Rewriter, node: Node) -> Replacement:
    """Chromium fails on many calls that only copy: of a scalar, or of float16 that it holds in float32."""
    if len(node.inputs) > 1 or len(node.outputs) > 1 or node.options.get("axes"):
        return None
    return node.inputs[0] if node.inputs[0].shape == node.output.shape else None


@on("add", "sub", "mul", "div", "max", "min", "pow", "prelu")
def _rank_from_a_constant(b: Rewriter, node: Node) -> Replacement:
    """Between bytes, Chromium takes a constant of one element for a scalar, and then finds the wrong rank."""
    for name, x in node.operands.items():
        (other,) = (value for key, value in node.operands.items() if key != name)
        if x not in b.constants and number(b, other) is not None and len(x.shape) < len(other.shape):
            return b.repeat(node, **{name: b.reshape(x, node.output.shape)})
    return None


@on("concat", "scatter_elements", "scatter_nd", "slice")
def _signed(b: Rewriter, node: Node) -> Replacement:
    """Chromium has no kernels for uint32 here. A cast to int32 and back keeps every bit."""
    if node.output.data_type != "uint32":
        return None
    operands = map_operands(node, lambda x: b.cast(x, "int32"))
    operands.pop("indices", None)
    return b.cast(b.repeat(node, **operands)[0], "uint32")


@on("slice", "conv2d", "conv_transpose2d", "average_pool2d", "max_pool2d")
def _long_steps(b: Rewriter, node: Node) -> Replacement:
    """Shorten strides and dilations to `step_limits`. Where a limit is dynamic, the exported module does that."""
    changes = {
        name: tuple(min(x, n) if isinstance(n, int) else x for x, n in zip(node.options[name], limits, strict=True))
        for name, limits in step_limits(node).items()
    }
    return None if all(node.options[name] == steps for name, steps in changes.items()) else b.repeat(node, **changes)


def step_limits(node: Node) -> dict[str, Sequence[Size]]:
    """The greatest strides and dilations that Chromium takes. A longer one leaves the input, so it acts as these do."""
    options = node.options
    if node.op == "slice":
        return {"strides": options["sizes"]}
    if node.op == "conv_transpose2d":
        return {"strides": image_size(node.output, options["input_layout"])}
    if "dilations" not in options:
        return {}
    image = image_size(node.inputs[0], options.get("layout") or options["input_layout"])
    padded = [length + sum(options["padding"][2 * i : 2 * i + 2]) for i, length in enumerate(image)]
    return {"strides": padded, "dilations": padded}
