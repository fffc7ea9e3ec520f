"""The lowering rules of each kind of provider. The modules of rules add to these tables."""

from ..._formats.onnx.rules import STANDARD, RuleTable

CPU = RuleTable("cpu", STANDARD)
WEBGPU = RuleTable("webgpu", STANDARD)
