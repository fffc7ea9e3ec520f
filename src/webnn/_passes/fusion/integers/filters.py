"""Filters of other shapes that give the same sums, where the engine's quickest integer kernel would not apply."""

from __future__ import annotations

from ...._graph.nodes import Node, Value
from ...driver import Rewriter


def reshape_filter(b: Rewriter, node: Node, is_channels_last: bool) -> Value | None:
    return None
