"""The source of `model.mjs`: tables of inputs and outputs, the calls of each graph, and the runtime after them."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import xxhash

from .._errors import ValidationError
from .._graph.conditions import Undecided, at_most
from .._graph.descriptor import is_static
from .._graph.nodes import Value, live_inputs, reader_counts
from .._graph.signature import Signature, evaluate_shape
from .._graph.sizes import Dimension, DynamicSize, dimensions
from .._passes.specialization import dynamic_dimensions
from .browser_graph import BrowserGraph
from .calls import descriptor, record_function
from .dimensions import sample_sizes
from .folder import MARK
from .literals import Code, call, comment, function, literal, table
from .size_code import SizeCode, label
from .sources import Part
from .weights import Download, Weights

_RUNTIME = ("load", "session", "feeds", "tensors", "webnn", "compiler", "tracing", "weights", "downloads", "arrays")
_FLAG = {"dataType": "uint8", "shape": [1]}


def template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def runtime_source(*names: str) -> str:
    return joined(resources.files(__package__).joinpath("runtime", f"{name}.mjs").read_text("utf-8") for name in names)


def joined(modules: Iterable[str]) -> str:
    """Modules as one text, without their imports of each other, so that a page fetches one file."""
    return "\n".join(re.sub(r"(?m)^import .*\n|^export ", "", text) for text in modules)


@dataclasses.dataclass
class Entry:
    """What a caller can run: a graph, the branches of an If, or several models by name."""

    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] = dataclasses.field(default_factory=dict)
    dimensions: dict[str, Any] = dataclasses.field(default_factory=dict)
    graphs: dict[str, Entry] = dataclasses.field(default_factory=dict)
    private: dict[str, object] = dataclasses.field(default_factory=dict)  # What only the runtime reads.

    def walk(self) -> Iterator[Entry]:
        yield self
        for inner in self.graphs.values():
            yield from inner.walk()


def record_graphs(parts: Sequence[Part], weights: Weights) -> tuple[Entry, str]:
    """The root entry, and the functions that it names. This adds the constants to `weights`."""
    models: dict[str | None, list[tuple[Part, Entry]]] = {}
    functions = []
    for number, part in enumerate(parts, 1):
        suffix, prepared = f"_{number}" * (len(parts) > 1), part.prepared
        names = _graph_names("inputs", prepared.inputs), _graph_names("outputs", prepared.outputs)
        entry = _graph_entry(prepared, *names)
        entry.private = {"when": part.flags} if part.flags else {}
        heading = f"// The graph {comment(' / '.join(part.path))}.\n" * (len(parts) > 1)
        functions.append(heading + record_function(f"record{suffix}", prepared, weights, *names))
        entry.private["record"] = Code(f"record{suffix}")
        if entry.dimensions:
            functions.append(_sizes_function(f"sizes{suffix}", prepared))
            entry.private["sizes"] = Code(f"sizes{suffix}")
        models.setdefault(part.model, []).append((part, entry))
    entries = {name: _branching(found) if found[0][0].flags else found[0][1] for name, found in models.items()}
    root = entries[None] if None in entries else Entry(graphs={str(name): x for name, x in entries.items()})
    return root, "\n".join(functions)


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
    """It tells apart two models whose folders have one name, and stays the same when the weights change."""
    names = [[*(entry.inputs or ()), *entry.outputs, *entry.graphs] for entry in root.walk()]
    return xxhash.xxh32_hexdigest(ascii(names).encode())


def asset_url(name: str) -> Code:
    """Bundlers look for this form, and copy the file."""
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
    members = [f"...{path}"] if path else [] if entry.inputs is None else ["inputs", "outputs", "dimensions"]
    members += [name if item == name else f"{name}: {literal(item)}" for name, item in entry.private.items()]
    if entry.graphs:
        inner, prefix = indent + "  ", f"{path}." * bool(path)
        graphs = {name: _definition(x, inner, f"{prefix}graphs[{literal(name)}]") for name, x in entry.graphs.items()}
        members.append(f"graphs: {table(graphs, indent)}")
    return Code("{" + ", ".join(members) + "}")


def _graph_entry(prepared: BrowserGraph, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Entry:
    known, graph = dynamic_dimensions(prepared.declared), prepared.graph
    read = {value for node in graph.nodes for value in node.inputs}

    def described(value: Value) -> dict[str, Any]:
        return descriptor(value, lambda shape: [label(size, known) for size in shape])

    def ports(
        declared: Mapping[str, Value],
        actual: Mapping[str, Value],
        names: Mapping[str, str],
        ranges: Mapping[str, object],
    ) -> dict[str, Any]:
        rows = {
            name: described(value) | ({"range": ranges[name]} if name in ranges else {})
            for name, value in declared.items()
        }
        for name, value in declared.items():
            if name not in actual:
                rows[name]["inGraph"] = None
            elif len((form := actual[name]).shape) != len(value.shape):
                rows[name]["inGraph"] = {"name": names[name], **described(form)}
            elif form.data_type != value.data_type or names[name] != name:
                rows[name]["inGraph"] = {"name": names[name], **described(Value(value.shape, form.data_type))}
        return rows

    samples = sample_sizes(prepared.declared) if known else {}
    bounds = {name: {"min": x.min_size, "max": x.max_size, "sample": samples.get(name)} for name, x in known.items()}
    rows = ports(prepared.inputs, {k: x for k, x in graph.inputs.items() if x in read}, inputs, prepared.input_ranges)
    for name, value in prepared.inputs.items():
        if samples and not is_static(value.shape):
            rows[name]["sampleShape"] = evaluate_shape(value.shape, dict(samples))
    for name in known.keys() - _used_dimensions(prepared):
        bounds[name]["unused"] = True
    return Entry(
        rows,
        ports(prepared.outputs, graph.outputs, outputs, prepared.output_ranges()),
        {name: {k: size for k, size in row.items() if size is not None} for name, row in bounds.items()},
    )


def _used_dimensions(prepared: BrowserGraph) -> set[str]:
    """The others belong only to inputs that nothing reads, such as the KV cache in a decoder's first step."""
    graph = prepared.declared
    needed = live_inputs(graph.inputs, graph.nodes, reader_counts(graph)).values()
    sizes = (size for value in (*needed, *graph.outputs.values()) for size in value.shape)
    return {dimension.name for size in sizes for dimension in dimensions(size)}


def _branching(branches: Sequence[tuple[Part, Entry]]) -> Entry:
    """The model as a whole. Where its branches disagree on a size, that is null."""

    def merged(tables: list[dict[str, Any]]) -> dict[str, Any]:
        rows = {}
        for name, first in tables[0].items():
            shapes = itertools.zip_longest(*(x[name]["shape"] for x in tables))
            rows[name] = {"dataType": first["dataType"], "shape": [x[0] if len(set(x)) == 1 else None for x in shapes]}
            if any(x[name].get("inGraph", True) is None for x in tables):  # It may be left out in some branch.
                rows[name]["inGraph"] = None
        return rows

    entries = [entry for _, entry in branches]
    dimension_rows = [item for entry in entries for item in entry.dimensions.items()]
    return Entry(
        merged([x.inputs or {} for x in entries]) | dict.fromkeys(branches[0][0].flags, _FLAG),
        merged([x.outputs for x in entries]),
        dict(sorted(dimension_rows, key=lambda item: "unused" not in item[1])),  # One that is used wins.
        {part.branch: entry for part, entry in branches},
    )


def _sizes_function(name: str, prepared: BrowserGraph) -> str:
    """It gives the value of each formula in the tables, and the conditions that a run must meet."""
    known, lines = dynamic_dimensions(prepared.declared), list[str]()
    code, checks = SizeCode(known, lines), dict(Signature(prepared.declared).conditions)
    for dimension, most in prepared.size_limits.items():
        if isinstance(condition := at_most(known[dimension], most), Undecided):
            checks[condition] = f"this export computes sizes in a narrower type, which is exact only up to {most}"
    values = (*prepared.inputs.values(), *prepared.outputs.values(), *prepared.graph.outputs.values())
    derived = (
        x for value in values for x in value.shape if isinstance(x, DynamicSize) and not isinstance(x, Dimension)
    )
    formulas = {str(label(size, known)): code.formula(size) for size in derived}
    result = table({"formulas": table(formulas, "    "), "conditions": table(code.conditions(checks), "    ")}, "  ")
    return function(f"{name}({code.parameter})", [*lines, f"return {result};"])


def _graph_names(what: str, values: Mapping[str, Value]) -> dict[str, str]:
    """The names that WebNN gets.

    It replaces every lone surrogate by one character, and Chromium crashes on names that differ only after a NUL.
    """
    seen: dict[bytes, str] = {}
    names: dict[str, str] = {}
    for name in values:
        if (twin := seen.setdefault(name.encode("utf-16", "surrogatepass"), name)) != name:
            raise ValidationError(f"the {what} {twin!a} and {name!a} are one name in JavaScript")
        names[name] = plain = name.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        while names[name] != name and (plain in values or list(names.values()).count(plain) > 1):
            names[name] = plain = f"{plain}_"
    return names
