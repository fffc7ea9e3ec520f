"""Putting a model into the caller's builder."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import onnx

from .._builder import MLGraphBuilder, constant_data, context_of_builder, declared_dimensions, inline
from .._errors import NotSupportedError, ValidationError, brief, listed, suggestion
from .._graph.conditions import equal
from .._graph.data_types import FOUR_BIT, numpy_type, pack
from .._graph.nodes import Graph, Value, live_graph, without_unused_inputs
from .._graph.sizes import Dimension, Size
from .._operators.operand import MLOperand, builder_of, value_of
from .._operators.quantization import copied
from .._runtime.context import backend_of
from ._foreign import Scope
from ._imported import ImportedModel
from ._importer import Importer, refuse_fallback
from ._inputs import declare_input, free_dimensions, graph_inputs
from ._model import Model, ModelSource, open_model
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
    b.dimensions.update(declared_dimensions(builder, "load"))
    sizes: dict[str, Size] = {
        name: b.dimensions.get(name) or Dimension(name, 0) for name in free_dimensions(infos.values())
    }
    tensors: dict[str, Tensor] = {}
    with _as_operands(source):
        bound: dict[str, Size] = {}
        for name, operand in given.items():
            if name not in infos:
                asked = f"load: the model has no input {brief(name)}{suggestion(name, infos)}"
                raise ValidationError(f"{asked}; its inputs are: {listed(infos)}")
            tensors[name] = _given(b, builder, infos[name], operand, bound)
        tensors |= {name: declare_input(b, info, sizes | bound) for name, info in infos.items() if name not in given}
        values = {name: value_of(given[name]) if name in given else x.value for name, x in tensors.items()}
        importer = Importer(source, b, backend_of(context_of_builder(builder)))
        graph = as_graph(importer, importer.scope(source.proto.graph, tensors), tensors, values)
    return inline(builder, "load", graph, given)


def graph_of(imported: ImportedModel, *, keep_unused: bool = False) -> Graph:
    """A whole model as one graph, without its unused inputs unless they are to be kept.

    It refuses the models that `load` refuses, except that an output may be an empty constant.
    """
    with _as_operands(imported.importer.model):
        values = {name: tensor.value for name, tensor in imported.inputs.items()}
        graph = as_graph(imported.importer, imported.scope, imported.inputs, values, allow_empty=True)
    return graph if keep_unused else without_unused_inputs(graph)


@contextlib.contextmanager
def _as_operands(source: Model) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        raise NotSupportedError(f"load: an input or output of {source.name} cannot be an operand: {reason}") from None


def as_graph(
    importer: Importer,
    scope: Scope,
    tensors: Mapping[str, Tensor],
    inputs: Mapping[str, Value],
    *,
    allow_empty: bool = False,
) -> Graph:
    refuse_fallback(importer, scope, "a graph cannot fall back to ONNX Runtime")
    b, declared = importer.b, importer.model.proto.graph.output
    b.begin("")
    b.entries += scope.entries
    leaves = {tensor.key for tensor in tensors.values()} | {None}

    def result(x: Tensor) -> Value:
        if allow_empty and x.data is not None and not x.data.size:
            return b.value(b.constant(pack(x.data.astype(numpy_type(x.data_type)), x.data_type), x.shape, x.data_type))
        return b.value(copied(b, x) if x.key in leaves else x)  # A graph cannot return an input or a constant as it is.

    results = list(map(result, scope.results))
    nodes = [*dict.fromkeys(node for _, node in b.free.values()), *b.entries]
    outputs = {info.name: value for info, value in zip(declared, results, strict=True)}
    return live_graph(inputs, b.constants, nodes, outputs)


def _given(
    b: ImportBuilder, builder: MLGraphBuilder, info: onnx.ValueInfoProto, operand: object, bound: dict[str, Size]
) -> Tensor:
    """Check the caller's operand against a model's input, and add to `bound` the sizes that it gives to dimensions."""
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
            condition = equal(size, wanted if isinstance(wanted, int) else bound.setdefault(wanted, size))
            if condition is False:
                raise ValidationError(complaint)
            b.assume(condition, complaint)
    data = constant_data(builder, operand)
    if data is not None and value.data_type not in FOUR_BIT:
        return b.known(data, declared.elem_type)  # A converter may need its values, as for a shape or axes.
    shape = [wanted if isinstance(wanted, int) else size for size, wanted in zip(value.shape, shown, strict=False)]
    fitted = b.shaped(b.checked(value), shape or value.shape)
    return b.adopt(fitted, boolean=declared.elem_type == BOOL)
