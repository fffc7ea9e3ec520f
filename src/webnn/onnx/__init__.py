"""Run ONNX models on WebNN: whole, with `InferenceSession`, or inside a graph of your own, with `load`.

Any other public name of `onnxruntime`, such as `SessionOptions`, is here too, for `import webnn.onnx as ort`.
"""

import importlib as _importlib
import typing as _typing

from . import backend
from ._load import load
from ._metadata import ModelMetadata, NodeArg
from ._partition import Partition
from ._session import InferenceSession

if _typing.TYPE_CHECKING:
    from ._drop_in.io_binding import IOBinding

__all__ = ["IOBinding", "InferenceSession", "ModelMetadata", "NodeArg", "Partition", "backend", "load"]

_engine = _importlib.import_module("onnxruntime")  # The imports above have loaded it, with its telemetry off.


def __getattr__(name: str) -> _typing.Any:
    if name == "IOBinding":
        return _importlib.import_module(f"{__name__}._drop_in.io_binding").IOBinding
    if (name == "__version__" or not name.startswith("_")) and hasattr(_engine, name):
        return getattr(_engine, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
