"""The source of `model.mjs`: tables of inputs and outputs, the calls of each graph, and the runtime after them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import xxhash

from .entries import Entry
from .folder import MARK
from .literals import Code, call, literal, table
from .scripts import runtime_source
from .weights import Download

_RUNTIME = ("load", "session", "feeds", "tensors", "webnn", "compiler", "tracing", "weights", "downloads", "arrays")


def module_source(name: str, root: Entry, functions: str, files: Sequence[Download], fallback: Code | None) -> str:
    exported = _tables(root, "") | ({"graphs": _graphs(root, "")} if root.graphs else {})
    definition = {
        "name": f"{name} {_interface_digest(root)}",
        "url": Code("import.meta.url"),
        "files": file_table(files, "  "),
        **({"fallback": fallback} if fallback else {}),
        "root": _definition(root, "  "),
    }
    return (
        f"// {MARK}. `load(options?)` resolves to a model with `run(feeds)`; model.d.mts describes it.\n\n"
        + "".join(f"export const {name} = {text};\n\n" for name, text in exported.items())
        + f"const definition = {table(definition)};\n\n"
        "export function load(options) {\n  return loadModel(definition, options);\n}\n\n"
        f"{functions}\n// The rest is the same in every export.\n\n{runtime_source(*_RUNTIME)}"
    )


def _interface_digest(root: Entry) -> str:
    """A hash of the ports' names. It tells apart models whose folders have one name, and ignores their weights."""
    names = [[*(entry.inputs or ()), *entry.outputs, *entry.graphs] for entry in root.walk()]
    return xxhash.xxh32_hexdigest(ascii(names).encode())


def asset_url(name: str) -> Code:
    """A file's URL, in the form that bundlers look for when they choose which files to copy."""
    return call("new URL", f"./{name}", Code("import.meta.url"))


def file_table(files: Iterable[Download], indent: str) -> Code:
    rows = (
        {"url": asset_url(x.name), "byteLength": x.length, "stamp": x.stamp.hex()}
        | ({} if x.has_header else {"hasHeader": False})
        for x in files
    )
    return table(rows, indent)


def _tables(entry: Entry, indent: str) -> dict[str, object]:
    if entry.inputs is None:
        return {}
    tables = {"inputs": entry.inputs, "outputs": entry.outputs, "dimensions": entry.dimensions}
    return {name: table(rows, indent) for name, rows in tables.items()}


def _graphs(entry: Entry, indent: str) -> Code:
    inner = indent + "    "
    members = {
        name: table(_tables(x, inner) | ({"graphs": _graphs(x, inner)} if x.graphs else {}), inner[2:])
        for name, x in entry.graphs.items()
    }
    return table(members, indent)


def _definition(entry: Entry, indent: str, path: str = "") -> Code:
    """An entry for the runtime. It takes the tables from the exported constants, where `path` leads to them."""
    members = [f"...{path}"] if path else list(_tables(entry, indent))
    members += [name if item == name else f"{name}: {literal(item)}" for name, item in entry.private.items()]
    if entry.graphs:
        inner, prefix = indent + "  ", f"{path}." if path else ""
        graphs = {name: _definition(x, inner, f"{prefix}graphs[{literal(name)}]") for name, x in entry.graphs.items()}
        members.append(f"graphs: {table(graphs, indent)}")
    return Code("{" + ", ".join(members) + "}")
