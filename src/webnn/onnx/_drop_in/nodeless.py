"""Models without nodes, through which the engine tells or makes what its Python interface has no function for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import helper

from ..._backends.ort.engine import open_session
from ..._backends.settings import Settings


def nodeless_model(inputs: Sequence[onnx.ValueInfoProto], initializers: Iterable[onnx.TensorProto]) -> bytes:
    """Its outputs are its initializers, or without any its inputs."""
    tensors = list(initializers)
    outputs = [helper.make_tensor_value_info(x.name, x.data_type, None) for x in tensors] or inputs
    graph = helper.make_graph([], "nodeless", inputs, outputs, tensors)
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)]).SerializeToString()


def nodeless_session(inputs: Sequence[onnx.ValueInfoProto], initializers: Iterable[onnx.TensorProto]) -> Any:
    return open_session(nodeless_model(inputs, initializers), {}, Settings(1, spin=False, deterministic=False))
