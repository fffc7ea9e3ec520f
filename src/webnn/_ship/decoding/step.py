"""Rewriting a decoder's step, so that it uses a `PagedCache` and gives the logits of one token.

The step is fed the cache as if padded on the left, which is a copy. Then attention is made to read the cache itself, so
the copy is dead code unless something else reads it.
"""

from __future__ import annotations

from ..._errors import NotSupportedError
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Dimension
from ..._operators.definition import OPERATORS
from ..._operators.recorder import replaced
from ..._passes.driver import Replacement, Rewriter, map_operands, on, sweep
from ..._passes.fusion import fuse
from ..._passes.matching import made_by, unreshaped
from ..._passes.simplification import simplify
from ..._passes.specialization import specialize
from ..._passes.target import Support, Target
from .paged_cache import CacheLayout, PagedCache
from .positions import TruePositions
from .products import product_with_cache

# Of the fusions, only these are wanted here. The weights stay as they are, so tied ones are still one.
_ATTENTION = Target("decoder", {"attention": Support(), "fully_connected": Support()}, folds_constants=True)


def step_graph(source: Graph, layout: CacheLayout, length: Dimension, past: Dimension) -> Graph:
    """`source` is the graph of a `Decoder`. The input `last` says which token's logits to return."""
    source = fuse(simplify(sweep(source, _keep_weight_layout), _ATTENTION), _ATTENTION)
    source = specialize(source, {past.name: layout.room + layout.page - length, length.name: length})
    return _Step(source, layout, length).graph()


@on("matmul")
def _keep_weight_layout(b: Rewriter, node: Node) -> Replacement:
    """Use `fully_connected` for a transposed weight. Every back end has it, so none need transpose as it loads."""
    transpose = made_by(b, node.inputs[1], "transpose")
    if transpose and transpose.options["permutation"] == (1, 0) and transpose.inputs[0] in b.constants:
        return b.fully_connected(node.inputs[0], transpose.inputs[0])
    return None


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
            result = self._attention(node) or self._group_query_attention(node)
            if result := result or product_with_cache(b, cache, node, self._entry):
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
        if node.op != "attention":
            return None
        b, cache, options = self._b, self._cache, node.options
        key, value = (self._entry(unreshaped(b, node.operands[name], 2)) for name in ("key", "value"))
        if key is None or value is None or self._layout.entries[key][0] != options["kv_heads"]:
            return None
        query, mask = node.operands["query"], node.operands.get("mask")
        heads = b.split_heads(query, options["heads"])
        result = cache.attend(heads, key, value, options["scale"], mask and cache.by_slot(mask))
        return result if len(query.shape) == 4 else b.merge_heads(result)

    def _entry(self, value: Value) -> int | None:
        """If the value appends new rows to a past, write those rows to the cache, and return the entry's number."""
        node = made_by(self._b, value, "concat")
        if not node or len(node.inputs) != 2 or node.options["axis"] != 2 or node.inputs[0] not in self._entries:
            return None
        self._cache.write(index := self._entries[node.inputs[0]], node.inputs[1])
        return index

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
            is_product = node.op in ("matmul", "gemm", "fully_connected") and by_token == node.inputs[:1]
            if OPERATORS[node.op].elementwise or (is_product and not node.options.get("a_transpose")):
                (rows,) = by_token
                row = b.gather(rows, last, axis=len(rows.shape) - 2) if is_product else self._row(rows, last)
                return b.repeat(node, **map_operands(node, lambda x: row if x is rows else x))[0]
        return b.gather(value, last, axis=axis)
