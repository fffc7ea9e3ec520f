"""PyTorch's symbolic sizes as ours: the names and bounds of a program's dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from .._graph.sizes import MAX_DIMENSION, Dimension, Shape, Size
from .._tracing.trace import unused_name


class InputShapes:
    def __init__(self, name: str, program: ExportedProgram, examples: Mapping[str, Any]) -> None:
        self.dimensions: dict[str, Dimension] = {}
        self._sizes: dict[Any, Size] = {}
        axes = [(key, axis, n.node) for key, x in examples.items() for axis, n in enumerate(x.shape) if _varies(n)]
        for key, axis, node in axes:
            if node.expr.is_Symbol and node.expr not in self._sizes:
                given = node.shape_env.source_name_to_debug_name
                names = [given[x.name] for x in node.shape_env.var_to_sources.get(node.expr, ()) if x.name in given]
                names = [x for x in names if x.isidentifier()]
                ends = program.range_constraints[node.expr]
                low = int(ends.lower) if names or ends.lower != 2 else 1
                high = int(ends.upper) if ends.upper <= MAX_DIMENSION else None
                label = unused_name(names[0] if names else f"{key}_{axis}", self.dimensions)
                self._sizes[node.expr] = self.dimensions[label] = Dimension(label, low, high)
        self.shapes: dict[str, Shape] = {
            key: tuple(self._size(n.node.expr) if _varies(n) else int(n) for n in x.shape)
            for key, x in examples.items()
        }

    def _size(self, expression: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Add:
            return sum(map(self._size, expression.args))
        if expression.is_Mul:
            return self._size(expression.args[0]) * self._size(expression.func(*expression.args[1:]))
        return self._sizes[expression]


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)
