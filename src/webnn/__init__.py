"""The W3C Web Neural Network API for Python.

>>> import webnn
>>> with webnn.create_context() as context:
...     b = webnn.MLGraphBuilder(context)
...     graph = b.build({"y": b.relu(b.input("x", [3]))})
...     context.compute(graph, {"x": [-1, 0, 2]})["y"]
array([0., 0., 2.], dtype=float32)
"""

import importlib as _importlib
import typing as _typing

from ._version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from . import nn as nn
    from . import onnx as onnx
    from . import ops as ops
    from ._backends.devices import Device
    from ._builder import MLGraphBuilder
    from ._errors import Error, InvalidStateError, NotSupportedError, OperationError, UnknownError, ValidationError
    from ._export.javascript import export_js
    from ._export.onnx_model import export_onnx
    from ._graph.descriptor import MLOperandDescriptor
    from ._graph.sizes.public import MLDynamicDimension
    from ._operators.operand import MLOperand
    from ._quantization import quantize
    from ._runtime.context import MLContext
    from ._runtime.creation import create_context, create_context_async, default_context, use
    from ._runtime.device_choice import devices
    from ._runtime.eager import tensor
    from ._runtime.graph import MLGraph
    from ._runtime.loading import load
    from ._runtime.numerics import check_numerics
    from ._runtime.promise import Promise
    from ._runtime.results import Results
    from ._runtime.tensor import MLTensor
    from ._runtime.timeline import MLContextLostInfo
    from ._tracing.function import ConcreteFunction, Function, function, run_eagerly
    from ._tracing.scope import Scope, scope

__all__ = [
    "ConcreteFunction",
    "Device",
    "Error",
    "Function",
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
    "Scope",
    "UnknownError",
    "ValidationError",
    "check_numerics",
    "create_context",
    "create_context_async",
    "default_context",
    "devices",
    "export_js",
    "export_onnx",
    "function",
    "load",
    "quantize",
    "run_eagerly",
    "scope",
    "tensor",
    "use",
]

# A module is loaded when one of its names is first used, so a program pays only for the parts that it needs.
_MODULES = {
    "_backends.devices": ["Device"],
    "_builder": ["MLGraphBuilder"],
    "_errors": ["Error", "InvalidStateError", "NotSupportedError", "OperationError", "UnknownError", "ValidationError"],
    "_export.javascript": ["export_js"],
    "_export.onnx_model": ["export_onnx"],
    "_graph.descriptor": ["MLOperandDescriptor"],
    "_graph.sizes.public": ["MLDynamicDimension"],
    "_operators.operand": ["MLOperand"],
    "_quantization": ["quantize"],
    "_runtime.context": ["MLContext"],
    "_runtime.creation": ["create_context", "create_context_async", "default_context", "use"],
    "_runtime.device_choice": ["devices"],
    "_runtime.graph": ["MLGraph"],
    "_runtime.loading": ["load"],
    "_runtime.promise": ["Promise"],
    "_runtime.results": ["Results"],
    "_runtime.tensor": ["MLTensor"],
    "_runtime.timeline": ["MLContextLostInfo"],
    "_runtime.eager": ["tensor"],
    "_runtime.numerics": ["check_numerics"],
    "_tracing.function": ["ConcreteFunction", "Function", "function", "run_eagerly"],
    "_tracing.scope": ["Scope", "scope"],
}

if not _typing.TYPE_CHECKING:  # A type checker would otherwise accept any name.

    def __getattr__(name: str) -> object:
        if name in ("onnx", "nn", "ops"):  # Not in `__all__`, where the first would shadow the onnx package.
            return _importlib.import_module(f"{__name__}.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "nn", "onnx", "ops"})
