"""The W3C Web Neural Network API for Python.

>>> import webnn
>>> with webnn.create_context() as context:
...     b = webnn.MLGraphBuilder(context)
...     graph = b.build({"y": b.relu(b.input("x", [3]))})
...     context.compute(graph, {"x": [-1, 0, 2]})["y"]
array([0., 0., 2.], dtype=float32)
"""

from ._builder import MLGraphBuilder
from ._errors import Error, InvalidStateError, NotSupportedError, OperationError, UnknownError, ValidationError
from ._graph.descriptor import MLOperandDescriptor
from ._graph.sizes import MLDynamicDimension
from ._operators.operand import MLOperand
from ._runtime.context import MLContext
from ._runtime.creation import create_context, create_context_async, default_context, use
from ._runtime.devices import Device, devices
from ._runtime.graph import MLGraph
from ._runtime.promise import Promise
from ._runtime.results import Results
from ._runtime.tensor import MLTensor
from ._runtime.timeline import MLContextLostInfo

__version__ = "0.1.0"

__all__ = [
    "Device",
    "Error",
    "InvalidStateError",
    "MLContext",
    "MLContextLostInfo",
    "MLDynamicDimension",
    "MLGraph",
    "MLGraphBuilder",
    "MLOperand",
    "MLOperandDescriptor",
    "MLTensor",
    "NotSupportedError",
    "OperationError",
    "Promise",
    "Results",
    "UnknownError",
    "ValidationError",
    "create_context",
    "create_context_async",
    "default_context",
    "devices",
    "use",
]
