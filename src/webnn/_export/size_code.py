"""Dynamic sizes, and conditions on them, as JavaScript."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from .._graph.conditions import Undecided
from .._graph.sizes import Dimension, DynamicSize, Factor, Size, dimensions, nested_factors, normal_form, terms
from .literals import Code, key

# JavaScript's reserved words, and the names that generated functions use.
_TAKEN = frozenset(
    "arguments await break case catch class const continue debugger default delete do else enum eval export extends "
    "false finally for function if implements import in instanceof interface let new null package private protected "
    "public return static super switch this throw true try typeof undefined var void while with yield "
    "Boolean Infinity Math NaN Number builder onLoad weight".split()
)
_USABLE = re.compile(r"(?!.*_\d+$)[A-Za-z][A-Za-z0-9_]*")  # Generated names end in an underscore and a number.
_FUNCTIONS = {
    "//": "Math.floor({0} / {1})",
    "min": "Math.min({0}, {1})",
    "max": "Math.max({0}, {1})",
    "broadcast": "{0} === 1 ? {1} : {0}",
}


class SizeCode:
    """Writes the sizes of one function. A quotient, minimum or maximum becomes a `const`, which is added to `lines`."""

    def __init__(self, names: Iterable[str], lines: list[str]) -> None:
        self._variables = {
            name: name if _USABLE.fullmatch(name) and name not in _TAKEN else f"dim_{number}"
            for number, name in enumerate(names, 1)
        }
        self._lines = lines
        self._factors: dict[Factor, str] = {}
        self._by_formula: dict[str, str] = {}

    @property
    def parameter(self) -> str:
        """The pattern that takes the function's dimensions from an object."""
        items = (name if name == variable else f"{key(name)}: {variable}" for name, variable in self._variables.items())
        return "{" + ", ".join(items) + "}"

    def __call__(self, item: Any) -> Any:
        """An argument of a call, with code in the place of each dynamic size."""
        if isinstance(item, tuple | list):
            return [self(part) for part in item]
        if not isinstance(item, DynamicSize):
            return item
        for factor in nested_factors(item, self._factors):
            self._factors[factor] = self._define(factor) if factor.arguments else self._variables[factor.name]
        return Code(self._polynomial(item))

    def conditions(self, checks: Mapping[Undecided, str]) -> list[dict[str, object]]:
        """What `checkConditions` in `runtime/feeds.mjs` takes."""
        return [
            {"holds": self._holds(condition), "message": message, "of": _in_order(condition.dimensions())}
            for condition, message in checks.items()
        ]

    def formula(self, size: DynamicSize) -> dict[str, object]:
        return {"size": self(size), "of": _in_order(dimensions(size))}

    def _holds(self, condition: Undecided) -> Code:
        tests = [self._compared(size, "===") for size in condition.zero]
        return Code(" || ".join(tests + [self._compared(size, ">=") for size in condition.not_negative]))

    def _compared(self, size: Size, operator: str) -> str:
        """A comparison with 0, in which the negative terms have moved to the right."""
        left = normal_form({monomial: k for monomial, k in terms(size).items() if k > 0})
        return f"{self(left)} {operator} {self(left - size)}"

    def _define(self, factor: Factor) -> str:
        texts = map(self._polynomial, factor.arguments)
        needs_brackets = factor.name == "//"
        formula = _FUNCTIONS[factor.name].format(*(f"({x})" if needs_brackets and " " in x else x for x in texts))
        if formula not in self._by_formula:
            self._by_formula[formula] = f"size_{len(self._by_formula) + 1}"
            self._lines.append(f"const {self._by_formula[formula]} = {formula};")
        return self._by_formula[formula]

    def _polynomial(self, size: Size) -> str:
        text = ""
        for monomial, coefficient in terms(size).items():
            parts = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            text += (" - " if coefficient < 0 else " + ") + " * ".join(
                [*parts, *map(self._factors.__getitem__, monomial)]
            )
        return text.removeprefix(" + ").replace(" - ", "-", text.startswith(" - ")) or "0"


def label(size: Size, names: Container[str]) -> int | str:
    """A size as a shape in `inputs` and `outputs` shows it. No formula reads the same as one of the `names`."""
    if isinstance(size, int | Dimension):
        return size if isinstance(size, int) else size.name
    text = str(size)
    while text in names:
        text = f"({text})"
    return text


def _in_order(involved: Iterable[Dimension]) -> list[str]:
    return [dimension.name for dimension in sorted(involved, key=str)]
