"""A model's graph as one HTML page. This module lays the graph out, and the script in `drawing.html` draws it."""

from __future__ import annotations

import importlib.resources
import json
from collections.abc import Mapping
from typing import Any

from .._errors import printable
from .layout import lay_out
from .outline import Call, Outline

_CHARACTER, _PADDING = 7.3, 16  # Pixels, in the page's monospaced font.
_LONGEST_LINE = 28
_NO_PARTITION = -1


def render(title: str, outline: Outline, facts: Mapping[str, str]) -> str:
    calls = [
        *(Call("input", name, _NO_PARTITION, [], [port]) for name, port in outline.inputs.items()),
        *outline.calls,
        *(Call("output", name, _NO_PARTITION, [("value", port)], []) for name, port in outline.outputs.items()),
    ]
    producers = {port.key: index for index, call in enumerate(calls) for port in call.outputs}
    nodes = [_node(call, producers) for call in calls]
    sources = [sorted({source for _, _, source in node["inputs"] if source is not None}) for node in nodes]
    for node, trail in zip(nodes, lay_out([node["width"] for node in nodes], sources), strict=True):
        node |= {"row": trail[0].row, "trail": [round(spot.x) for spot in trail]}
    content = {"title": printable(title), "facts": facts, "partitions": outline.partitions, "nodes": nodes}
    # Escaping `<` keeps a name from ending the script element. The script inserts names only as text.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    page = importlib.resources.files(__package__).joinpath("drawing.html").read_text(encoding="utf-8")
    return page.replace("{{model}}", data)


def _node(call: Call, producers: Mapping[Any, int]) -> dict[str, Any]:
    label = printable(call.label)
    caption = label or " ".join(str(port) for port in call.outputs)
    # A long label keeps its end, since neighbouring nodes usually share the start.
    lines = [text if len(text) <= _LONGEST_LINE else "…" + text[1 - _LONGEST_LINE :] for text in (call.op, caption)]
    return {
        "op": call.op,
        "label": label,
        "lines": lines,
        "width": round(max(map(len, lines)) * _CHARACTER) + _PADDING,
        "partition": call.partition,
        "reason": call.reason,
        "inputs": [(name, str(port), producers.get(port.key)) for name, port in call.inputs],
        "outputs": [str(port) for port in call.outputs],
        "options": {
            name: str(list(x) if isinstance(x, tuple) else x) for name, x in call.options.items() if x is not None
        },
    }
