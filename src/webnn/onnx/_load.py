"""Putting a model into the caller's builder."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from .._builder import MLGraphBuilder
from .._errors import NotSupportedError, ValidationError, brief, listed, suggestion
from .._graph.conditions import equal
from .._graph.data_types import FOUR_BIT
from .._graph.nodes import Node
from .._graph.sizes import Dimension, Size, dimensions
from .._operators.operand import MLOperand, builder_of, value_of
from ._importer import Importer, refuse_fallback
from ._inputs import declare_input, free_dimensions, graph_inputs
from ._model import ModelSource, open_model
from ._partition import Stage, graph_of
from ._tensor import BOOL, ImportBuilder, Tensor, Unsupported, data_type_of


def load(
    model: ModelSource, builder: MLGraphBuilder, inputs: Mapping[str, MLOperand] | None = None
) -> dict[str, MLOperand]:
    """Add an ONNX model to a builder, and return its outputs as operands, by name.

    `inputs` gives operands for the model's inputs; any other becomes an input of the builder, under its own name. bool
    is uint8. Every node must map to WebNN. If one does not, `NotSupportedError` says why and the builder is unchanged.
    """
    if not isinstance(builder, MLGraphBuilder):
        raise ValidationError(f"load: builder must be an MLGraphBuilder, not {brief(builder)}")
    if not isinstance(given := {} if inputs is None else inputs, Mapping):
        raise ValidationError(f"load: inputs must map names to operands, not be {brief(inputs)}")
    source, b = open_model(model), ImportBuilder()
    infos = {info.name: info for info in graph_inputs(source)}
    with builder._lock:
        builder._check_open("load")
        b.dimensions.update(builder._dimensions)
        sizes: dict[str, Size] = {
            name: builder._dimensions.get(name) or Dimension(name, 0) for name in free_dimensions(infos.values())
        }
        tensors: dict[str, Tensor] = {}
        try:
            told: dict[str, Size] = {}
            for name, operand in given.items():
                if name not in infos:
                    asked = f"load: the model has no input {name!r}{suggestion(name, infos)}"
                    raise ValidationError(f"{asked}; its inputs are: {listed(infos)}")
                tensors[name] = _given(b, builder, infos[name], operand, told)
            fresh = {name: declare_input(b, info, sizes | told) for name, info in infos.items() if name not in given}
            for name in fresh.keys() & builder._inputs.keys():
                raise ValidationError(f"load: the builder already has an input {name!r}; pass its operand in inputs")
            declared = {name: tensor.value for name, tensor in fresh.items()}
            importer = Importer(source, b, builder._context._backend)
            scope = importer.scope(source.proto.graph, tensors | fresh)
            refuse_fallback(importer, scope, "a graph cannot fall back to ONNX Runtime")
            b.begin("")
            b.entries += scope.entries
            # A graph cannot return an input or a constant as it is.
            leaves = {tensor.key for tensor in (tensors | fresh).values()} | {None}
            results = [b.value(b.copy(x) if x.key in leaves else x) for x in scope.results]
        except Unsupported as reason:
            raise NotSupportedError(
                f"load: an input or output of {source.name} cannot be an operand: {reason}"
            ) from None
        own = [entry for entry in b.entries if isinstance(entry, Node)]
        graph, _ = graph_of(Stage(own + [b.free[value][1] for value in results if value in b.free], results), b)
        builder._inputs.update(declared)
        builder._dimensions.update(
            {d.name: d for value in declared.values() for x in value.shape for d in dimensions(x)}
        )
        builder._constants.update(graph.constants)
        builder._nodes.extend(graph.nodes)
    return {
        info.name: MLOperand(builder, value) for info, value in zip(source.proto.graph.output, results, strict=True)
    }


def _given(
    b: ImportBuilder, builder: MLGraphBuilder, info: onnx.ValueInfoProto, operand: object, told: dict[str, Size]
) -> Tensor:
    """Check the caller's operand against a model's input, and note in `told` the sizes that it gives to names."""
    what, declared = f"load: inputs[{info.name!r}]", info.type.tensor_type
    if not isinstance(operand, MLOperand):
        raise ValidationError(f"{what} must be an MLOperand, not {brief(operand)}")
    if builder_of(operand) is not builder:
        raise ValidationError(f"{what} belongs to another builder")
    if operand.data_type != (expected := data_type_of(declared.elem_type)):
        raise ValidationError(f"{what} is {operand.data_type}, but the model's is {expected}")
    value, dims = value_of(operand), declared.shape.dim
    shown = [dim.dim_param or (dim.dim_value if dim.dim_value > 0 else "?") for dim in dims]
    complaint = f"{what} has shape {list(value.shape)}, but the model's has {shown}"
    if declared.HasField("shape") and len(dims) != len(value.shape):
        raise ValidationError(complaint)
    b.begin(info.name)
    for size, wanted in zip(value.shape, shown, strict=False):
        if wanted != "?":
            condition = equal(size, wanted if isinstance(wanted, int) else told.setdefault(wanted, size))
            if condition is False:
                raise ValidationError(complaint)
            b.assume(condition, complaint)
    data = builder._constants.get(value)
    if data is not None and value.data_type not in FOUR_BIT and value not in builder._tensors:
        return b.known(data, declared.elem_type)  # So that it can steer a node.
    shape = [wanted if isinstance(wanted, int) else size for size, wanted in zip(value.shape, shown, strict=False)]
    fitted = b.shaped(b.checked(value), shape or value.shape)
    return b.adopt(fitted, boolean=declared.elem_type == BOOL)
