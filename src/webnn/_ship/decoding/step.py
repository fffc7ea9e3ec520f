"""Rewriting a decoder's step, so that it uses a `PagedCache` and gives the logits of one token."""

from __future__ import annotations

from ..._errors import NotSupportedError
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Dimension
from ..._operators.definition import OPERATORS
from ..._operators.recorder import replaced
from ..._passes.driver import Rewriter, map_operands
from ..._passes.fusion import fuse
from ..._passes.matching import made_by, unreshaped
from ..._passes.simplification import simplify
from ..._passes.specialization import specialize
from ..._passes.target import Support, Target
from .paged_cache import CacheLayout, PagedCache
from .positions import TruePositions

# Of the fusions, only attention's is wanted here. The weights stay as they are, so tied ones are still one.
_ATTENTION = Target("decoder", {"attention": Support()}, folds_constants=True)


def step_graph(source: Graph, layout: CacheLayout, length: Dimension, past: Dimension) -> Graph:
    """`source` is the graph of a `Decoder`. The input `last` says which token's logits to return."""
    source = fuse(simplify(source, _ATTENTION), _ATTENTION)
    source = specialize(source, {past.name: layout.room + layout.page - length, length.name: length})
    return _Step(source, layout, length).graph()


class _Step:
    def __init__(self, source: Graph, layout: CacheLayout, length: Dimension) -> None:
        self._source, self._layout, self._length = source, layout, length
        self._b = Rewriter(source.constants)
        self._cache = PagedCache(self._b, layout, length)
        self._new: dict[Value, Value] = {}  # What stands for each value of the source that was replaced.
        self._entries: dict[Value, int] = {}  # The number of each past.

    def graph(self) -> Graph:
        b, cache, source = self._b, self._cache, self._source
        tokens, last = Value((1, self._length), "int32"), Value((1,), "int32")
        positions = self._replace_inputs(tokens)
        for node in source.nodes:
            b.replacing = node
            node = positions.corrected(node.reading(map_operands(node, self._current)))
            if result := self._attention(node) or self._group_query_attention(node):
                self._new[node.output] = result
                positions.follow_tokens(result)
            else:
                b.record(node)
        for index in range(len(self._layout.entries)):
            if not cache.has_written(index):
                present = self._current(source.outputs[f"present.{index}"])
                cache.write(index, b.narrowed(present, 2, cache.slots - self._length, self._length))
        logits = self._row(self._current(source.outputs["logits"]), last)
        others = {name: value for name, value in source.inputs.items() if value not in self._new}
        return b.finish(
            {"input_ids": tokens, "last": last, **cache.inputs, **others},
            {"logits": b.to(b.reshape(logits, logits.shape[-1:]), "float32"), "next_page": cache.next_page()},
        )

    def _current(self, value: Value) -> Value:
        return self._new.get(value, value)

    def _replace_inputs(self, tokens: Value) -> TruePositions:
        b, cache, inputs = self._b, self._cache, self._source.inputs
        padded = cache.slots - self._length
        fed = {
            "input_ids": tokens,
            "attention_mask": cache.padding_mask(),
            "position_ids": cache.positions,
            "cache_position": b.range(padded, cache.slots, data_type="int32"),
            **{f"past.{index}": cache.padded_past(index) for index in range(len(self._layout.entries))},
        }
        for name in filter(inputs.__contains__, fed):
            fed[name] = self._new[inputs[name]] = b.to(b.shaped(fed[name], inputs[name].shape), inputs[name].data_type)
        self._entries = {fed[f"past.{index}"]: index for index in range(len(self._layout.entries))}
        positions = TruePositions(b, padded, self._layout.room, cache.start, fed["input_ids"], fed["attention_mask"])
        positions.true_forms[fed["cache_position"]] = b.to(cache.positions, fed["cache_position"].data_type)
        return positions

    def _attention(self, node: Node) -> Value | None:
        """Attention to a past with the new keys and values after it. Other readers get a padded copy of the past."""
        if node.op != "attention":
            return None
        b, cache, options = self._b, self._cache, node.options
        appends = [self._append(node.operands[name]) for name in ("key", "value")]
        if not appends[0] or not appends[1] or appends[0][1].shape[1] != options["kv_heads"]:
            return None
        for index, new in filter(None, appends):
            cache.write(index, new)
        query, mask = node.operands["query"], node.operands.get("mask")
        heads = b.split_heads(query, options["heads"])
        result = cache.attend(heads, appends[0][0], appends[1][0], options["scale"], mask and cache.by_slot(mask))
        return result if len(query.shape) == 4 else b.merge_heads(result)

    def _append(self, value: Value) -> tuple[int, Value] | None:
        """Match a past with new rows after it. Returns its number, and those rows."""
        node = made_by(self._b, unreshaped(self._b, value, 2), "concat")
        if node and len(node.inputs) == 2 and node.options["axis"] == 2 and node.inputs[0] in self._entries:
            return self._entries[node.inputs[0]], node.inputs[1]
        return None

    def _group_query_attention(self, node: Node) -> Value | None:
        """This operator takes no padding on the left, so it is always replaced."""
        if node.op != "group_query_attention":
            return None
        b, cache, operands, options = self._b, self._cache, node.operands, node.options
        pasts = [self._entries.get(operands.get(name, node.output)) for name in ("past_key", "past_value")]
        if pasts[0] is None or pasts[1] is None:
            raise NotSupportedError(f"the past of the GroupQueryAttention {node.label!r} is not an input of the model")
        projections = operands["query"], operands.get("key"), operands.get("value")
        query, key, value = b.projections(*projections, options["heads"], options["kv_heads"])
        if "cos" in operands:
            rotation = b.reshape(cache.positions, [1, 1, self._length]), operands["cos"], operands["sin"]
            query, key = (b.rotate_by_position(x, *rotation, options["interleaved"]) for x in (query, key))
        cache.write(pasts[0], key)
        cache.write(pasts[1], value)
        bias = cache.by_slot(b.to(operands["mask"], "float32")) if "mask" in operands else None
        if options["window"]:
            bias = b.add(bias, cache.window(options["window"])) if bias else cache.window(options["window"])
        result = cache.attend(query, pasts[0], pasts[1], options["scale"], bias, options["softcap"])
        return b.to(b.merge_heads(result), node.output.data_type)

    def _row(self, value: Value, last: Value) -> Value:
        """One token's row of the logits. It is taken before the product with the vocabulary, where that is found."""
        b, node, axis = self._b, self._b.producer(value), len(value.shape) - 2
        by_token = [x for x in node.inputs if x.shape[-2:-1] == (self._length,)] if node else []
        if node and len(by_token) == 1 and value.shape[axis] == self._length:
            if node.op == "reshape" and by_token[0].shape[-1] == value.shape[-1]:
                return b.reshape(self._row(by_token[0], last), replaced(value.shape, axis, 1))
            is_product = node.op in ("matmul", "gemm") and by_token == node.inputs[:1]
            if OPERATORS[node.op].elementwise or (is_product and not node.options.get("a_transpose")):
                (rows,) = by_token
                row = b.gather(rows, last, axis=len(rows.shape) - 2) if is_product else self._row(rows, last)
                return b.repeat(node, **map_operands(node, lambda x: row if x is rows else x))[0]
        return b.gather(value, last, axis=axis)
