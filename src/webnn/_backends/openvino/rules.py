"""OpenVINO's lowering rules for the spec's operators, where the standard ones do not suit it."""

from __future__ import annotations

from ..._formats.onnx import recurrent
from ..._formats.onnx.rules import STANDARD, RuleTable

OPENVINO = RuleTable("openvino", STANDARD)
lowers = OPENVINO.lowers

lowers("gru", "lstm")(recurrent.without_branch)
