"""Writing a graph as an ONNX model, for an engine or for a file."""

from . import elementwise, movement, networks, recurrent, reduction, resampling  # noqa: F401  (They fill STANDARD.)
