"""The ONNX Runtime back end."""

import os

# The engine reads this when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from .backend import accelerators, open_backend
from .installation import REMEDIES, diagnosis

__all__ = ["REMEDIES", "accelerators", "diagnosis", "open_backend"]
