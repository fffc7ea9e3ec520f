"""The geometry of images, for the workarounds of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, maximum
from ..._operators.windows import rearranged
from ..._passes.driver import Rewriter


def image_size(value: Value, layout: str) -> tuple[Size, ...]:
    """The height and the width."""
    return rearranged(value.shape, layout, "nchw")[2:]


def geometry(node: Node) -> dict[str, Any]:
    return {name: node.options[name] for name in ("padding", "strides", "dilations")}


def pad_or_crop(b: Rewriter, x: Value, layout: str, margins: Sequence[tuple[Size, Size]]) -> Value:
    """Pad each side of an image, or crop it where the margin is negative."""
    sides = [rearranged([0, 0, *side], "nchw", layout) for side in zip(*margins, strict=True)]
    before, after = ([maximum(n, 0) for n in side] for side in sides)
    sizes = tuple(size + first + last for size, first, last in zip(x.shape, *sides, strict=True))
    if any(n != 0 for n in before + after):
        x = b.pad(x, before, after)
    return x if sizes == x.shape else b.slice(x, [maximum(-n, 0) for n in sides[0]], sizes)
