"""`webnn.quantize`: its arguments, and the kinds of model that it takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np

from .._contexts import default_context
from .._errors import ValidationError, brief
from .._graph.nodes import Graph, without_unused_inputs
from .._runtime.context import MLContext
from .._runtime.graph import MLGraph, compile_graph, context_of_graph, executable_of
from .._tracing.function import ConcreteFunction, Function
from ..nn import Module
from .batches import read_batches
from .calibration import calibrated_graph
from .labels import parse_labels
from .report import CalibrationReport
from .weights import quantized_graph, quantized_module

if TYPE_CHECKING:
    from ..onnx import InferenceSession
    from ..onnx._model import ModelSource

Batches: TypeAlias = Iterable[object] | Mapping[str, object]
Reporter: TypeAlias = Callable[[CalibrationReport], object]
M = TypeVar("M", bound=Module)


@overload
def quantize(graph_or_module: M, bits: int | None = None, block_size: int | None = None) -> M: ...


@overload
def quantize(
    graph_or_module: ConcreteFunction, bits: int | None = None, block_size: int | None = None
) -> ConcreteFunction: ...


@overload
def quantize(
    graph_or_module: Module | Function | ConcreteFunction,
    bits: int | None = None,
    *,
    calibration: Batches,
    exclude: Iterable[str] = (),
    report: Reporter | None = None,
) -> ConcreteFunction: ...


@overload
def quantize(
    graph_or_module: MLGraph | InferenceSession | ModelSource,
    bits: int | None = None,
    block_size: int | None = None,
    *,
    calibration: Batches | None = None,
    exclude: Iterable[str] = (),
    report: Reporter | None = None,
) -> MLGraph: ...


def quantize(
    graph_or_module: object,
    bits: int | None = None,
    block_size: int | None = None,
    *,
    calibration: Batches | None = None,
    exclude: Iterable[str] = (),
    report: Reporter | None = None,
) -> Any:
    """A copy of a model with weights of 4 or 8 bits, and with `calibration` with activations of 8 bits too.

    Args:
        graph_or_module: An `MLGraph`, a `ConcreteFunction` or an `nn.Module`, for one of the same kind. An ONNX model
            or session gives an `MLGraph`. With `calibration`, a module or a `Function` gives a `ConcreteFunction`.
        bits: 4 or 8. By default 4, and with `calibration` it is always 8.
        block_size: Without `calibration`, each run of this many inputs has a scale and a zero point; by default 32. A
            weight stays as it is if this does not divide its number of inputs, or it has under 4,096 elements.
        calibration: Typical inputs: an iterable of batches, which is read once, or all the samples in one array for
            each input. A batch is a dict by name, a tuple in the order of the inputs, or the only input's array.
        exclude: The labels of the nodes that calibration is to leave in floats. A `*` stands for any text.
        report: A function, such as `print`, to call with the `CalibrationReport`.
    """
    model, labels = graph_or_module, parse_labels(exclude)
    if calibration is None:
        if report is not None or labels:
            raise ValidationError(f"quantize: {'exclude' if report is None else 'report'} needs calibration")
        sizes = 4 if bits is None else bits, 32 if block_size is None else block_size
        if isinstance(model, Module):
            return quantized_module(model, *sizes)
        return _transformed(model, lambda graph, _: quantized_graph(graph, *sizes))

    _check_calibration(bits, block_size, report)
    if isinstance(model, Module | Function):
        from .functions import traced_for

        with traced_for(model, calibration) as (function, batches):
            return quantize(function, calibration=batches, exclude=labels, report=report)
    return _transformed(
        model, lambda graph, context: calibrated_graph(graph, read_batches(graph, calibration), labels, report, context)
    )


def _check_calibration(bits: object, block_size: object, report: object) -> None:
    if bits is not None and not (isinstance(bits, int | np.integer) and bits == 8):
        raise ValidationError(f"quantize: bits is {brief(bits)}, but calibration gives 8 bits")
    if block_size is not None:
        raise ValidationError("quantize: calibration gives a scale for each channel, so it takes no block_size")
    if report is not None and not callable(report):
        raise ValidationError(f"quantize: report must be a function, such as print, not {brief(report)}")


def _transformed(model: object, transform: Callable[[Graph, MLContext], Graph]) -> MLGraph | ConcreteFunction:
    """The other front ends are imported only for a model of theirs, since they take long to load."""
    if isinstance(model, ConcreteFunction):
        from .functions import transformed_function

        return transformed_function(model, transform)
    if isinstance(model, MLGraph):
        context, graph = context_of_graph(model), executable_of("quantize", model).graph
    else:
        graph, context = _imported(model)
    return compile_graph("quantize", context, without_unused_inputs(transform(graph, context)))


def _imported(model: Any) -> tuple[Graph, MLContext]:
    import onnx

    from .._torch.conversion import graph_from_pt2, is_pt2
    from ..onnx._imported import ImportedModel
    from ..onnx._load import graph_of
    from ..onnx._session import InferenceSession, imported_again

    if isinstance(model, InferenceSession):
        return graph_of(imported_again("quantize", model), keep_unused=True), model.context
    if is_pt2(model):
        return graph_from_pt2(model), default_context()
    if isinstance(model, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        return graph_of(ImportedModel(model, None, None), keep_unused=True), default_context()
    kinds = "an ONNX model or session, a ConcreteFunction, an MLGraph or an nn.Module"
    hint = "; call its concrete() first" if isinstance(model, Function) else ""
    if type(model).__module__.startswith("torch.") or hasattr(model, "named_buffers"):
        hint = "; convert it with webnn.from_torch first"
    raise ValidationError(f"quantize: it takes {kinds}, not {brief(model)}{hint}")
