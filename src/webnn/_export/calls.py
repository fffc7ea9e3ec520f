"""The JavaScript that records a graph: a WebNN call on each line, and each constant just before its first reader."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from .._graph.conditions import at_most
from .._graph.data_types import FOUR_BIT, Array, memory_key
from .._graph.nodes import Node, Value
from .._graph.sizes import Size
from .._operators.definition import OPERATORS
from .._operators.support import camel_case
from .._passes.legalization.empty_tensors import fill_value
from .._passes.specialization import dynamic_dimensions
from .browser_graph import BrowserGraph
from .chromium import step_limits
from .literals import Code, call, comment, function, literal
from .on_load import OnLoad
from .size_code import SizeCode
from .weights import Weights

# A node always has these options. They are left out of the module when every item is this default.
_DEFAULT_ITEMS = {"padding": 0, "output_padding": 0, "strides": 1, "dilations": 1}


class Constants:
    """Writes the lines that make constants, and adds to the `weights` what those read."""

    def __init__(self, weights: Weights, on_load: OnLoad) -> None:
        self.lines: list[str] = []
        self._weights, self._on_load = weights, on_load
        self._names: dict[Hashable, tuple[Code, Array]] = {}  # The array keeps its key, an address, valid.
        self._serials: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))

    def fresh(self, stem: str) -> Code:
        return Code(f"{stem}_{next(self._serials[stem])}")

    def name(self, value: Value, data: Array) -> Code:
        if (key := (memory_key(data), value.shape, value.data_type)) not in self._names:
            source = self._source(value, data)
            self._names[key] = self.fresh("weight"), data
            self.lines.append(f"const {self._names[key][0]} = {source};")
        return self._names[key][0]

    def _source(self, value: Value, data: Array) -> Code:
        if derivation := self._on_load.derivation(data, value.data_type):
            node, operands = derivation
            if node.output.shape != value.shape:
                return call("onLoad.reshape", self.name(node.output, data), value.shape)
            if node.op == "transpose" and len(value.shape) == 2 and not self._on_load.derivation(operands[0]):
                file, offset, transposed = self._weights.add(operands[0])
                if transposed is not None and transposed.shape == value.shape:  # The two transposes cancel.
                    return call("weight", descriptor(value), file, offset)
            names = {x: self.name(x, operand) for x, operand in zip(node.inputs, operands, strict=True)}
            return call(f"onLoad.{camel_case(node.op)}", *_arguments(node, names.__getitem__, lambda item: item))
        file, offset, transposed = self._weights.add(data)
        if transposed is None:
            return call("weight", descriptor(value), file, offset)
        restored = call("onLoad.transpose", self.name(Value(transposed.shape, value.data_type), transposed))
        return restored if transposed.shape[::-1] == value.shape else call("onLoad.reshape", restored, value.shape)


def descriptor(value: Value, sizes: Callable[[Any], Any] = lambda shape: shape) -> dict[str, Any]:
    return {"dataType": value.data_type, "shape": sizes(value.shape)}


def record_function(
    name: str, prepared: BrowserGraph, weights: Weights, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> str:
    """A JavaScript function that records the graph. `inputs` and `outputs` map the user's names to WebNN's."""
    calls = _Calls(prepared, weights)
    for user_name, value in prepared.graph.inputs.items():
        calls.input(inputs[user_name], value)
    for node in prepared.graph.nodes:
        calls.operator(node)
    results = {outputs[user_name]: calls.operand(value) for user_name, value in prepared.graph.outputs.items()}
    parameters = ["builder", "weight", *[calls.sizes.parameter] * bool(dynamic_dimensions(prepared.declared))]
    return function(f"{name}({', '.join(parameters)})", [*calls.lines, f"return {literal(results)};"])


class _Calls:
    def __init__(self, prepared: BrowserGraph, weights: Weights) -> None:
        self._graph, self._may_be_zero = prepared.graph, prepared.may_be_zero
        self._constants = Constants(weights, prepared.on_load)
        self._names: dict[Value, Code] = {}
        self.lines = self._constants.lines
        self.sizes = SizeCode(dynamic_dimensions(prepared.declared), self.lines)

    def input(self, name: str, value: Value) -> None:
        source = call("builder.input", name, descriptor(value, self.sizes))
        self._names[value] = self._constants.fresh("input")
        self.lines.append(f"const {self._names[value]} = {source};")

    def operand(self, value: Value) -> Code:
        if value not in self._names:
            data = self._graph.constants[value]
            if value.shape or value.data_type in FOUR_BIT:
                return self._constants.name(value, data)
            return call("builder.constant", value.data_type, data.item())
        return self._names[value]

    def operator(self, node: Node) -> None:
        method = "vector" if node.op == "_size_vector" else camel_case(node.op)
        if OPERATORS[node.op].in_spec:
            source = self._guarded(node, call(f"builder.{method}", *self._arguments(node)))
        else:
            source = call(f"onLoad.{method}", *self.sizes(list(node.options.values())))
        names = [self._names.setdefault(value, self._constants.fresh(method)) for value in node.outputs]
        target = names[0] if "output" in OPERATORS[node.op].limits else literal(names)
        self.lines.append(
            f"const {target} = {source}; // {comment(', '.join(str(x.descriptor) for x in node.outputs))}"
        )

    def _arguments(self, node: Node) -> list[Any]:
        arguments = _arguments(node, self.operand, self.sizes, node.label)
        if node.op == "concat" and any(tests := [self._not_empty_test([x], node.output) for x in node.inputs]):
            parts = (
                Code(f"{test} && {name}") if test else name for test, name in zip(tests, arguments[0], strict=True)
            )
            arguments[0] = Code(f"{literal(list(parts))}.filter(Boolean)")
        for name, limits in step_limits(node).items():
            if max(steps := node.options[name], default=1) > 1:
                arguments[-1][name] = [
                    step if at_most(step, limit) is True else call("Math.min", step, self.sizes(limit))
                    for step, limit in zip(steps, limits, strict=True)
                ]
        return arguments

    def _guarded(self, node: Node, source: Code) -> str:
        """WebNN has no empty tensors. A call with an empty result needs no guard, since nothing live reads it."""
        op = OPERATORS[node.op]
        if op.elementwise or op.moves or len(node.outputs) > 1:
            return source
        if not (test := self._not_empty_test(node.inputs, node.output)):
            return source
        if node.op.startswith("scatter_"):
            otherwise = call("builder.concat", [self.operand(node.inputs[0])], 0)
        else:
            otherwise = call("onLoad.filled", descriptor(node.output, self.sizes), fill_value(node))
        return f"{test} ? {source} : {otherwise}"

    def _not_empty_test(self, operands: list[Value], result: Value) -> str:
        """JavaScript that tests that no operand is empty, given that the result is not. It is "" if none can be."""
        doubtful: dict[Size, None] = {size: None for x in operands for size in x.shape if size not in result.shape}
        return " && ".join(f"{self.sizes(size)} > 0" for size in doubtful if self._may_be_zero(size))


def _arguments(node: Node, name: Callable[[Value], Code], sizes: Callable[[Any], Any], label: str = "") -> list[Any]:
    arguments, options = [], {}
    for parameter_name, parameter in OPERATORS[node.op].parameters.items():
        item = node.operands.get(parameter_name, node.options.get(parameter_name))
        if parameter.is_operand and item is not None:
            item = list(map(name, item)) if parameter.is_list else name(item)
        elif parameter.is_double and math.isinf(item):  # WebIDL refuses an infinity, but this rounds to one.
            item = Code(f"{'-' * (item < 0)}Number.MAX_VALUE")
        else:
            item = sizes(item)
        if parameter.positional:
            arguments.append(item)
        elif literal(item) != literal(parameter.default) and not (
            parameter_name in _DEFAULT_ITEMS and set(item) <= {_DEFAULT_ITEMS[parameter_name]}
        ):
            options[camel_case(parameter_name)] = item
    if label:
        options["label"] = label
    return [*arguments, *[options] * bool(options)]
