"""The builder calls of the web-platform-tests, and what each returns or throws."""

import collections

import numpy as np
import pytest
import wpt

import webnn


def call(b, method, args):
    if method == "input":
        return b.input(args[0], args[1]["shape"], args[1]["data_type"])
    if method == "constant":
        return b.constant(args[1], **args[0]) if isinstance(args[0], dict) else b.constant(args[1], args[0])
    options = args.pop() if isinstance(args[-1], dict) else {}
    return getattr(b, wpt.snake_case(method))(*args, **options)


@pytest.mark.parametrize("case", wpt.cases("wpt/validation"))
def test_case(context, case):
    builders = collections.defaultdict(lambda: webnn.MLGraphBuilder(context))
    operands = {}

    def resolve(item):
        match item:
            case {"$operand": key}:
                return operands[key]
            case {"$buffer": {"type": kind, "length": length}}:
                return bytes(length) if kind == "bytes" else memoryview(np.zeros(length, kind))
            case dict():
                return {wpt.snake_case(key): resolve(value) for key, value in item.items()}
            case list():
                return [resolve(x) for x in item]
        return wpt.number(item)

    for step in case["calls"]:
        b, args = builders[step["builder"]], resolve(step["args"])
        if "throws" in step:
            with pytest.raises(webnn.ValidationError) as caught:
                call(b, step["method"], args)
            if step.get("label_in_message"):
                assert f"[{step['args'][-1]['label']}]" in str(caught.value)
            continue
        result = call(b, step["method"], args)
        for operand, expected in zip(result if isinstance(result, list) else [result], step["returns"], strict=True):
            assert (operand.data_type, list(operand.shape)) == (expected["dataType"], expected["shape"])
            operands[expected["id"]] = operand
