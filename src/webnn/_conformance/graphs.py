"""Building and running the graph of a conformance case."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import webnn

from .compare import compare
from .results import Mismatch
from .values import Json, array, number, snake_case


def build(context: webnn.MLContext, case: Json) -> webnn.MLGraph:
    builder = webnn.MLGraphBuilder(context)
    operands = dict(record(builder, case["graph"]))
    return builder.build({name: operands[name] for name in case["graph"]["expectedOutputs"]})


def check(context: webnn.MLContext, graph: webnn.MLGraph, case: Json) -> list[Mismatch]:
    """Run the graph through both `dispatch` and `compute`. An output that is wrong in both is listed once."""
    feeds = {name: array(case["graph"]["inputs"][name]) for name in graph.inputs}
    with contextlib.ExitStack() as stack:

        def tensor(descriptor: webnn.MLOperandDescriptor, **usage: bool) -> webnn.MLTensor:
            made = context.create_tensor(descriptor.shape, descriptor.data_type, **usage)
            stack.callback(made.destroy)
            return made

        inputs = {name: tensor(descriptor, writable=True) for name, descriptor in graph.inputs.items()}
        outputs = {name: tensor(descriptor, readable=True) for name, descriptor in graph.outputs.items()}
        for name, target in inputs.items():
            context.write_tensor(target, feeds[name])
        context.dispatch(graph, inputs, outputs)
        computed = context.compute(graph, feeds)
        found = [
            compare(context.read_tensor(outputs[name]), expected, case["tolerance"], output=name, call="dispatch")
            or compare(computed[name], expected, case["tolerance"], output=name, call="compute")
            for name, expected in case["graph"]["expectedOutputs"].items()
        ]
    return [mismatch for mismatch in found if mismatch]


def descriptors(graph: Json) -> dict[str, Json]:
    """The descriptor of each operand, the intermediate ones included, as far as the graph can be recorded."""
    found = {name: tensor["descriptor"] for name, tensor in (graph["expectedOutputs"] | graph["inputs"]).items()}
    # A graph that cannot be recorded fails when it is run, and the reason is reported there.
    with webnn.create_context(device="reference") as context, contextlib.suppress(Exception):
        for name, operand in record(webnn.MLGraphBuilder(context), graph):
            found.setdefault(name, {"dataType": operand.data_type, "shape": list(operand.shape)})
    return found


def record(builder: webnn.MLGraphBuilder, graph: Json) -> Iterator[tuple[str, webnn.MLOperand]]:
    operands = {
        name: builder.constant(array(tensor))
        if tensor.get("constant")
        else builder.input(name, tensor["descriptor"]["shape"], tensor["descriptor"]["dataType"])
        for name, tensor in graph["inputs"].items()
    }
    yield from operands.items()

    def resolve(item: Any) -> Any:
        if isinstance(item, list):
            return [resolve(x) for x in item]
        return operands[item] if isinstance(item, str) and item in operands else number(item)

    for call in graph["operators"]:
        args, options = [], {}
        for key, item in (pair for argument in call["arguments"] for pair in argument.items()):
            if key == "options":
                options = {snake_case(name): resolve(value) for name, value in item.items()}
            else:
                args.append(resolve(item))
        result = getattr(builder, snake_case(call["name"]))(*args, **options)
        names = call["outputs"]
        made = dict(zip(names, result, strict=True)) if isinstance(names, list) else {names: result}
        operands |= made
        yield from made.items()
