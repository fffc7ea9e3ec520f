"""The ONNX Runtime back end."""

import os

# The engine reads this when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# These fill the table of lowering rules.
from . import accuracy, attention, fused, webgpu  # noqa: F401
from .backend import accelerators, open_backend
from .installation import REMEDIES, diagnosis

__all__ = ["REMEDIES", "accelerators", "diagnosis", "open_backend"]
