"""Replaying the builder calls of a validation case."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

import webnn

from .results import CaseFailure
from .values import Json, number, snake_case


def replay(context: webnn.MLContext, case: Json) -> None:
    """Make the calls in order. Raise `CaseFailure` if a call returns or throws something unexpected."""
    builders: dict[int, webnn.MLGraphBuilder] = collections.defaultdict(lambda: webnn.MLGraphBuilder(context))
    operands: dict[int, webnn.MLOperand] = {}
    for position, step in enumerate(case["calls"], 1):
        where = f"call {position}, {step['method']}(),"
        args = _resolve(step["args"], operands)
        try:
            result = _call(builders[step["builder"]], step["method"], args)
        except webnn.ValidationError as error:
            if "throws" not in step:
                raise CaseFailure(f"{where} should return but threw: {error}") from error
            if step.get("label_in_message") and (label := f"[{step['args'][-1]['label']}]") not in str(error):
                raise CaseFailure(f"{where} threw without {label} in the message: {error}") from error
            continue
        if "throws" in step:
            raise CaseFailure(f"{where} should throw {step['throws']} but returned")
        returned = result if isinstance(result, list) else [result]
        actual = [(operand.data_type, list(operand.shape)) for operand in returned]
        if actual != (expected := [(item["dataType"], item["shape"]) for item in step["returns"]]):
            raise CaseFailure(f"{where} returned {actual}, not {expected}")
        operands.update(zip((item["id"] for item in step["returns"]), returned, strict=True))


def _resolve(item: Any, operands: dict[int, webnn.MLOperand]) -> Any:
    match item:
        case {"$operand": key}:
            return operands[key]
        case {"$buffer": {"type": kind, "length": length}}:
            return bytes(length) if kind == "bytes" else np.zeros(length, kind).data
        case dict():
            return {snake_case(key): _resolve(value, operands) for key, value in item.items()}
        case list():
            return [_resolve(x, operands) for x in item]
    return number(item)


def _call(builder: webnn.MLGraphBuilder, method: str, args: list[Any]) -> Any:
    if method == "input":
        return builder.input(args[0], args[1]["shape"], args[1]["data_type"])
    if method == "constant":
        return builder.constant(args[1], **args[0]) if isinstance(args[0], dict) else builder.constant(args[1], args[0])
    options = args.pop() if isinstance(args[-1], dict) else {}
    return getattr(builder, snake_case(method))(*args, **options)
