"""The ONNX writer, with the changes that OpenVINO needs in what every rule writes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..._formats.onnx.emitter import Emitter
from ..._graph.descriptor import is_static
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension, Size, bounds
from .lowering import KERNELS
from .rules import OPENVINO


class ModelWriter(Emitter):
    """Writes a partition of a prepared graph. Its last inputs are the `host_sizes`."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, OPENVINO, KERNELS)
        self.host_sizes: list[Size] = []
        self._variable = {info.name for info in self.model.graph.input}  # What depends on the data of an input.
        self.finish(self.lower(graph))

    def computed_size(self, size: Size) -> str:
        if isinstance(size, Dimension):
            return super().computed_size(size)
        self.host_sizes.append(size)
        self.model.graph.input.append(
            helper.make_tensor_value_info(name := self.fresh(), TensorProto.UINT8, [None, None, 0])
        )
        positive = self("Shape", name, start=0, end=1)
        return positive if bounds(size)[0] >= 0 else self("Sub", positive, self("Shape", name, start=1, end=2))

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        # Without AVX-512, these two kernels overwrite their operand, which the rest of a fused loop may still read.
        if op_type == "IsNaN":
            return [self("Not", self("Equal", inputs[0], inputs[0]))]
        if op_type == "IsInf":
            return [self("Equal", self("Abs", inputs[0]), self.number(math.inf))]
        if op_type == "Abs":  # OpenVINO would move it into a concat of vectors before it, whatever else reads that.
            return [self("Max", inputs[0], self("Neg", inputs[0]))]
        # OpenVINO fuses a division of a constant into the node before it as a division by that constant.
        if op_type == "Div" and inputs[0] not in self._variable and inputs[1] in self._variable:
            inputs = self("Where", self("IsNaN", inputs[1]), inputs[1], inputs[0]), inputs[1]
        outputs = super().several(count, op_type, *inputs, **attributes)
        if op_type != "Shape" and not self._variable.isdisjoint(inputs):
            self._variable.update(outputs)
        return outputs

    def boolean(self, value: Value) -> str:
        """OpenVINO holds a bool as a uint8, and loses track of the types when it drops a cast between the two."""
        return self._booleans.get(value) or self("Less", self.literal(0, "uint8"), self[value])

    def cast(self, name: str, data_type: str) -> str:
        if data_type == "uint8" and name in self._booleans.values():
            return self("Where", name, self.literal(1, "uint8"), self.literal(0, "uint8"))
        return super().cast(name, data_type)

    def filled(self, shape: Sequence[Size], number: float) -> str:
        """OpenVINO moves an Expand past its readers, where it fails on an empty tensor."""
        fixed: Any = tuple(shape)
        if is_static(fixed):
            return self.initializer(np.full(fixed, number, np.float32), "float32")
        return super().filled(shape, number)
