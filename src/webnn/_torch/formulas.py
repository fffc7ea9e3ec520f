"""Reading the Python text in which PyTorch writes a size or a guard, without running it."""

from __future__ import annotations

import ast
import functools
import itertools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .._graph.conditions import Condition, at_most, either, equal
from .._graph.sizes import Size, ceil_div, maximum, minimum

_Ratio = tuple[Size, Size]  # A numerator, and a positive denominator. Resizing by a factor gives such sizes.

_OF_INTEGERS: dict[Any, Callable[[Any, Any], Size]] = {
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda a, b: a - a // b * b,
    "min": minimum,
    "max": maximum,
}
_ROUNDINGS: dict[str, Callable[[Any, Any], Size]] = {
    "floor": operator.floordiv,
    "trunc": operator.floordiv,
    "ceil": ceil_div,
}
_COMPARISONS: dict[type, Callable[[Size, Size], Condition]] = {
    ast.Eq: equal,
    ast.NotEq: lambda a, b: either(at_most(a + 1, b), at_most(b + 1, a)),
    ast.LtE: at_most,
    ast.Lt: lambda a, b: at_most(a + 1, b),
    ast.GtE: lambda a, b: at_most(b, a),
    ast.Gt: lambda a, b: at_most(b + 1, a),
}
_OPPOSITES: dict[type, type] = {ast.Eq: ast.NotEq, ast.LtE: ast.Gt, ast.GtE: ast.Lt}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}


class Formulas:
    """Its methods raise `ValueError` for a formula that symbolic sizes cannot express."""

    def __init__(self, look_up: Callable[[ast.expr], Size]) -> None:
        """`look_up` gives the size that a name such as `s0` or `L['x'].size()[0]` stands for."""
        self._look_up = look_up

    def size(self, text: str) -> Size:
        return self._integer(ast.parse(text, mode="eval").body)

    def conditions(self, text: str) -> list[Condition]:
        """Conditions that all hold just when the guard does."""
        return self._clauses(ast.parse(text, mode="eval").body, True)

    def _clauses(self, node: ast.expr, wanted: bool) -> list[Condition]:
        match node:
            case ast.Constant(value=bool(value)):
                return [value == wanted]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._clauses(operand, not wanted)
            case ast.BoolOp(op=op, values=values):
                parts = [self._clauses(value, wanted) for value in values]
                if isinstance(op, ast.And) == wanted:
                    return [clause for part in parts for clause in part]
                return [either(*choice) for choice in itertools.product(*parts)]
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                (a, b), (c, d) = self._ratio(left), self._ratio(right)
                return [_COMPARISONS[type(op) if wanted else _OPPOSITES[type(op)]](a * d, c * b)]
        raise ValueError(ast.unparse(node))

    def _integer(self, node: ast.expr) -> Size:
        numerator, denominator = self._ratio(node)
        if denominator != 1:
            raise ValueError(ast.unparse(node))
        return numerator

    def _ratio(self, node: ast.expr) -> _Ratio:
        match node:
            case ast.Constant(value=int() | float() as value):
                return Fraction(str(value)).as_integer_ratio()
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                a, b = self._ratio(operand)
                return -a, b
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op, right=right):
                (a, b), (c, d) = self._ratio(left), self._ratio(right)
                if isinstance(op, ast.Add | ast.Sub):
                    return a * d + (c if isinstance(op, ast.Add) else -c) * b, b * d
                if isinstance(op, ast.Mult):
                    return a * c, b * d
                if at_most(0, c) is True:
                    return a * d, b * c
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(power))) if 1 <= power <= 8:
                return functools.reduce(operator.mul, [self._integer(left)] * power), 1
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OF_INTEGERS:
                return _OF_INTEGERS[type(op)](self._integer(left), self._integer(right)), 1
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_] as args):
                if name in _OF_INTEGERS:
                    return functools.reduce(_OF_INTEGERS[name], map(self._integer, args)), 1
                if name in _ROUNDINGS:
                    return _ROUNDINGS[name](*self._ratio(first)), 1
                if name in ("float", "sym_float"):
                    return self._ratio(first)
            case ast.Name() | ast.Subscript():
                return self._look_up(node), 1
        raise ValueError(ast.unparse(node))
