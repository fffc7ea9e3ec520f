"""Run ONNX models on WebNN: whole, with `InferenceSession`, or inside a graph of your own, with `load`."""

from . import backend
from ._load import load
from ._metadata import ModelMetadata, NodeArg
from ._partition import Partition
from ._session import InferenceSession

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg", "Partition", "backend", "load"]
