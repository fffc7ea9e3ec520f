"""What a model is made of, found without compiling it: its operators by partition, its weights and its FLOPs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from .._formats.onnx.emitter import ELEMENT_TYPES
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import evaluate_shape
from .._graph.sizes import Size, dimensions, evaluate, product
from .._operators.windows import rearranged
from .._passes.decomposition import without_composites
from .._passes.sizing import Partition
from ..onnx._foreign import Foreign, Scope
from ..onnx._model import stored_length
from ..onnx._partition import stages, subgraph
from ..onnx._protos import nested_graphs
from ..onnx._tensor import ImportBuilder
from .models import Model
from .output import UserError
from .ports import Port, ports
from .sizing import choose_sizes

# What FLOPs are counted over: a partition, or the branches of an If, each of which is a list of the same.
_Work: TypeAlias = "Graph | list[list[_Work]]"


@dataclass(frozen=True)
class Call:
    """A WebNN operator, or an ONNX node that falls back to ONNX Runtime, with the `reason` why."""

    op: str
    label: str
    partition: int
    inputs: Sequence[tuple[str, Port]]
    outputs: Sequence[Port]
    options: Mapping[str, object] = field(default_factory=dict)
    reason: str = ""


class Outline:
    def __init__(self, model: Model) -> None:
        self.partitions: list[str] = []  # The kind of each, in the order of `InferenceSession.partitions`.
        self.calls: list[Call] = []  # In topological order.
        self.uncounted = 0  # The number of calls whose FLOPs are not known.
        self._listed: set[Value] = set()
        self._graphs: list[Partition] = []
        if model.is_graph:
            graph = model.graph(keep_unused=True)
            self.inputs, self.outputs = ports(graph.inputs), ports(graph.outputs)
            work: list[_Work] = [self._add_graph(graph, in_branch=False)]
            weights = [(evaluate_shape(x.shape, {}), ELEMENT_TYPES[x.data_type]) for x in graph.constants]
        else:
            imported = model.imported()
            self.inputs, self.outputs = ports(imported.inputs), ports(imported.outputs)
            work = self._add_scope(imported.scope, imported.importer.b, in_branch=False)
            # Count the file's own tensors, since the importer copies a tied weight when it folds a transpose.
            weights = [(tuple(x.dims), x.data_type) for x in _stored_tensors(imported.importer.model.proto.graph)]
        self.sizes: dict[str, int] = {}
        self.sizing_error = ""  # The reason, if no valid sizes were found.
        try:
            self.sizes = choose_sizes(self.inputs, self._graphs, model.dims)
        except UserError as error:
            self.sizing_error = error.message
        self.flops = self._flops(work)
        counts = [(math.prod(shape), element) for shape, element in weights]
        self.parameters = sum(count for count, _ in counts)
        self.parameter_bytes = sum(stored_length(count, element) for count, element in counts)

    def _add_scope(self, scope: Scope, b: ImportBuilder, in_branch: bool) -> list[_Work]:
        work: list[_Work] = []
        for stage in stages(scope, b):
            if isinstance(stage.entries[0], Node):
                work.append(self._add_graph(subgraph(stage, b).graph, in_branch))
                continue
            partition = len(self.partitions)
            self.partitions.append("fallback")
            for node in (entry for entry in stage.entries if isinstance(entry, Foreign)):
                work.append([self._add_scope(branch, b, in_branch=True) for branch in node.branches or ()])
                self._add_foreign(node, partition)
        return work

    def _add_graph(self, graph: Graph, in_branch: bool) -> Graph:
        self.partitions.append("webnn")
        self._graphs.append(Partition(graph, in_branch))
        decomposed = without_composites(graph)  # Users know only the operators of the public API.
        # Other partitions refer to the outputs by their values from before the decomposition.
        original = dict(zip(decomposed.outputs.values(), graph.outputs.values(), strict=True))
        # A node that reads only constants is copied into several partitions, but is listed once.
        nodes = [node for node in decomposed.nodes if (node.origin or node).output not in self._listed]
        self._listed.update((node.origin or node).output for node in nodes)
        for node in nodes:
            roles = (k for k, item in node.operands.items() for _ in (item if isinstance(item, tuple) else [item]))
            inputs = [(role, Port.of(original.get(x, x))) for role, x in zip(roles, node.inputs, strict=True)]
            outputs = [Port.of(original.get(x, x)) for x in node.outputs]
            self.calls.append(Call(node.op, node.label, len(self.partitions) - 1, inputs, outputs, node.options))
        return decomposed

    def _flops(self, work: Sequence[_Work]) -> int:
        """Only one branch of an If runs, so the more expensive branch is counted."""
        flops = 0
        for item in work:
            if not isinstance(item, Graph):
                flops += max(map(self._flops, item), default=0)
                continue
            for count in map(_multiplications, item.nodes):
                if all(dimension.name in self.sizes for dimension in dimensions(count)):
                    flops += 2 * evaluate(count, dict(self.sizes))
                else:
                    self.uncounted += 1
        return flops

    def _add_foreign(self, node: Foreign, partition: int) -> None:
        operands = list(node.inputs.items())
        if node.branches:  # The branches' nodes are drawn inline, so the If is shown choosing between their results.
            branches = zip(("then", "else"), node.branches, strict=True)
            operands = [("condition", node.condition), *((k, x) for k, branch in branches for x in branch.results)]
        else:
            self.uncounted += 1
        inputs, outputs = [(k, Port.of(x)) for k, x in operands], list(map(Port.of, node.outputs.values()))
        self.calls.append(Call(node.node.op_type, node.name, partition, inputs, outputs, reason=node.reason))


def _stored_tensors(main: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for graph in nested_graphs(main):
        yield from graph.initializer
        yield from (sparse.values for sparse in graph.sparse_initializer)
        yield from (x.t for node in graph.node if node.op_type == "Constant" for x in node.attribute if x.HasField("t"))


def _multiplications(node: Node) -> Size:
    """The multiplications in a matrix product, convolution or recurrent layer. FLOPs usually count only those."""
    operands, options, first = node.operands, node.options, node.inputs[0].shape if node.inputs else ()
    match node.op:
        case "matmul" | "gemm":
            return product(node.output.shape) * first[0 if options.get("a_transpose") else -1]
        case "conv2d":
            return product((*node.output.shape, *rearranged(operands["filter"].shape, options["filter_layout"], "ihw")))
        case "conv_transpose2d":
            return product((*first, *rearranged(operands["filter"].shape, options["filter_layout"], "ohw")))
        case "gru" | "gru_cell" | "lstm" | "lstm_cell":
            weights = product(operands["weight"].shape) + product(operands["recurrent_weight"].shape)
            return product(first[:-1]) * weights
    return 0
