"""What a model says about itself, in the form that onnxruntime gives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from .._graph.sizes import MLDynamicDimension, Size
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


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version if model.HasField("model_version") else 2**63 - 1,  # The engine's "no version".
        {entry.key: entry.value for entry in model.metadata_props},
    )


def node_arg(info: onnx.ValueInfoProto, tensor: Tensor, named: Mapping[str, Size]) -> NodeArg:
    """The declared shape, with what the import found. `named` has the sizes of the inputs' named dimensions."""

    def shown(size: Size | None, otherwise: str | None) -> int | str | None:
        if isinstance(size, int):
            return size
        return otherwise or (size.name if isinstance(size, MLDynamicDimension) and size.name in named else None)

    dims = info.type.tensor_type.shape.dim
    if tensor.ranked:
        names = [dim.dim_param for dim in dims] if len(dims) == tensor.rank else [""] * tensor.rank
        shape = list(map(shown, tensor.shape, names))
    else:
        shape = [shown(dim.dim_value if dim.dim_value > 0 else named.get(dim.dim_param), dim.dim_param) for dim in dims]
    return NodeArg(info.name, _type_text(tensor.type_proto()), shape)


def _type_text(type: onnx.TypeProto) -> str:
    match type.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(type.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(type.map_type.key_type)},{_type_text(type.map_type.value_type)})"
    return f"tensor({element_name(type.tensor_type.elem_type)})"
