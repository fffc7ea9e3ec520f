"""Constants that an export computes from its weights as it loads, so that the download holds each weight once.

Passes see them as ordinary constants. Only the writers of the files ask how each was derived.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import NamedTuple

from .._graph.data_types import BITS, FLOATS, FOUR_BIT, Array, DataType
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import product
from .._passes.driver import Replacement, Rewriter, on, sweep
from .._passes.evaluation import constant_like, evaluate_constants
from .._passes.fusion.raising import LEAST_GEMM_WEIGHT
from .._passes.target import Target, least_bytes

_LARGE_BYTES = 1024  # A smaller result is stored, since it takes no more room than the call that would derive it.
_EXPANDED_BYTES = 2**20


class Derivation(NamedTuple):
    node: Node
    operands: list[Array]  # The data of `node.inputs`.


class OnLoad:
    """The `Loader` of one export. Its operators are those of `onLoad` in `runtime/weights.mjs`."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Array] = {}  # By the call, so that graphs and back ends share them.
        self._derivations: dict[Hashable, Derivation] = {}  # By the memory of the result.

    def derivation(self, data: Array, data_type: DataType | None = None) -> Derivation | None:
        found = self._derivations.get(_memory(data))
        return found if found and data_type in (None, found.node.output.data_type) else None

    def stored_bytes(self, data: Array) -> int:
        found = self.derivation(data)
        return sum(map(self.stored_bytes, found.operands)) if found else data.nbytes

    def fold(self, b: Rewriter, node: Node) -> Replacement:
        if not self._is_worth_deriving(b, node):
            return None
        earlier = self.derivation(b.constants[node.inputs[0]])
        if earlier and node.op == earlier.node.op == "transpose" and earlier.node.output.shape == node.inputs[0].shape:
            order = [earlier.node.options["permutation"][axis] for axis in node.options["permutation"]]
            if order == sorted(order):  # The two cancel.
                return constant_like(b, earlier.operands[0], node.output)
        return self._derive(b, node)

    def expand_weights(self, graph: Graph, target: Target) -> Graph:
        """Dequantize the weights that no integer kernel would read.

        Otherwise Chromium does it at every run, which can take 100 times as long as the product itself.
        """
        kept = set() if target.folds_constants else _integer_weights(graph)

        def expand(b: Rewriter, node: Node) -> Replacement:
            if any(b.data(x) is None for x in node.inputs) or any(node.dynamic_sizes()):
                return None
            if node.op == "reshape" and node.output.data_type not in FOUR_BIT:
                return b.shaped(node.inputs[0], node.output.shape)
            if node.op != "dequantize_linear" or node.output in kept:
                return self.fold(b, node)
            if least_bytes(node.output) < _LARGE_BYTES:
                return constant_like(b, evaluate_constants(b, node)[0], node.output)
            return self._derive(b, node)

        return sweep(graph, expand)

    def store_outputs_first(self, graph: Graph) -> None:
        """Derive each product's weight from its transpose, which WebNN and WebAssembly then read as it is stored."""
        b = Rewriter({})
        for weight in (node.inputs[1] for node in graph.nodes if node.op == "matmul"):
            data = graph.constants.get(weight)
            if data is None or weight.data_type != "float32" or data.ndim != 2 or data.size < LEAST_GEMM_WEIGHT:
                continue
            if min(data.shape) > 1 and not self.derivation(data):  # A vector has the memory of its transpose.
                stored = b.array(data.T)
                node = b.producer(b.transpose(stored))
                assert node
                self._results[_memory(data)] = data  # No other array may come to have its memory.
                self._derivations[_memory(data)] = Derivation(node, [b.constants[stored]])

    def avoid_transposes(self, graph: Graph, target: Target) -> Graph:
        """Let a product read its weight as it is stored, where the target has a kernel for that."""

        @on("matmul")
        def read_as_stored(b: Rewriter, node: Node) -> Replacement:
            x, weight = node.inputs
            found = self.derivation(b.constants[weight], "float32") if weight in b.constants else None
            if not found or found.node.op != "transpose" or found.node.output.shape != weight.shape:
                return None
            if found.node.options["permutation"] != (1, 0):
                return None
            return b.fully_connected(x, constant_like(b, found.operands[0], found.node.inputs[0]))

        return sweep(graph, read_as_stored) if target.has("fully_connected") else graph

    def _is_worth_deriving(self, b: Rewriter, node: Node) -> bool:
        if not node.inputs or least_bytes(node.output) < _LARGE_BYTES or node.output.data_type in FOUR_BIT:
            return False
        (x, *_), result = node.inputs, node.output
        derived = [value for value in node.inputs if self.derivation(b.constants[value])]
        match node.op:
            case "transpose":
                return True
            case "expand":  # A larger one is left to the graph, which may never hold it whole.
                return least_bytes(result) <= _EXPANDED_BYTES
            case "slice":
                return set(node.options["strides"]) == {1} and (bool(derived) or b.readers(x) > 1)
            case "cast":
                is_exact = result.data_type == "float32" or not {x.data_type, result.data_type} & {*FLOATS}
                return is_exact and BITS[result.data_type] > BITS[x.data_type]
            case "add" | "sub" | "mul":
                return result.data_type == "float32" and any(value.shape == result.shape for value in derived)
        return False

    def _derive(self, b: Rewriter, node: Node) -> Value:
        operands = [b.constants[x] for x in node.inputs]
        call = node.op, repr(node.options), *map(_memory, operands), *((x.shape, x.data_type) for x in node.inputs)
        if call not in self._results:
            (self._results[call],) = evaluate_constants(b, node)
            self._derivations[_memory(self._results[call])] = Derivation(node, operands)
        return constant_like(b, self._results[call], node.output)


def _memory(data: Array) -> Hashable:
    """A key for an array's memory, which is the same for every reshaped view of it."""
    return data.ctypes.data, data.nbytes, None if data.flags.c_contiguous else (data.shape, data.strides)


def _integer_weights(graph: Graph) -> set[Value]:
    """The dequantized operands of the nodes that stand between a `dequantize_linear` and a `quantize_linear`."""
    readers = collections.defaultdict[Value, list[Node]](list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)

    def is_quantized_next(value: Value) -> bool:
        return any(
            node.op == "quantize_linear" or (node.op in ("relu", "clamp") and is_quantized_next(node.output))
            for node in readers[value]
        )

    dequantized = {node.output: node for node in graph.nodes if node.op == "dequantize_linear"}
    kept: set[Value] = set()
    for node in graph.nodes:
        sources = [dequantized[value] for value in node.inputs if value in dequantized]
        has_activations = any(source.inputs[0] not in graph.constants for source in sources)
        if has_activations and node.op != "matmul" and is_quantized_next(node.output):
            kept.update(source.output for source in sources if _has_integer_kernels(source))
    return kept


def _has_integer_kernels(dequantize: Node) -> bool:
    """Whether the weight has 8 bits or more, and is quantized per tensor or per axis."""
    numbers, scale, _ = dequantize.inputs
    along = [count == size for count, size in zip(scale.shape, numbers.shape, strict=True) if count != 1]
    return numbers.data_type not in FOUR_BIT and (product(scale.shape) == 1 or along == [True])
