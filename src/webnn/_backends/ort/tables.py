"""The lowering rules of each kind of provider. The modules of rules add to these tables."""

import functools

from ..._formats.onnx import recurrent
from ..._formats.onnx.rules import STANDARD, RuleTable, is_float

CPU = RuleTable("cpu", STANDARD)
WEBGPU = RuleTable("webgpu", STANDARD)
OPENVINO = RuleTable("openvino", STANDARD)

# Adds the CPU's rule for a composite in float32. Any other type is decomposed, not promoted.
kernel = functools.partial(CPU.lowers, promotions={}, when=is_float)

# In a branch, WebGPU can fail to find the weights and OpenVINO cannot compile the loop.
for _table in (WEBGPU, OPENVINO):
    _table.lowers("gru", "lstm")(recurrent.without_branch)


def table_for(device: str) -> RuleTable:
    name = device.removeprefix("ort-")
    return next((table for table in (CPU, WEBGPU, OPENVINO) if name.startswith(table.name)), STANDARD)
