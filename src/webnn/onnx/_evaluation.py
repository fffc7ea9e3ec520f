"""Constant folding during import, so that a later node can take its shape or its axes from the result.

A node that has a WebNN form is computed by the NumPy kernels, as the passes do it. Only others need the engine.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

from .._backends.base import Backend
from .._errors import Error
from .._graph.data_types import unpack
from .._graph.nodes import Value, live_graph
from .._graph.signature import evaluate_shape
from .._graph.sizes import bounds, product
from .._passes.decomposition import without_composites
from .._passes.folding import evaluate
from ._foreign import Foreign, ForeignModel, ForeignSession
from ._model import Model
from ._shape_arithmetic import SMALL
from ._tensor import NUMERIC, ImportBuilder, Tensor

_MAX_RESULT_ELEMENTS = 1 << 20
_HELD_AS_ARRAYS = NUMERIC - {TensorProto.INT4, TensorProto.UINT4}
# Constant inputs do not make these worth evaluating once: they are random, or their result may be huge.
_NEVER_EVALUATED = frozenset(
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
    "Constant ConstantOfShape Expand Identity OneHot Pad Shape Size Tile".split()
)


def is_foldable(op_type: str, inputs: dict[str, Tensor]) -> bool:
    """Whether a node of the default domain reads only small constants, and is worth evaluating."""
    are_small = (x.data is not None and not x.symbolic and x.data.size <= SMALL for x in inputs.values())
    return op_type not in _NEVER_EVALUATED and bool(inputs) and all(are_small)


def evaluate_mapped(b: ImportBuilder, outputs: Sequence[Tensor | None], earlier: int) -> Sequence[Tensor | None]:
    """Replace the outputs of a foldable node that was mapped to WebNN by their values, unless those are large.

    `earlier` is the length of `b.free` before the node was mapped.
    """
    computed = {x: x.key for x in outputs if x is not None and isinstance(x.key, Value)}
    if any(x.element not in _HELD_AS_ARRAYS or bounds(product(x.shape))[1] > _MAX_RESULT_ELEMENTS for x in computed):
        return outputs
    recorded = itertools.islice(reversed(b.free.values()), len(b.free) - earlier)
    nodes = [node for _, node in sorted(set(recorded))]
    constants = {value: b.constants[value] for node in nodes for value in node.inputs if value in b.constants}
    graph = without_composites(live_graph({}, constants, nodes, {str(i): x for i, x in enumerate(computed.values())}))
    arrays = {x: unpack(data, evaluate_shape(x.shape, {}), x.data_type) for x, data in graph.constants.items()}
    for node in graph.nodes:
        arrays.update(zip(node.outputs, evaluate(node, [arrays[x] for x in node.inputs]), strict=True))
    known = {x: b.known(arrays[value], x.element) for x, value in zip(computed, graph.outputs.values(), strict=True)}
    return [x and known.get(x, x) for x in outputs]


def evaluate_on_engine(
    b: ImportBuilder, node: onnx.NodeProto, inputs: dict[str, Tensor], opset: int, backend: Backend | None
) -> list[Tensor]:
    """The outputs of a foldable node that WebNN cannot express, or none if the engine cannot give them as arrays."""
    outputs = {name: Tensor(b, 0, None) for name in node.output if name}
    source = Model(helper.make_model(onnx.GraphProto(), opset_imports=[helper.make_opsetid("", opset)]), "")
    try:
        model = ForeignModel(source, [Foreign(node, "", "", inputs, outputs)], outputs.values())
        session = ForeignSession(model, backend)
        elements = [type.tensor_type.elem_type for type in session.output_types()]
        if len(outputs) < len(node.output) or not _HELD_AS_ARRAYS.issuperset(elements):
            return []
        return list(map(b.known, session.run([]), elements))
    except Error:
        return []
