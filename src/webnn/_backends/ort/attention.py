"""Lowering `_attention` to whichever of the engine's three kernels is the quickest for it."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto, helper

from ..._formats.onnx.emitter import MICROSOFT, Emitter
from ..._graph.nodes import Node, Value
from ..._graph.sizes import bounds, product
from .tables import CPU

_SWAP = (0, 2, 1, 3)
_TILED_SCORES = 1 << 18  # With more scores than this for a head, a kernel that works in tiles wins.


@CPU.lowers("_attention", promotions={})
def _attention(e: Emitter, node: Node) -> str | list[str]:
    options, (length, total) = node.options, node.options["lengths"]
    if "past_key" in node.operands:
        return _with_cache(e, node)
    mask = [_mask(e, node)] if "mask" in node.operands else []
    work = product([node.output.shape[0], length, total])
    is_plain = options["heads"] == options["kv_heads"] and not options["causal"]
    if is_plain and bounds(length * total)[0] >= _TILED_SCORES:  # This kernel takes an empty batch.
        inputs = [_merged(e, node, name) for name in ("query", "key", "value")] + ["", "", *mask] * len(mask)
        return e(f"{MICROSOFT}.MultiHeadAttention", *inputs, num_heads=options["heads"], scale=options["scale"])
    if bounds(work)[0] > 0:
        return _standard(e, node, mask)
    # The kernel refuses empty tensors. A sum over no keys is 0.
    for value in node.inputs:
        e[value]  # What a branch is the first to ask for would be defined only there.
    with e.subgraph() as some:
        some.output.append(helper.make_tensor_value_info(_standard(e, node, mask), TensorProto.FLOAT, None))
    with e.subgraph() as none:
        none.output.append(helper.make_tensor_value_info(e.filled(node.output.shape, 0), TensorProto.FLOAT, None))
    return e("If", e.once("Cast", e.sizes([work]), to=TensorProto.BOOL), then_branch=some, else_branch=none)


def _standard(e: Emitter, node: Node, mask: list[str]) -> str:
    e.require_opset(23)
    options = node.options
    attributes: dict[str, Any] = {"scale": options["scale"], "is_causal": int(options["causal"])}
    if all(len(node.operands[name].shape) == 3 for name in ("key", "value")):
        inputs = (_merged(e, node, name) for name in ("query", "key", "value"))
        counts = {"q_num_heads": options["heads"], "kv_num_heads": options["kv_heads"]}
        return e("Attention", *inputs, *mask, **attributes, **counts)
    result = e("Attention", *(_split(e, node, name) for name in ("query", "key", "value")), *mask, **attributes)
    return e("Reshape", e.transposed(result, _SWAP), e.literal([0, 0, -1]))


def _with_cache(e: Emitter, node: Node) -> list[str]:
    options, total = node.options, node.options["lengths"][1]
    count = e.once("Cast", e.sizes([total]), to=TensorProto.INT32)
    lasts = e.once("Expand", e.once("Sub", count, e.literal([1], "int32")), e.sizes(node.output.shape[:1]))
    inputs = [_merged(e, node, name) if name in node.operands else "" for name in ("query", "key", "value")]
    inputs += [e[node.operands["past_key"]], e[node.operands["past_value"]], lasts, count]
    rotates = "cos" in node.operands
    inputs += [e[node.operands[name]] if rotates else "" for name in ("cos", "sin")]
    inputs += ["", _mask(e, node)] if "mask" in node.operands else []
    counts = {"num_heads": options["heads"], "kv_num_heads": options["kv_heads"], "do_rotary": int(rotates)}
    causal = int(options["causal"] or (options["lengths"][0] == 1))
    return e.several(3, f"{MICROSOFT}.GroupQueryAttention", *inputs, **counts, scale=options["scale"], causal=causal)


def _mask(e: Emitter, node: Node) -> str:
    """With a row for each query. For a row that is all -infinity, or all the lowest float, a kernel may give zeros.

    Halving what lies below -1e38 keeps the order, and `top - top` brings in the NaN that softmax would make.
    """
    mask, half, low = e[node.operands["mask"]], e.literal(0.5, "float32"), e.literal(-0.5e38, "float32")
    top = e.once("ReduceMax", mask, e.literal([3]))
    halved = e.once("Max", mask, e.once("Add", e.once("Mul", mask, half), low))
    return e.once("Expand", e.once("Add", halved, e.once("Sub", top, top)), e.sizes([1, 1, *node.options["lengths"]]))


def _merged(e: Emitter, node: Node, name: str) -> str:
    value: Value = node.operands[name]
    return e[value] if len(value.shape) == 3 else e("Reshape", e.transposed(e[value], _SWAP), e.literal([0, 0, -1]))


def _split(e: Emitter, node: Node, name: str) -> str:
    value, heads = node.operands[name], node.options["heads" if name == "query" else "kv_heads"]
    return (
        e[value] if len(value.shape) == 4 else e.transposed(e("Reshape", e[value], e.literal([0, 0, heads, -1])), _SWAP)
    )
