"""Python values as JavaScript source."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from .._errors import printable

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Code(str):
    """Text that is source already. `literal` quotes every other string."""


def literal(item: object) -> str:
    match item:
        case Code():
            return item
        case str():
            return _string(item)
        case None | bool():
            return json.dumps(item)
        case int() | np.integer():
            return f"{item}n" if abs(int(item)) > 2**53 else str(item)
        case float():
            return _number(item)
        case tuple() | list():
            return f"[{', '.join(map(literal, item))}]"
        case Mapping():
            return "{" + ", ".join(f"{key(name)}: {literal(value)}" for name, value in item.items()) + "}"
    raise AssertionError(f"{item!r} has no form in JavaScript")


def table(items: Iterable[object] | Mapping[str, object], indent: str = "") -> Code:
    """An array or an object, with each item on a line of its own."""
    if isinstance(items, Mapping):
        brackets, rows = "{}", [f"{key(name)}: {literal(item)}" for name, item in items.items()]
    else:
        brackets, rows = "[]", list(map(literal, items))
    body = "".join(f"\n{indent}  {row}," for row in rows)
    return Code(f"{brackets[0]}{body}\n{indent}{brackets[1]}" if rows else brackets)


def call(function: str, *arguments: object) -> Code:
    return Code(f"{function}({', '.join(map(literal, arguments))})")


def function(head: str, lines: Iterable[str]) -> str:
    return "".join([f"function {head} {{\n", *(f"  {line}\n" for line in lines), "}\n"])


def comment(text: str) -> str:
    """Text that can neither end a comment nor, pasted into a page, a script element."""
    return printable(text).replace("*/", "*\\/").replace("<", "\\u003c")


def key(name: str) -> str:
    """A property's name in an object literal, where a plain `__proto__` would set the prototype."""
    if name == "__proto__":
        return f"[{_string(name)}]"
    return name if _NAME.fullmatch(name) else _string(name)


def _string(text: str) -> str:
    """With `<` escaped, the module can also be pasted into a script element."""
    escaped = (json.dumps(c, ensure_ascii=not c.isprintable())[1:-1] for c in text)
    return '"' + "".join(escaped).replace("<", "\\u003c") + '"'


def _number(value: float) -> str:
    """Browsers round these numbers to float32 or less, so the shortest text that gives the same float32 will do."""
    if not math.isfinite(value):
        return json.dumps(value)
    # The shortest text of the greatest float32, a common mask, lies above it. Chromium makes that infinite.
    short = float(str(np.float32(value))) if abs(value) < 1e38 else 0.0
    return repr(short if float(np.float32(short)) == value else value).removesuffix(".0")
