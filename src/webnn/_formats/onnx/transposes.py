"""Where ONNX Runtime's optimizer may move a Transpose, so that a rule can fence it off where that does harm.

This belongs to the standard rules rather than to one back end, because an exported model is likely to meet the same
optimizer, in onnxruntime or onnxruntime-web.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

# The optimizer removes these where they change nothing.
_MAY_VANISH = frozenset("Add Sub Mul Div Concat Expand Identity Reshape Slice".split())
_STOPS_TRANSPOSES = frozenset(("Conv", "ConvTranspose"))


class TransposeTracker:
    """Follows the nodes of a model as they are written. Its sets hold the names of their outputs."""

    def __init__(self) -> None:
        self.reachable: set[str] = set()  # A Transpose may be moved as far as these.
        self.casts: set[str] = set()  # These may be a Cast of a Transpose, once the model is optimized.

    def note(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], computed: Set[str]) -> None:
        """`computed` has the outputs of the earlier nodes, as opposed to inputs and initializers."""
        if self.reachable and (op_type == "Cast" or (op_type in _MAY_VANISH and self._only_casts(inputs, computed))):
            self.casts.update(outputs)
        if op_type == "Transpose" or (op_type not in _STOPS_TRANSPOSES and not self.reachable.isdisjoint(inputs)):
            self.reachable.update(outputs)

    def _only_casts(self, inputs: Sequence[str], computed: Set[str]) -> bool:
        results = [name for name in inputs if name in computed]
        return bool(results) and self.casts.issuperset(results)
