"""The stable text form of a graph."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from .._errors import printable
from .data_types import FOUR_BIT
from .nodes import Graph, Value

_SHOWN_ELEMENTS = 4


def listing(graph: Graph, on_cpu: Container[Value | None] = ()) -> str:
    """One line for each input, constant, node and output. A node is marked if its first output is in `on_cpu`."""
    names: dict[Value, str] = {}

    def define(*values: Value) -> str:
        for value in values:
            names[value] = f"%{len(names)}"
        return ", ".join(f"{names[value]}: {value.descriptor}" for value in values)

    def show(item: Any) -> str:
        if isinstance(item, tuple):
            return f"[{', '.join(map(show, item))}]"
        return names[item] if isinstance(item, Value) else repr(item)

    lines = [f"{define(value)} = input({name!r})" for name, value in graph.inputs.items()]
    for value, data in graph.constants.items():
        small = data.size <= _SHOWN_ELEMENTS and value.data_type not in FOUR_BIT
        lines.append(f"{define(value)} = constant({', '.join(map(str, data.flat)) if small else '...'})")
    for node in graph.nodes:
        arguments = [f"{k}={show(v)}" for k, v in (*node.operands.items(), *node.options.items()) if v is not None]
        notes = [printable(node.label)] if node.label else []
        if node.output in on_cpu:
            notes.append("(on the CPU)")
        comment = f"  # {' '.join(notes)}" if notes else ""
        lines.append(f"{define(*node.outputs)} = {node.op}({', '.join(arguments)}){comment}")
    lines += [f"output({name!r}, {names[value]})" for name, value in graph.outputs.items()]
    return "\n".join(lines)
