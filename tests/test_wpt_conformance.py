"""The graphs of the web-platform-tests and the edge cases, on every device."""

import pytest
import wpt

import webnn


def build(b, graph):
    operands = {}
    for name, tensor in graph["inputs"].items():
        shape, data_type = tensor["descriptor"]["shape"], tensor["descriptor"]["dataType"]
        operands[name] = b.constant(wpt.array(tensor)) if tensor.get("constant") else b.input(name, shape, data_type)

    def resolve(item):
        if isinstance(item, list):
            return [resolve(x) for x in item]
        return operands[item] if isinstance(item, str) and item in operands else wpt.number(item)

    for call in graph["operators"]:
        args, options = [], {}
        for ((key, item),) in (argument.items() for argument in call["arguments"]):
            if key == "options":
                options = {wpt.snake_case(name): resolve(value) for name, value in item.items()}
            else:
                args.append(resolve(item))
        result = getattr(b, wpt.snake_case(call["name"]))(*args, **options)
        names = call["outputs"]
        operands.update(zip(names, result, strict=True) if isinstance(names, list) else [(names, result)])
    return b.build({name: operands[name] for name in graph["expectedOutputs"]})


@pytest.mark.parametrize("case", wpt.cases("wpt/conformance") + wpt.cases("edge"))
def test_case(context, case):
    graph = build(webnn.MLGraphBuilder(context), case["graph"])
    feeds = {name: wpt.array(case["graph"]["inputs"][name]) for name in graph.inputs}
    inputs = {name: context.create_tensor(d.shape, d.data_type, writable=True) for name, d in graph.inputs.items()}
    outputs = {name: context.create_tensor(d.shape, d.data_type, readable=True) for name, d in graph.outputs.items()}
    for name, tensor in inputs.items():
        context.write_tensor(tensor, feeds[name])
    context.dispatch(graph, inputs, outputs)
    computed = context.compute(graph, feeds)
    for name, expected in case["graph"]["expectedOutputs"].items():
        wpt.assert_within(context.read_tensor(outputs[name]), expected, case["tolerance"])
        wpt.assert_within(computed[name], expected, case["tolerance"])
