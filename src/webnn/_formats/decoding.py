"""A graph from JSON and arrays. Each node is recorded by its operator, and so is checked as the builder checks it."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import NotSupportedError, ValidationError, brief
from .._graph import sizes
from .._graph.conditions import Undecided
from .._graph.data_types import FOUR_BIT, Array, byte_length
from .._graph.descriptor import MLOperandDescriptor, is_static
from .._graph.nodes import MAX_NODES, Graph, Node, Value
from .._graph.sizes import Dimension, Size
from .._graph.sizes.public import plain_shape
from .._operators.builder import Builder
from .._operators.definition import OPERATORS


def decode(name: object, text: str, arrays: Mapping[str, Array]) -> Graph:
    decoder = _Decoder(arrays)
    try:
        return decoder.graph(json.loads(text))
    except ValidationError as error:
        raise ValidationError(f"{name} holds an invalid graph: {decoder.place}: {error}") from None
    except NotSupportedError as error:
        raise NotSupportedError(f"{name}: {decoder.place}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValidationError(f"{name} is malformed, at {decoder.place} ({type(error).__name__}: {error})") from None


def decode_outline(text: str) -> Graph:
    """Read what `encode_outline` wrote. It comes from our own cache, under a checksum, so nothing is validated."""
    return _Decoder({}).outline(json.loads(text))


class _Decoder(Builder[Value]):
    _lenient_about_empty = True  # An imported graph needs this. A stricter graph has its conditions in the file.

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self.place = "its start"
        self._arrays = arrays
        self._values: list[Value] = []
        self._factors: list[Size] = []
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}

    def graph(self, document: Any) -> Graph:
        if len(document["nodes"]) > MAX_NODES:
            raise NotSupportedError(f"it has {len(document['nodes'])} nodes, but the limit is {MAX_NODES}")
        readers = {
            "factors": self._read_factor,
            "inputs": self._read_input,
            "constants": self._read_constant,
            "nodes": self._read_node,
            "outputs": self._read_output,
        }
        for key, read in readers.items():
            for index, entry in enumerate(document[key]):
                self.place = f"{key}[{index}]"
                read(entry)
        self.place = "its end"
        shapes = [size for value in self._inputs.values() for size in value.shape]
        if missing := set(self.dimensions.values()).difference(shapes):
            dimension = min(missing, key=str)
            raise ValidationError(f"no input has {dimension} as a dimension by itself, so nothing gives its size")
        if not self._outputs:
            raise ValidationError("it has no outputs")
        return self.finish(self._inputs, self._outputs)

    def outline(self, document: Any) -> Graph:
        for entry in document["factors"]:
            self._read_factor(entry)
        inputs, outputs = (
            {x["name"]: Value(tuple(map(self._size_from, x["shape"])), x["data_type"]) for x in document[side]}
            for side in ("inputs", "outputs")
        )
        nodes = [
            Node(x["op"], {}, {}, (), x.get("label", ""), tuple(map(self._condition, x["conditions"])))
            for x in document["nodes"]
        ]
        return Graph(inputs, {}, nodes, outputs)

    def _read_factor(self, entry: Any) -> None:
        if "function" in entry:
            a, b = (self._size_from(x) for x in entry["arguments"])
            self._factors.append(sizes.applied(entry["function"], a, b))
        else:
            dimension = Dimension(entry["name"], entry["min_size"], entry["max_size"])
            self._check_bounds([dimension])
            self._factors.append(self.dimensions.setdefault(dimension.name, dimension))

    def _read_input(self, entry: Any) -> None:
        descriptor = self._descriptor(entry)
        value = Value(plain_shape(descriptor.shape), descriptor.data_type)
        self._inputs[_new_name(entry, self._inputs)] = value
        self._values.append(value)

    def _read_constant(self, entry: Any) -> None:
        stored = self._arrays[entry["tensor"]]
        descriptor = self._descriptor(entry) if "shape" in entry else MLOperandDescriptor(stored.shape, stored.dtype)
        if "shape" in entry:
            shape: Any = descriptor.shape
            packed = descriptor.data_type in FOUR_BIT and is_static(shape) and stored.dtype == np.uint8
            if not packed or stored.shape != (byte_length(math.prod(shape), descriptor.data_type),):
                raise ValidationError(f"{stored.dtype}{list(stored.shape)} is not a packed {descriptor}")
        self._values.append(self.constant(stored, descriptor.shape, descriptor.data_type))

    def _read_node(self, entry: Any) -> None:
        if entry["op"] not in OPERATORS or OPERATORS[entry["op"]].composite:
            raise NotSupportedError(f"there is no operator {brief(entry['op'])}; a newer webnn may have it")
        op = OPERATORS[entry["op"]]
        arguments = op.restated({name: self._option(item) for name, item in entry.get("options", {}).items()})
        for name, item in entry.get("operands", {}).items():
            arguments[name] = [_at(self._values, x) for x in item] if type(item) is list else _at(self._values, item)
        made = self.call(op.name, arguments, entry.get("label"), "relaxed" if entry.get("relaxed") else "strict")
        self._values += made if isinstance(made, list) else [made]
        if stated := [self._condition(item) for item in entry.get("conditions", ())]:
            node, known = self.nodes[-1], dict(stated)
            stated += [pair for pair in node.conditions if pair[0] not in known]
            self.nodes[-1] = dataclasses.replace(node, conditions=tuple(stated))

    def _read_output(self, entry: Any) -> None:
        value = self._outputs[_new_name(entry, self._outputs)] = _at(self._values, entry["value"])
        if entry["value"] < len(self._inputs) or value in self.constants:
            raise ValidationError("an input or a constant cannot be an output")

    def _descriptor(self, entry: Any) -> MLOperandDescriptor:
        return MLOperandDescriptor([self._size_from(x) for x in entry["shape"]], entry["data_type"])

    def _condition(self, entry: Any) -> tuple[Undecided, str]:
        zero, not_negative = (tuple(map(self._size_from, entry[key])) for key in ("zero", "not_negative"))
        return Undecided(zero, not_negative), str(entry["complaint"])

    def _option(self, item: Any) -> Any:
        if type(item) is list:
            return [self._option(x) for x in item]
        if type(item) is dict:
            return float(item["float"]) if "float" in item else self._size_from(item)
        return item

    def _size_from(self, item: Any) -> Size:
        if type(item) is not dict:
            return sizes.whole_number(item, "a size", -(2**63), 2**63 - 1)
        parts = []
        for coefficient, *factors in item["terms"]:
            part: Size = sizes.whole_number(coefficient, "a coefficient", -(2**63), 2**63 - 1)
            for index in factors:
                part = part * _at(self._factors, index)
            parts.append(part)
        return sizes.total(parts)


def _at(items: list[Any], index: object) -> Any:
    if type(index) is not int or not 0 <= index < len(items):
        raise ValidationError(f"it refers to number {brief(index)}, but only {len(items)} come before it")
    return items[index]


def _new_name(entry: Any, taken: Mapping[str, object]) -> str:
    if not isinstance(name := entry["name"], str) or not name or name in taken:
        raise ValidationError(f"a name must be a non-empty string, and used once, not {brief(name)}")
    return name
