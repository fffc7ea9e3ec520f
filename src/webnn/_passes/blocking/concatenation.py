"""A convolution of concatenated images is a sum of convolutions, which the engine adds up in place."""

from __future__ import annotations

import itertools

from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Size, bounds, product
from ..driver import Replacement, Rewriter, if_relaxed, on, sweep
from ..matching import only_made_by
from .layout import is_plain_convolution, reads_blocks

_RESIZING = "resample2d", "resize"


def distribute_over_concatenations(graph: Graph, block: int) -> Graph:
    @on("conv2d")
    def distribute(b: Rewriter, node: Node) -> Replacement:
        if not is_plain_convolution(b, node) or node.options["groups"] > 1:
            return None
        concat = only_made_by(b, node.inputs[0], "concat")
        parts = concat.inputs if concat and concat.options["axis"] == 1 else node.inputs[:1]
        if not all(reads_blocks(part.shape[1], block) for part in parts):
            return None
        if len(parts) == 1 and not _enlargement(b, node, parts[0]):
            return None
        starts = itertools.accumulate((part.shape[1] for part in parts), initial=0)
        # A sum starts from an enlarged term, since only a convolution can add in place.
        terms = sorted(zip(parts, starts, strict=False), key=lambda term: not _enlargement(b, node, term[0]))
        result = None
        for part, start in terms:
            term = _term(b, node, part, start, None if result else node.operands.get("bias"))
            result = b.add(term, result) if result else term
        return result

    return sweep(graph, if_relaxed(distribute))


def _term(b: Rewriter, conv: Node, part: Value, start: Size, bias: Value | None) -> Value:
    filter, resize = b.narrowed(conv.inputs[1], 1, start, part.shape[1]), _enlargement(b, conv, part)
    (result,) = b.repeat(conv, input=resize.inputs[0] if resize else part, filter=filter, bias=bias)
    return b.repeat(resize, input=result)[0] if resize else result


def _enlargement(b: Rewriter, conv: Node, image: Value) -> Node | None:
    """The node that enlarges the image, if the convolution is pointwise and so can run on the small one instead."""
    resize, options = only_made_by(b, image, *_RESIZING), conv.options
    is_pointwise = conv.inputs[1].shape[2:] == options["strides"] == (1, 1) and not any(options["padding"])
    if not resize or not is_pointwise or min(resize.options["axes"]) < 2 or resize.options.get("fill") is not None:
        return None
    old, new = (product(x.shape[2:]) for x in (resize.inputs[0], image))
    is_cheaper = bounds(new - 2 * old)[0] >= 0 and bounds(conv.output.shape[1] - 2 * image.shape[1])[1] <= 0
    return resize if is_cheaper else None
