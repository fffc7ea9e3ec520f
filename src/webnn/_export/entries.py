"""What each graph of an export takes and gives, and the JavaScript functions that record it and check its sizes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
from .literals import Code, comment, function, table
from .size_code import SizeCode, label
from .sources import Part
from .weights import Weights

_BRANCH_INPUT = {"dataType": "uint8", "shape": [1]}  # A bool input that chooses a branch of an If.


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
        suffix = f"_{number}" if len(parts) > 1 else ""
        heading = f"// The graph {comment(' / '.join(part.path))}.\n" if len(parts) > 1 else ""
        prepared = part.prepared
        inputs, outputs = _graph_names("inputs", prepared.inputs), _graph_names("outputs", prepared.outputs)
        entry = _graph_entry(prepared, inputs, outputs)
        entry.private = {"when": part.flags} if part.flags else {}
        functions.append(heading + record_function(f"record{suffix}", prepared, weights, inputs, outputs))
        entry.private["record"] = Code(f"record{suffix}")
        if entry.dimensions:
            functions.append(_sizes_function(f"sizes{suffix}", prepared))
            entry.private["sizes"] = Code(f"sizes{suffix}")
        models.setdefault(part.model, []).append((part, entry))
    entries = {name: _branching(found) if found[0][0].flags else found[0][1] for name, found in models.items()}
    root = entries[None] if None in entries else Entry(graphs={str(name): x for name, x in entries.items()})
    return root, "\n".join(functions)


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
    """The dimensions that a run needs. An unread input, such as a first step's KV cache, may have others."""
    graph = prepared.declared
    needed = live_inputs(graph.inputs, graph.nodes, reader_counts(graph)).values()
    sizes = (size for value in (*needed, *graph.outputs.values()) for size in value.shape)
    return {dimension.name for size in sizes for dimension in dimensions(size)}


def _branching(branches: Sequence[tuple[Part, Entry]]) -> Entry:
    """The entry for a model with an If. A size on which its branches disagree is null."""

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
        merged([x.inputs or {} for x in entries]) | dict.fromkeys(branches[0][0].flags, _BRANCH_INPUT),
        merged([x.outputs for x in entries]),
        dict(sorted(dimension_rows, key=lambda item: "unused" not in item[1])),  # A used dimension wins.
        {part.branch: entry for part, entry in branches},
    )


def _sizes_function(name: str, prepared: BrowserGraph) -> str:
    """A JavaScript function from dimensions to the derived sizes in the tables, and the conditions on a run."""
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
    """For each of the user's names, the name that WebNN gets, in which lone surrogates and NULs are escaped.

    WebNN replaces every lone surrogate by U+FFFD, and Chromium crashes on names that differ only after a NUL.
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
