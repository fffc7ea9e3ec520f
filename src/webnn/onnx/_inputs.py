"""A model's inputs, and the dimensions that they declare."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx

from .._errors import ValidationError, brief, check_dimension_names
from .._graph.descriptor import parse_sequence
from .._graph.sizes import MAX_DIMENSION, Dimension, Size, whole_number
from ._model import Model
from ._protos import constant_names, fixed_size
from ._tensor import ImportBuilder, Tensor

_NAMELESS = ("", "?")


def graph_inputs(model: Model) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed. Older models list their weights as inputs too."""
    constants = constant_names(model.proto.graph)
    return [info for info in model.proto.graph.input if info.name not in constants]


def overridable_initializers(model: Model) -> list[onnx.ValueInfoProto]:
    """The inputs that have a weight as their default. Before IR version 4, every weight had to be listed as one."""
    constants = constant_names(model.proto.graph) if model.proto.ir_version >= 4 else ()
    return [info for info in model.proto.graph.input if info.name in constants]


def axis_name(info: onnx.ValueInfoProto, axis: int) -> str | None:
    """The name of an input's dimension, or None if its size is fixed. One with no name goes by its input."""
    dim = info.type.tensor_type.shape.dim[axis]
    if fixed_size(dim) is not None:
        return None
    return f"{info.name}[{axis}]" if dim.dim_param in _NAMELESS else dim.dim_param


def free_dimensions(inputs: Iterable[onnx.ValueInfoProto]) -> list[str]:
    names = (dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim)
    return list(dict.fromkeys(name for name in names if name not in _NAMELESS))


def dimension_names(model: Model) -> list[str]:
    """The dimensions that can be given a size. An axis with no name goes by the name of its input."""
    infos = graph_inputs(model)
    by_axis = (axis_name(info, axis) for info in infos for axis in range(len(info.type.tensor_type.shape.dim)))
    return list(dict.fromkeys([*free_dimensions(infos), *filter(None, by_axis)]))


def chosen_sizes(model: Model, overrides: object, bounds: object) -> dict[str, Size]:
    """What each named dimension of the inputs is: a number, or dynamic. Without bounds it may be 0."""
    names = dimension_names(model)
    sizes: dict[str, Size] = {name: Dimension(name, 0) for name in free_dimensions(graph_inputs(model))}
    fixed, ranged = (
        _by_name("free_dimension_overrides", overrides, names),
        _by_name("free_dimension_bounds", bounds, names),
    )
    for name in fixed.keys() & ranged.keys():
        raise ValidationError(f"the dimension {name!r} has both an override and bounds")
    for name, size in fixed.items():
        sizes[name] = whole_number(size, f"the override of {name!r}", 0, MAX_DIMENSION)
    for name, pair in ranged.items():
        if len(ends := parse_sequence(pair, f"the bounds of {name!r}")) != 2:
            raise ValidationError(f"the bounds of {name!r} must be (least, most), not {brief(pair)}")
        sizes[name] = Dimension(name, *ends)
    return sizes


def declare_input(b: ImportBuilder, info: onnx.ValueInfoProto, sizes: Mapping[str, Size]) -> Tensor:
    def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> Size:
        if (name := axis_name(info, axis)) is None:
            return dim.dim_value
        chosen = sizes.get(name)
        if chosen == 0:  # WebNN has no fixed size of 0, so this is a dimension that is always 0.
            return b.dimension(name)
        if isinstance(chosen, Dimension):
            return b.dimensions.setdefault(chosen.name, chosen)
        return b.fresh_dimension(f"{info.name}[{axis}]") if chosen is None else chosen

    if info.type.WhichOneof("value") is None:
        raise ValidationError(f"the model's input {info.name!r} has no type")
    declared = info.type.tensor_type
    if info.type.HasField("tensor_type") and declared.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValidationError(f"the model's input {info.name!r} has the unknown element type {declared.elem_type}")
    shape = tuple(size(*pair) for pair in enumerate(declared.shape.dim)) if declared.HasField("shape") else None
    tensor = b.computed(declared.elem_type, shape)
    if not tensor.element:
        tensor.type = onnx.TypeProto()
        tensor.type.CopyFrom(info.type)
    return tensor


def _by_name(what: str, given: object, names: list[str]) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValidationError(f"{what} must map names of dimensions to values, not be {brief(given)}")
    check_dimension_names(what, given, names)
    return given
