"""PyTorch's symbolic sizes as ours: the names and bounds of a program's dimensions, and the guards on them."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import NotSupportedError, ValidationError
from .._graph.conditions import Condition, equal
from .._graph.sizes import MAX_DIMENSION, Dimension, Shape, Size
from .._tracing.trace import unused_name
from .capture import Captured
from .formulas import Formulas
from .guards import as_python, guards


class InputShapes:
    """The `shapes` of a program's inputs, their `dimensions`, and the `conditions` under which the program is right.

    Tracing takes the branches that the example's sizes choose, and records guards. The ONNX exporter drops those, and
    its decompositions add more. So this is made after the exporter has run.
    """

    def __init__(self, captured: Captured, examples: Mapping[str, Any]) -> None:
        self._name, self._program, self._least_sizes = captured.name, captured.program, captured.least_sizes
        self._formulas = Formulas(self._look_up)
        self._symbols: dict[str, Size] = {}
        self.dimensions: dict[str, Dimension] = {}
        self.conditions: list[tuple[Condition, str]] = []
        axes = [(key, axis, n.node) for key, x in examples.items() for axis, n in enumerate(x.shape) if _is_symbolic(n)]
        # An axis that is a symbol by itself goes first, so that the others can be derived from it.
        axes.sort(key=lambda item: not item[2].expr.is_Symbol)
        sizes = {(key, axis): self._axis(key, axis, node) for key, axis, node in axes}
        self.shapes: dict[str, Shape] = {
            key: tuple(sizes.get((key, axis), n) for axis, n in enumerate(x.shape)) for key, x in examples.items()
        }
        for guard in dict.fromkeys(guards(self._program, axes[0][2].shape_env, self._symbols) if axes else ()):
            self._add_guard(guard)

    def _axis(self, key: str, axis: int, node: Any) -> Size:
        expression, given = node.expr, _given_name(node)
        if expression.is_Integer and given:
            raise NotSupportedError(
                f"{self._name}: PyTorch's ONNX exporter needs {given} to be fixed at {expression}; "
                "leave it out of dynamic_shapes"
            )
        unknown = [symbol for symbol in expression.free_symbols if symbol.name not in self._symbols]
        if not unknown:
            return self._formulas.size(as_python(expression))
        ends = self._program.range_constraints.get(expression) or node.shape_env.bound_sympy(expression)
        # PyTorch gives a dimension without bounds a least size of 2, but runs the program at 1 as well.
        low = 1 if ends.lower == 2 and not given else self._least_sizes.get(given or "", int(ends.lower))
        # Axes that no operator ties together have a symbol each, even if they were given one `Dim`.
        label = given or unused_name(f"{key}_{axis}", self.dimensions)
        size = self.dimensions[label] = Dimension(label, low, int(ends.upper) if ends.upper <= MAX_DIMENSION else None)
        line = expression.as_poly(unknown[0])
        if len(expression.free_symbols) > 1 or line is None or line.degree() != 1:
            raise NotSupportedError(f"{self._name}: axis {axis} of {key} is {expression}, which no input's shape gives")
        step, offset = map(int, line.all_coeffs())
        root = self._symbols[unknown[0].name] = size if expression.is_Symbol else (size - offset) // step
        complaint = f"{size} must be {f'{offset} more than ' * bool(offset)}a multiple of {step}"
        self.conditions.append((equal(step * root + offset, size), complaint))
        return size

    def _add_guard(self, guard: str) -> None:
        def named(match: re.Match[str]) -> str:
            return str(self._look_up(ast.parse(match[0], mode="eval").body))

        try:
            conditions = self._formulas.conditions(guard)
            shown = re.sub(r"\bs\d+\b|L\[.*?\.size\(\)\[\d+\]", named, guard)
        except (ValueError, LookupError, SyntaxError, ValidationError):
            raise NotSupportedError(
                f"{self._name} was traced only for shapes with {guard}, which cannot be checked; fix those sizes"
            ) from None
        self.conditions += [(x, f"the module was traced only for shapes with {shown}") for x in conditions]

    def _look_up(self, node: ast.expr) -> Size:
        if isinstance(node, ast.Name):
            return self._symbols[node.id]
        *path, _, axis = re.findall(r"\w+", ast.unparse(node))[1:]  # It is like `L['batch']['ids'].size()[0]`.
        if path[0] == "flat_args":
            return list(self.shapes.values())[int(path[1])][int(axis)]
        # The program's own name for an item of `*args` is like "args_0", and one of `**kwargs` goes by its keyword.
        spellings = ".".join(path), ".".join(path).replace(".", "_", 1), ".".join(path[1:])
        return self.shapes[next((x for x in spellings if x in self.shapes), "")][int(axis)]


def _is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt)


def _given_name(node: Any) -> str | None:
    """The name of the user's `Dim` for this size. A file does not keep it."""
    shape_env = node.shape_env
    named = shape_env.source_name_to_debug_name
    symbols = {shape_env.source_to_var.get(source): name for source, name in reversed(named.items())}
    name: str | None = symbols.get(node._expr) or symbols.get(node.expr)
    return name
