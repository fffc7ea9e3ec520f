"""The CPU's kernels for attention. Each node goes to whichever of the engine's three is the quickest for it."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from ..._formats.onnx.emitter import MICROSOFT, Emitter
from ..._formats.onnx.rules import is_float
from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, bounds, product
from ..._operators.composites.attention import SWAP_HEADS
from ..._passes.driver import Rewriter, fragment
from ..._passes.matching import never_empty
from .tables import kernel

_TILED_SCORES = 1 << 18  # With more scores than this for a head, a kernel that works in tiles wins.


def _has_attention(node: Node) -> bool:
    """The kernels take a scale of 0 for their default, and align a causal mask with the first key, not the last."""
    length, total = (value.shape[-2] for value in node.inputs[:2])
    return is_float(node) and node.options["scale"] > 0 and (length == total or not node.options["causal"])


@kernel("attention", when=_has_attention)
def _attention(e: Emitter, node: Node) -> str:
    """The kernels cannot set weights to 0. That is seldom needed, so a branch mends their result afterwards."""
    result, blank = _plain_attention(e, node), node.operands.get("blank")
    if blank:
        is_needed = e.once("Cast", e.once("ReduceMax", e[blank], keepdims=0), to=TensorProto.BOOL)
    elif node.options["safe"]:
        is_needed = e.any_nan(result)
    else:
        return result

    def mended() -> str:
        zeros, *marks = e.lower(fragment(_with_zero_weights, node))
        return e("Where", e.boolean(marks[0]) if marks else e("IsNaN", result), e[zeros], result)

    return e.choose(is_needed, mended, lambda: e("Identity", result))


def _with_zero_weights(b: Rewriter, node: Node) -> list[Value]:
    """The result for a query whose weights are all 0, and then `blank` in the output's shape if the node has it.

    That result is 0, unless a value is not finite.
    """
    values, heads = b.split_heads(node.inputs[2], node.options["kv_heads"]), node.options["heads"]
    batch, _, total, size = values.shape
    results = [b.grouped_matmul(b.expand(b.like(0, values), [batch, heads, 1, total]), values)]
    if blank := node.operands.get("blank"):
        results.append(b.expand(blank, [batch, heads, node.output.shape[-2], size]))
    return results if len(node.output.shape) == 4 else [b.merge_heads(x) for x in results]


def _plain_attention(e: Emitter, node: Node) -> str:
    options, (length, total) = node.options, (value.shape[-2] for value in node.inputs[:2])
    mask = [_mask(e, node, length, total)] if "mask" in node.operands else []
    work = product([node.output.shape[0], length, total])
    is_plain = options["heads"] == options["kv_heads"] and not options["causal"]
    if is_plain and bounds(length * total)[0] >= _TILED_SCORES:  # This kernel takes an empty batch.
        inputs = [_merged(e, value) for value in node.inputs[:3]] + ["", "", *mask] * len(mask)
        result = e(f"{MICROSOFT}.MultiHeadAttention", *inputs, num_heads=options["heads"], scale=options["scale"])
        return _as_output(e, node, result)
    if bounds(work)[0] > 0:
        return _standard(e, node, mask)
    # The kernel refuses empty tensors. A sum over no keys is 0.
    return e.branch(node, work, lambda: _standard(e, node, mask), lambda: e.filled(node.output.shape, 0))


def _standard(e: Emitter, node: Node, mask: list[str]) -> str:
    e.require_opset(23)
    options, (query, key, value) = node.options, node.inputs[:3]
    attributes: dict[str, Any] = {"scale": options["scale"], "is_causal": int(options["causal"])}
    if len(key.shape) == len(value.shape) == 3:
        counts = {"q_num_heads": options["heads"], "kv_num_heads": options["kv_heads"]}
        return _as_output(e, node, e("Attention", _merged(e, query), e[key], e[value], *mask, **attributes, **counts))
    pairs = (query, "heads"), (key, "kv_heads"), (value, "kv_heads")
    inputs = (e[x] if len(x.shape) == 4 else _split(e, e[x], options[count], -1) for x, count in pairs)
    result = e("Attention", *inputs, *mask, **attributes)
    return result if len(query.shape) == 4 else _merge(e, result, node.output.shape[2])


def _fits_cache_kernel(node: Node) -> bool:
    size: Any = node.outputs[1].shape[3]
    return is_float(node) and node.options["scale"] != 0 and size % (16 if "cos" in node.operands else 8) == 0


def _has_cached_attention(node: Node) -> bool:
    """The kernel takes several queries after a past only for a single sequence, and crashes on an empty batch."""
    shape = node.output.shape
    return _fits_cache_kernel(node) and 1 in (shape[0], shape[-2]) and never_empty(shape)


@kernel("cached_attention", when=_has_cached_attention)
def _cached_attention(e: Emitter, node: Node) -> list[str]:
    length, total = node.output.shape[-2], node.outputs[1].shape[2]
    last = e.once("Expand", e.once("Sub", _int32(e, total), e.literal([1], "int32")), e.sizes(node.output.shape[:1]))
    mask = _mask(e, node, length, total) if "mask" in node.operands else ""
    return _with_cache(e, node, last, total, mask, causal=int(node.options["causal"] or length == 1))


def _has_group_query_attention(node: Node) -> bool:
    """As `_has_cached_attention`. A node with `engine_limits` also takes the kernel if only some runs would fail."""
    batch, length, _ = node.output.shape
    # The kernel fails if all three are positive: there are several sequences, several queries, and a past.
    least, most = zip(*map(bounds, (batch - 1, length - 1, node.options["total"] - length)), strict=True)
    fits = min(least) < 1 if node.options["engine_limits"] else min(most) < 1 and never_empty(node.output.shape)
    return _fits_cache_kernel(node) and fits


@kernel("group_query_attention", when=_has_group_query_attention)
def _group_query_attention(e: Emitter, node: Node) -> list[str]:
    options, last, mask = node.options, e[node.operands["last"]], ""
    if "mask" in node.operands:  # The kernel reads the mask as far as `last`, so one beyond the total is made invalid.
        last = e.once("Where", e.once("Less", last, _int32(e, options["total"])), last, e.literal(-1, "int32"))
        mask = e[node.operands["mask"]]
    attributes = {"local_window_size": options["window"] or -1, "rotary_interleaved": int(options["interleaved"])}
    return _with_cache(e, node, last, options["total"], mask, softcap=float(options["softcap"]), **attributes)


def _with_cache(e: Emitter, node: Node, last: str, total: Size, mask: str, **attributes: Any) -> list[str]:
    operands, options = node.operands, node.options
    inputs = [_merged(e, operands[name]) if name in operands else "" for name in ("query", "key", "value")]
    past_key, past_value, cos, sin, positions = (
        e[operands[name]] if name in operands else ""
        for name in ("past_key", "past_value", "cos", "sin", "position_ids")
    )
    inputs += [past_key, past_value, last, _int32(e, total), cos, sin, positions, mask]
    attributes |= {"num_heads": options["heads"], "kv_num_heads": options["kv_heads"], "do_rotary": int(bool(cos))}
    result, *present = e.several(3, f"{MICROSOFT}.GroupQueryAttention", *inputs, scale=options["scale"], **attributes)
    return [_as_output(e, node, result), *present]


def _mask(e: Emitter, node: Node, length: Size, total: Size) -> str:
    """Give the mask a row for each query. A kernel may give zeros for a row of -infinity, or of the lowest float.

    Halving what lies below -1e38 keeps the order, and `top - top` brings in the NaN that softmax would make.
    """
    mask, half, low = e[node.operands["mask"]], e.number(0.5), e.number(-0.5e38)
    top = e.once("ReduceMax", mask, e.literal([3]))
    halved = e.once("Max", mask, e.once("Add", e.once("Mul", mask, half), low))
    return e.once("Expand", e.once("Add", halved, e.once("Sub", top, top)), e.sizes([1, 1, length, total]))


def _int32(e: Emitter, size: Size) -> str:
    return e.once("Cast", e.sizes([size]), to=TensorProto.INT32)


def _merge(e: Emitter, name: str, width: Any) -> str:
    return e("Reshape", e.transposed(name, SWAP_HEADS), e.literal([0, 0, width]))


def _split(e: Emitter, name: str, heads: int, size: Any) -> str:
    return e.transposed(e("Reshape", name, e.literal([0, 0, heads, size])), SWAP_HEADS)


def _merged(e: Emitter, value: Value) -> str:
    return e[value] if len(value.shape) == 3 else _merge(e, e[value], value.shape[1] * value.shape[3])


def _as_output(e: Emitter, node: Node, merged: str) -> str:
    return merged if len(node.output.shape) == 3 else _split(e, merged, node.options["heads"], node.output.shape[3])
