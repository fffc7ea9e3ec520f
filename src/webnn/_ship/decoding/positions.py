"""The true positions of tokens, for a model that takes them from the length of a cache that is now padded."""

from __future__ import annotations

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Dimension, Size, dimensions
from ..._passes.driver import Rewriter, map_operands


class TruePositions:
    """What is computed from the cache's length has two forms. Masks read the padded one, and tokens the true one."""

    def __init__(self, b: Rewriter, padded: Size, room: Dimension, start: Value, tokens: Value, mask: Value) -> None:
        """`padded` is the length that the model sees, and `start` holds the true one."""
        self._b, self._padded, self._room, self._start = b, padded, room, start
        self._from_tokens, self._from_mask = {tokens}, {mask}
        self.true_forms: dict[Value, Value] = {}

    def follow_tokens(self, value: Value) -> None:
        """Mark a value that the rewrite made, and not the model, as depending on the tokens."""
        self._from_tokens.add(value)

    def corrected(self, node: Node) -> Node:
        """The node to record in place of `node`. Nodes must come in topological order."""
        has_room = any(self._room in dimensions(size) for value in node.outputs for size in value.shape)
        operands = map_operands(node, lambda value: self.true_forms.get(value, value))
        if not self._from_tokens.isdisjoint(node.inputs):
            self._from_tokens.update(node.outputs)
            return node if has_room else node.reading(operands)
        if not self._from_mask.isdisjoint(node.inputs):
            self._from_mask.update(node.outputs)
        elif not has_room:
            if found := self._from_length(node):
                self.true_forms[node.output] = found
            elif operands != node.operands:
                self.true_forms.update(zip(node.outputs, self._b.repeat(node, **operands), strict=True))
        return node

    def _from_length(self, node: Node) -> Value | None:
        b, options = self._b, node.options
        if node.op == "range" and self._follows(options["start"]):
            steps = b.range(0, options["limit"] - options["start"], options["delta"], data_type=node.output.data_type)
            return b.add(steps, b.to(self._true(options["start"]), steps.data_type))
        if node.op == "_size_vector" and any(map(self._follows, options["sizes"])):
            return b.to(b.concat([self._true(size) for size in options["sizes"]], 0), node.output.data_type)
        if node.op == "slice" and any(map(self._follows, options["starts"])) and set(options["strides"]) == {1}:
            result = node.inputs[0]
            for axis, (first, size) in enumerate(zip(options["starts"], options["sizes"], strict=True)):
                if self._follows(first):
                    result = b.gather(result, b.add(b.range(0, size, data_type="int32"), self._true(first)), axis=axis)
                else:
                    result = b.narrowed(result, axis, first, size)
            return result
        return None

    def _follows(self, size: Size) -> bool:
        """Whether the size is the cache's length, give or take what does not depend on it."""
        return self._room not in dimensions(size - self._padded)

    def _true(self, size: Size) -> Value:
        if not self._follows(size):
            return self._b.size_vector([size], "int32")
        return self._b.add(self._start, self._b.size_vector([size - self._padded], "int32"))
