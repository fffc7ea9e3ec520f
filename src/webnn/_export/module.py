"""The source of `model.mjs`, and of its TypeScript declarations."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from .._errors import ValidationError
from .._graph.data_types import BITS, FOUR_BIT, DataType
from .._graph.nodes import Node, Value
from .._operators.definition import OPERATORS
from .._operators.support import camel_case
from .._passes.legalization.data_types import is_unpacked_on_load
from .browser_graph import BrowserGraph
from .literals import Code, key, literal
from .weights import Weights

MARK = "Written by webnn.export_js"
# A node always has these options. They are left out of the module when every item is this default.
_DEFAULT_ITEMS = {"padding": 0, "output_padding": 0, "strides": 1, "dilations": 1}


def template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def module_source(prepared: BrowserGraph, weights: Weights) -> str:
    """Also adds the constants to `weights`."""
    graph = prepared.graph
    inputs, outputs = _graph_names("inputs", prepared.inputs), _graph_names("outputs", prepared.outputs)
    body = "".join(f"  {line}\n" for line in _Calls(prepared, weights).lines(inputs, outputs))
    files = [{"name": file.name, "byteLength": file.length, "stamp": file.stamp.hex()} for file in weights.files]
    return (
        f"// {MARK}. `load(context?)` resolves to {{graph, inputs, outputs, run(feeds)}}.\n\n"
        f"export const inputs = {_tensor_table(prepared.inputs, graph.inputs, inputs, prepared.input_ranges)};\n\n"
        f"export const outputs = {_tensor_table(prepared.outputs, graph.outputs, outputs, {})};\n\n"
        f"const weightFiles = {literal(files)};\n\n"
        f"function record(builder, weight) {{\n{body}}}\n\n{template('runtime.mjs')}"
    )


def declarations(prepared: BrowserGraph) -> str:
    def fields(values: Mapping[str, Value], present: Mapping[str, Value]) -> str:
        return "".join(
            f"  /** {value.descriptor} */\n"
            f"  {literal(name)}{'' if name in present else '?'}: {_array_type(value.data_type)};\n"
            for name, value in values.items()
        )

    return (
        f"// {MARK}.\n\n"
        f"export interface Feeds {{\n{fields(prepared.inputs, prepared.graph.inputs)}}}\n\n"
        f"export interface Results {{\n{fields(prepared.outputs, prepared.outputs)}}}\n\n{template('model.d.mts')}"
    )


def _array_type(data_type: DataType) -> str:
    if data_type in FOUR_BIT or data_type == "float16":
        return "Uint8Array" if data_type in FOUR_BIT else "HalfArray"
    return f"{'Big' * (BITS[data_type] == 64)}{data_type.capitalize()}Array"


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


def _descriptor(value: Value) -> dict[str, Any]:
    return {"dataType": value.data_type, "shape": value.shape}


def _tensor_table(
    declared: Mapping[str, Value], actual: Mapping[str, Value], names: Mapping[str, str], ranges: Mapping[str, object]
) -> str:
    lines = []
    for name, value in declared.items():
        entry = _descriptor(value)
        if name in ranges:
            entry["range"] = ranges[name]
        if name not in actual:
            entry["inGraph"] = None
        elif actual[name].descriptor != value.descriptor or names[name] != name:
            entry["inGraph"] = {"name": names[name], **_descriptor(actual[name])}
        lines.append(f"  {key(name)}: {literal(entry)},\n")
    return f"{{\n{''.join(lines)}}}"


class _Calls:
    """The builder's calls, with each constant just before its first reader."""

    def __init__(self, prepared: BrowserGraph, weights: Weights) -> None:
        self._graph, self._target, self._weights = prepared.graph, prepared.target, weights
        self._names: dict[Value, Code] = {}
        self._serials: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))

    def lines(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Iterator[str]:
        graph = self._graph
        for name, value in graph.inputs.items():
            yield f"const {self._define('input', value)} = {_call('builder.input', inputs[name], _descriptor(value))};"
        for node in graph.nodes:
            if is_unpacked_on_load(node, graph.constants, self._target):
                yield self._weight(node.output, node.inputs[0])
                continue
            for value in node.inputs:
                if value not in self._names and not value.shape and value.data_type not in FOUR_BIT:
                    self._names[value] = Code(_call("builder.constant", value.data_type, graph.constants[value].item()))
                elif value not in self._names:
                    yield self._weight(value, value)
            yield self._operator(node)
        yield f"return {literal({outputs[name]: self._names[value] for name, value in graph.outputs.items()})};"

    def _define(self, stem: str, value: Value) -> Code:
        self._names[value] = Code(f"{stem}_{next(self._serials[stem])}")
        return self._names[value]

    def _weight(self, value: Value, stored: Value) -> str:
        place = self._weights.add(self._graph.constants[stored])
        packed = [] if stored is value else [stored.data_type]
        return f"const {self._define('weight', value)} = {_call('weight', _descriptor(value), *place, *packed)};"

    def _operator(self, node: Node) -> str:
        op, method = OPERATORS[node.op], camel_case(node.op)
        arguments, options = [], {}
        for name, parameter in op.parameters.items():
            item = node.operands.get(name, node.options.get(name))
            if parameter.is_operand and item is not None:
                item = [self._names[value] for value in item] if parameter.is_list else self._names[item]
            elif parameter.is_double and math.isinf(item):  # WebIDL refuses it, but casts this to the same.
                item = Code(f"{'-' * (item < 0)}Number.MAX_VALUE")
            if parameter.positional:
                arguments.append(item)
            elif literal(item) != literal(parameter.default) and not (
                name in _DEFAULT_ITEMS and set(item) <= {_DEFAULT_ITEMS[name]}
            ):
                options[camel_case(name)] = item
        if node.label:
            options["label"] = node.label
        call = _call(f"builder.{method}", *arguments, *[options] * bool(options))
        names = [self._define(method, value) for value in node.outputs]
        target = names[0] if "output" in op.limits else literal(names)
        return f"const {target} = {call}; // {', '.join(str(value.descriptor) for value in node.outputs)}"


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(literal, arguments))})"
