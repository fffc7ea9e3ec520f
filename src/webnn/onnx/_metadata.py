"""What a model says about itself, in the form that onnxruntime gives it."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

import onnx

from .._graph.sizes import Dimension, Size, dimensions
from ._imported import ImportedModel
from ._inputs import graph_inputs, overridable_initializers
from ._tensor import Tensor, element_name


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `type` is such as "tensor(float)"; in `shape`, a free dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The model's descriptive fields."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description:
    """All that a session tells about its model. It is copied out of the protobuf, so that the protobuf can be freed."""

    def __init__(self, imported: ImportedModel) -> None:
        model, inputs, sizes = imported.importer.model, imported.inputs, imported.sizes
        fed = {size for x in inputs.values() if x.ranked for size in x.shape}
        self.inputs = [_node_arg(info, inputs[info.name], sizes, fed) for info in graph_inputs(model)]
        self.outputs = [_node_arg(info, imported.outputs[info.name], sizes, fed) for info in model.proto.graph.output]
        self.initializers = list(map(_declared_arg, overridable_initializers(model)))
        self.metadata = _metadata_of(model.proto)


def _declared_arg(info: onnx.ValueInfoProto) -> NodeArg:
    dims = info.type.tensor_type.shape.dim
    shape = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims]
    return NodeArg(info.name, _type_text(info.type), shape)


def _metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version if model.HasField("model_version") else 2**63 - 1,  # The engine's "no version".
        {entry.key: entry.value for entry in model.metadata_props},
    )


def _node_arg(info: onnx.ValueInfoProto, tensor: Tensor, named: Mapping[str, Size], fed: Set[Size]) -> NodeArg:
    """The declared type and shape, refined by what the import inferred.

    `named` has the sizes of the inputs' named dimensions, and `fed` every size of the inputs. A declared number is
    shown only for a size that the import cannot determine, since exporters often declare the sizes of their example.
    """

    def shown(size: Size | None, dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if isinstance(size, int):
            return size
        if dim.dim_value > 0 and (size is None or not dimensions(size) <= fed):
            return dim.dim_value
        return dim.dim_param or (size.name if isinstance(size, Dimension) and size.name in named else None)

    dims = list(info.type.tensor_type.shape.dim)
    sizes = tensor.shape if tensor.ranked else [named.get(dim.dim_param) for dim in dims]
    if len(dims) != len(sizes):
        dims = [onnx.TensorShapeProto.Dimension()] * len(sizes)
    return NodeArg(info.name, _type_text(tensor.type_proto()), list(map(shown, sizes, dims)))


def _type_text(type: onnx.TypeProto) -> str:
    match type.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(type.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(type.map_type.key_type)},{_type_text(type.map_type.value_type)})"
    return f"tensor({element_name(type.tensor_type.elem_type)})"
