"""What a program that was written for onnxruntime gives to a session, and expects back."""

from ..._backends import ort  # noqa: F401  (It turns telemetry off, which must come before `import onnxruntime`.)
