"""Nodes that the CPU runs as they are, once they are known to map to WebNN.

Their WebNN form is far from the engine's kernel: it takes many operators, or more precision than the model asks for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from .._graph.conditions import at_most
from .._graph.nodes import Node, Value
from ._model import domain_of
from ._registry import MICROSOFT
from ._tensor import DATA_TYPES, ImportBuilder, Tensor, Unsupported

_INT8_ACTIVATIONS = 4
_LAST, _TOTAL, _BIAS = "5", "6", "10"  # Among the inputs of GroupQueryAttention.


def is_native(node: onnx.NodeProto, attributes: Mapping[str, Any]) -> bool:
    key = domain_of(node), node.op_type
    if key == (MICROSOFT, "MatMulNBits"):
        return attributes.get("accuracy_level") == _INT8_ACTIVATIONS
    return key in (("", "DynamicQuantizeLinear"), (MICROSOFT, "GroupQueryAttention"))


def native(
    b: ImportBuilder, node: onnx.NodeProto, inputs: Sequence[Tensor | None], outputs: Sequence[Any], mapped: list[Any]
) -> Sequence[Tensor | None]:
    """Outputs in place of those that the nodes in `mapped` compute, under the same conditions."""
    if any(x is not None and DATA_TYPES.get(x.element) in (None, "float16") for x in inputs) or not inputs[0]:
        return outputs
    try:
        operands = {str(at): b.value(x) for at, x in enumerate(inputs) if x is not None}
    except Unsupported:
        return outputs
    if node.op_type == "GroupQueryAttention":  # The kernel fails on no queries, and crashes on no batch.
        for size in inputs[0].shape:
            b.assume(at_most(1, size), f"its query, of shape {list(inputs[0].shape)}, must not be empty")
        if _BIAS in operands:  # It reads the bias as far as a length says, so one beyond the total is made invalid.
            last, total = (operands[name] for name in (_LAST, _TOTAL))
            inside = b.lesser(last, b.to(b.shaped(total, []), last.data_type))
            operands[_LAST] = b.value(b.where(inside, last, b.like(-1, last)))
    proto = onnx.NodeProto(op_type=node.op_type, domain=domain_of(node), input=node.input[: len(inputs)])
    proto.attribute.extend(node.attribute)
    conditions = dict([*(pair for entry in mapped for pair in entry.conditions), *b._assumed])
    values = tuple(Value(x.shape, x.data_type) for x in outputs)
    options = {"node": proto.SerializeToString()}
    b.record(Node("_native", operands, options, values, b.label, (*conditions.items(),), accuracy="relaxed"))
    return [b.adopt(value) for value in values]
