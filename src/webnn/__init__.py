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
    from ._backends.devices import Device as Device
    from ._builder import MLGraphBuilder as MLGraphBuilder
    from ._contexts import create_context as create_context
    from ._contexts import create_context_async as create_context_async
    from ._contexts import default_context as default_context
    from ._contexts import use as use
    from ._creation import load as load
    from ._creation import tensor as tensor
    from ._eager.numerics import check_numerics as check_numerics
    from ._errors import Error as Error
    from ._errors import InvalidStateError as InvalidStateError
    from ._errors import NotSupportedError as NotSupportedError
    from ._errors import OperationError as OperationError
    from ._errors import UnknownError as UnknownError
    from ._errors import ValidationError as ValidationError
    from ._export.javascript import export_js as export_js
    from ._export.onnx_model import export_onnx as export_onnx
    from ._graph.descriptor import MLOperandDescriptor as MLOperandDescriptor
    from ._graph.sizes.public import MLDynamicDimension as MLDynamicDimension
    from ._operators.operand import MLOperand as MLOperand
    from ._quantization.api import quantize as quantize
    from ._quantization.report import CalibrationReport as CalibrationReport
    from ._runtime.context import MLContext as MLContext
    from ._runtime.device_choice import devices as devices
    from ._runtime.graph import MLGraph as MLGraph
    from ._runtime.promise import Promise as Promise
    from ._runtime.results import Results as Results
    from ._runtime.tensor import MLTensor as MLTensor
    from ._runtime.timeline import MLContextLostInfo as MLContextLostInfo
    from ._torch.conversion import from_torch as from_torch
    from ._tracing.function import ConcreteFunction as ConcreteFunction
    from ._tracing.function import Function as Function
    from ._tracing.function import function as function
    from ._tracing.function import run_eagerly as run_eagerly
    from ._tracing.scope import Scope as Scope
    from ._tracing.scope import scope as scope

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
    "_quantization.api": ["quantize"],
    "_quantization.report": ["CalibrationReport"],
    "_runtime.context": ["MLContext"],
    "_contexts": ["create_context", "create_context_async", "default_context", "use"],
    "_runtime.device_choice": ["devices"],
    "_runtime.graph": ["MLGraph"],
    "_runtime.promise": ["Promise"],
    "_runtime.results": ["Results"],
    "_runtime.tensor": ["MLTensor"],
    "_runtime.timeline": ["MLContextLostInfo"],
    "_creation": ["load", "tensor"],
    "_eager.numerics": ["check_numerics"],
    "_torch.conversion": ["from_torch"],
    "_tracing.function": ["ConcreteFunction", "Function", "function", "run_eagerly"],
    "_tracing.scope": ["Scope", "scope"],
}

if not _typing.TYPE_CHECKING:  # Type checkers read the imports above. With `__getattr__`, they would accept any name.
    __all__ = sorted(name for names in _MODULES.values() for name in names)
    _SUBMODULES = ("nn", "onnx", "ops")  # They are not in `__all__`, where "onnx" would shadow the onnx package.

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBMODULES})
