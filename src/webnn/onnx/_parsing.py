"""Parsing a model without copying its large weights, which protobuf would do twice: to parse, and to hand them out.

Neither protobuf nor onnx can parse a field in place. But merging the pieces of a message one after the other is the
same as parsing the whole, so we only find where the large fields lie, and protobuf parses and checks all the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, TensorProto

_LARGE_BYTES = 4096
_VARINT, _LENGTH_DELIMITED = 0, 2  # The wire types of all the fields of a model, a graph and a tensor with raw data.


def parse_model(data: memoryview) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model, and the `raw_data` that is left out of it, by the index of the main graph's initializer."""
    model, weights = ModelProto(), {}
    for graph in _merge_except(model, data, ModelProto.GRAPH_FIELD_NUMBER):
        for initializer in _merge_except(model.graph, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor, index = model.graph.initializer.add(), len(model.graph.initializer) - 1
            for raw_data in _merge_except(tensor, initializer, TensorProto.RAW_DATA_FIELD_NUMBER):
                tensor.ClearField("raw_data")  # If a field is repeated, the last one counts.
                weights[index] = raw_data
            if tensor.HasField("raw_data"):
                weights.pop(index, None)
    return model, weights


def _merge_except(message: Any, data: memoryview, number: int) -> Iterator[memoryview]:
    """Merge `data` into `message`, but yield the contents of the large fields that have this number instead."""
    merged = position = 0
    try:
        while position < len(data):
            start = position
            tag, position = _varint(data, position)
            if tag & 7 not in (_VARINT, _LENGTH_DELIMITED):
                break
            length, position = _varint(data, position)
            if tag & 7 == _LENGTH_DELIMITED:
                position += length
                if tag >> 3 == number and length >= _LARGE_BYTES and position <= len(data):
                    message.MergeFromString(data[merged:start])
                    merged = position
                    yield data[position - length : position]
    except IndexError:
        pass  # The data is damaged, which protobuf reports.
    message.MergeFromString(data[merged:])


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number that starts at this position, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        number |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return number, position
    raise IndexError("a varint has at most ten bytes")
