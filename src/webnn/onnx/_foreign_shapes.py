"""The shapes of a fallback node's outputs, which decide whether the nodes after it can be WebNN nodes.

They come from the rules here, from ONNX's inference, or from the model's declarations. None of these is trusted: a run
checks each shape that a WebNN partition was built for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import helper

from .._graph.sizes import Size, product
from ._foreign import Foreign
from ._protos import domain_of, fixed_size, subgraphs
from ._tensor import Tensor, Unsupported

PartialShape: TypeAlias = Sequence["Size | None"]  # None stands for a size that is known only at run time.
# From a node's inputs and attributes to the shape of each output. The last shape also stands for any further outputs.
Rule: TypeAlias = Callable[[Sequence[Tensor], Mapping[str, Any]], Sequence[PartialShape]]

# For these, ONNX's inference can disagree with the engine about a size that differs from the input's.
_ROUGHLY_INFERRED = frozenset("AveragePool ConvTranspose Loop LpPool MaxPool MaxUnpool Resize Scan Upsample".split())
_MAX_RANK = 64  # NumPy's limit.


def output_shapes(
    foreign: Foreign, inferred: Sequence[onnx.TypeProto], declared: Mapping[str, onnx.TypeProto]
) -> list[PartialShape | None]:
    """The shape of each output that has a name, or None where even its rank is unknown."""
    node, ruled = foreign.node, _by_rule(foreign)
    sizes = {str(size): size for x in foreign.inputs.values() if x.ranked for size in x.shape}
    shapes: list[PartialShape | None] = []
    for key, type in zip(foreign.outputs, inferred, strict=True):
        shape = _shape_of(type, sizes)
        if shape and node.op_type in _ROUGHLY_INFERRED:
            first = foreign.inputs.get(node.input[0])
            kept = first.shape if first and first.ranked and not any(subgraphs(node)) else ()
            shape = [size if kept[axis : axis + 1] == (size,) else None for axis, size in enumerate(shape)]
        if shape is None or domain_of(node) == "ai.onnx.ml":  # ONNX often infers these unlike the engine.
            shape = ruled.get(key, shape)
        if shape is None and key in declared and (hint := _shape_of(declared[key], {})) is not None:
            shape = [None] * len(hint)  # Exporters often get sizes wrong, and seldom ranks.
        shapes.append(shape)
    return shapes


def _shape_of(type: onnx.TypeProto, sizes: Mapping[str, Size]) -> PartialShape | None:
    if not type.tensor_type.HasField("shape"):
        return None
    dims = type.tensor_type.shape.dim
    return [sizes.get(dim.dim_param) if fixed_size(dim) is None else dim.dim_value for dim in dims]


def _by_rule(foreign: Foreign) -> dict[str, PartialShape]:
    node = foreign.node
    if rule := _RULES.get(domain_of(node), {}).get(node.op_type):
        # A rule gives up on an input of unknown rank, and on a malformed node, which the engine will explain.
        with contextlib.suppress(Unsupported, LookupError, TypeError, ValueError):
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            shapes = rule([foreign.inputs[name] for name in node.input if name], attributes)
            return {key: shapes[min(index, len(shapes) - 1)] for index, key in enumerate(node.output)}
    return {}


def _same_shape(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    return [inputs[0].shape]


def _same_rank(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    return [[None] * inputs[0].rank]


def _of_rank(rank: int) -> Rule:
    return lambda inputs, attributes: [[None] * rank]


def _axis_count(axes: Tensor) -> int:
    if not isinstance(count := product(axes.shape), int) or not 0 < count <= _MAX_RANK:
        raise Unsupported("the number of axes is unknown")
    return count


def _without_axis(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    if _axis_count(inputs[1]) > 1:
        raise Unsupported("the engine accepts an axis that is named twice, so the rank depends on the data")
    return [[None] * (inputs[0].rank - 1)]


def _reduced(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    return (_same_rank if attributes.get("keepdims", 1) else _without_axis)(inputs, attributes)


def _split(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    shape: list[Size | None] = list(inputs[0].shape)
    shape[attributes.get("axis", 0)] = None
    return [shape]


def _samples(features: Tensor) -> Size:
    """The operators of ai.onnx.ml take a vector as one sample."""
    return features.shape[0] if features.rank > 1 else 1


def _classified(inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[PartialShape]:
    """How many scores there are depends on the classifier's mode, and for two classes on its weights."""
    return [[_samples(inputs[0])], [_samples(inputs[0]), None]]


def _per_sample(width: Callable[[Mapping[str, Any]], int]) -> Rule:
    return lambda inputs, attributes: [[_samples(inputs[0]), int(width(attributes))]]


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
_RULES: dict[str, dict[str, Rule]] = {
    # ONNX's inference gives no rank for these when their axes or sizes come from data.
    "": {
        **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS), _reduced),
        **dict.fromkeys(("CenterCropPad", "MaxUnpool", "Pad"), _same_rank),
        **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), _of_rank(1)),
        "MelWeightMatrix": _of_rank(2),
        "Split": _split,
        "Squeeze": _without_axis,
        "Unsqueeze": lambda inputs, _: [[None] * (inputs[0].rank + _axis_count(inputs[1]))],
        "STFT": _of_rank(4),  # PyTorch exports it with a 2-D signal, which the engine takes and ONNX does not.
    },
    "ai.onnx.ml": {
        **dict.fromkeys(("CategoryMapper", "Imputer", "LabelEncoder", "Normalizer", "Scaler"), _same_shape),
        **dict.fromkeys(("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"), _classified),
        **dict.fromkeys(("CastMap", "DictVectorizer"), lambda inputs, _: [[1, None]]),
        "ArrayFeatureExtractor": lambda inputs, _: [[*(inputs[0].shape[:-1] or [1]), product(inputs[1].shape)]],
        "FeatureVectorizer": _per_sample(lambda attributes: sum(attributes["inputdimensions"])),
        "LinearRegressor": _per_sample(lambda attributes: attributes.get("targets", 1)),
        "SVMRegressor": _per_sample(lambda _: 1),
        "TreeEnsembleRegressor": _per_sample(lambda attributes: attributes["n_targets"]),
    },
    "com.microsoft": {"CDist": lambda inputs, _: [[inputs[0].shape[0], inputs[1].shape[0]]]},
}
