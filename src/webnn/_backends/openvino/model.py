"""From an ONNX model and its weights to a model of OpenVINO's, which reads the weights in place."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..._graph.data_types import Array
from .library import core, openvino


def read_model(source: onnx.ModelProto, weights: Mapping[str, Array]) -> Any:
    """OpenVINO takes external data only from files. So the weights go in as inputs, which then become constants."""
    ov, graph = openvino(), source.graph
    inputs = [info.name for info in graph.input]
    inline = [tensor for tensor in graph.initializer if tensor.name not in weights]
    graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer if x.name in weights
    )
    del graph.initializer[:]
    graph.initializer.extend(inline)
    del graph.value_info[:]
    read = core().read_model(source.SerializeToString())
    parameters = dict(zip((info.name for info in graph.input), read.get_parameters(), strict=True))
    for name, data in weights.items():
        parameter = parameters[name]
        tensor = ov.Tensor(_writable(data), parameter.get_output_shape(0), parameter.get_element_type())
        constant = ov.op.Constant(tensor, shared_memory=True)
        for reader in parameter.output(0).get_target_inputs():
            reader.replace_source_output(constant.output(0))
    model = ov.Model(read.get_results(), [parameters[name] for name in inputs])
    for operator in model.get_ops():
        # OpenVINO would multiply by the reciprocal, so that 41 / 41 is below 1.
        if operator.get_type_name() == "Divide" and operator.input_value(0).get_node().get_type_name() != "Constant":
            operator.get_rt_info()["nonconvertable_divide_0"] = ""
    return model


def tensor_around(array: Array) -> Any:
    """A tensor that shares the memory of a contiguous array. The caller must keep the array alive."""
    # OpenVINO knows only one of the two names that NumPy has for a 64-bit type.
    view = array.view(array.dtype.str) if array.itemsize == 8 else array
    return openvino().Tensor(view if view.flags.writeable else _writable(view), True)


def _writable(array: Array) -> Array:
    """OpenVINO shares only an array that is marked as writable, although it writes to no input or constant."""
    interface = array.__array_interface__
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (interface["data"][0], False)}))
