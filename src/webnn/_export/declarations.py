"""The source of `model.d.mts`, the TypeScript declarations of an export."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from .._graph.data_types import BITS, FOUR_BIT
from .entries import Entry
from .folder import MARK
from .literals import comment, literal
from .scripts import template

_SHAPE = "type WithShape = {shape: number[]};"
_FIXED_SHAPE = """/** Every result has it. It is loose, so that a variable for one can also hold a plain array. */
type WithShape = {shape?: any};"""


def declarations(root: Entry, *, has_fallback: bool) -> str:
    interfaces: list[str] = []
    runner, signature = _types(root, itertools.count(1), interfaces, has_fallback, is_root=True)
    tables = ["inputs", "outputs", "dimensions"] * (root.inputs is not None) + ["graphs"] * bool(root.graphs)
    constants = "".join(f"export const {name}: Tables[{literal(name)}];\n" for name in tables)
    sizes = {type(size) for x in root.walk() for port in _ports(x) for size in port["shape"]}
    size = " | ".join(["number", *["string"] * (str in sizes), *["null"] * (type(None) in sizes)])
    return (
        f"// {MARK}.\n\n{''.join(interfaces)}"
        "/** A number, or the name or formula of a dynamic size. It is null where the branches of an If differ. */\n"
        f"export type Size = {size};\n\n"
        f"{_SHAPE if str in sizes else _FIXED_SHAPE}\n\n"
        f"type Root = {runner};\ntype Tables = {signature};\n\n{constants}\n{template('model.d.mts')}"
    )


def _ports(entry: Entry) -> list[dict[str, Any]]:
    return [*(entry.inputs or {}).values(), *entry.outputs.values()]


def _types(
    entry: Entry, numbers: Iterator[int], interfaces: list[str], has_fallback: bool, *, is_root: bool = False
) -> tuple[str, str]:
    """The type of an entry in a loaded model, and the type of its tables. The interfaces that they name are added."""
    runner, signature = [], []
    if entry.inputs is not None:
        suffix = "" if is_root else next(numbers)
        for name, ports in (("Feeds", entry.inputs), ("Results", entry.outputs)):
            interfaces.append(f"export interface {name}{suffix} {{\n{_fields(ports, name == 'Feeds')}}}\n\n")
        runner.append(f"Runner<Feeds{suffix}, Results{suffix}>")
        signature.append(f"Signature<Feeds{suffix}, Results{suffix}>")
    if entry.graphs:
        inner = {literal(name): _types(x, numbers, interfaces, has_fallback) for name, x in entry.graphs.items()}
        for index, kind in enumerate((runner, signature)):
            members = "; ".join(f"readonly {name}: {types[index]}" for name, types in inner.items())
            kind.append(f"{{readonly graphs: {{{members}}}}}")
    elif not entry.dimensions:
        runner.append(f'{{readonly graph: Global<"MLGraph">{" | undefined" * has_fallback}}}')
    return " & ".join(runner), " & ".join(signature)


def _fields(ports: Mapping[str, Any], may_be_left_out: bool) -> str:
    return "".join(
        f"  /** {port['dataType']}[{comment(', '.join('?' if x is None else str(x) for x in port['shape']))}] */\n"
        f"  {literal(name)}{'?' * (may_be_left_out and port.get('inGraph', True) is None)}: {_array_type(port)};\n"
        for name, port in ports.items()
    )


def _array_type(port: Mapping[str, Any]) -> str:
    data_type = port["dataType"]
    if data_type in FOUR_BIT or data_type == "float16":
        return "Uint8Array" if data_type in FOUR_BIT else "HalfArray"
    return f"{'Big' * (BITS[data_type] == 64)}{data_type.capitalize()}Array"
