"""What a model is made of, found without compiling it: its operators by partition, its weights and its work."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import helper

from .._backends.ort.emitter import ELEMENT_TYPES
from .._graph.data_types import byte_length
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import evaluate_shape
from .._graph.sizes import Size, dimensions, evaluate, product
from .._operators.windows import rearranged
from ..onnx._foreign import Foreign, Scope
from ..onnx._importer import Importer
from ..onnx._inputs import chosen_sizes, declare_input, graph_inputs
from ..onnx._model import open_model, subgraphs
from ..onnx._partition import graph_of, stages
from ..onnx._tensor import DATA_TYPES, ImportBuilder, Tensor
from .feeds import usual_sizes
from .models import Model
from .ports import Port


@dataclass(frozen=True)
class Edge:
    key: Hashable  # The same where the value is made and where it is read.
    port: Port

    @classmethod
    def of(cls, item: Value | Tensor) -> Edge:
        return cls(item if isinstance(item, Value) else item.key, Port.of(item))


@dataclass(frozen=True)
class Call:
    """A WebNN operator, or an ONNX node that is left to the fallback for a `reason`."""

    op: str
    label: str
    partition: int
    inputs: Sequence[tuple[str, Edge]]
    outputs: Sequence[Edge]
    options: Mapping[str, object] = field(default_factory=dict)
    reason: str = ""


class Outline:
    def __init__(self, model: Model) -> None:
        self.partitions: list[str] = []  # The kind of each, in the order of `InferenceSession.partitions`.
        self.calls: list[Call] = []  # Each after those that it reads.
        self.uncounted = 0  # The calls whose FLOPs are not known.
        self._seen: set[Node] = set()
        if model.is_saved_graph:
            graph = model.source()
            self._declare(model, graph.inputs, graph.outputs)
            self.flops = self._add_graph(graph)
            weights = [(evaluate_shape(x.shape, {}), ELEMENT_TYPES[x.data_type]) for x in graph.constants]
        else:
            source, b = open_model(model.name), ImportBuilder()
            sizes = chosen_sizes(source, *model._overrides_and_bounds())
            inputs = {info.name: declare_input(b, info, sizes) for info in graph_inputs(source)}
            scope = Importer(source, b).scope(source.proto.graph, inputs)
            names = (info.name for info in source.proto.graph.output)
            self._declare(model, inputs, dict(zip(names, scope.results, strict=True)))
            self.flops = self._add_scope(scope, b)
            # Those of the file, since the import makes a copy of a tied weight where it folds a transpose.
            weights = [(tuple(x.dims), x.data_type) for x in _stored_tensors(source.proto.graph)]
        counts = [(math.prod(shape), element) for shape, element in weights]
        self.parameters = sum(count for count, _ in counts)
        self.parameter_bytes = sum(_stored_length(count, element) for count, element in counts)

    def _declare(self, model: Model, *sides: Mapping[str, Value | Tensor]) -> None:
        self.inputs, self.outputs = ({name: Edge.of(item) for name, item in side.items()} for side in sides)
        self.sizes = usual_sizes({name: edge.port for name, edge in self.inputs.items()}, model.dims)

    def _add_scope(self, scope: Scope, b: ImportBuilder) -> int:
        """Returns the FLOPs, as `_add_graph` does. Only one branch of an If runs, so the larger counts."""
        flops = 0
        for stage in stages(scope, b):
            if isinstance(stage.entries[0], Node):
                flops += self._add_graph(graph_of(stage, b)[0])
                continue
            partition = len(self.partitions)
            self.partitions.append("fallback")
            for node in (entry for entry in stage.entries if isinstance(entry, Foreign)):
                flops += max((self._add_scope(branch, b) for branch in node.branches or ()), default=0)
                self._add_foreign(node, partition)
        return flops

    def _add_graph(self, graph: Graph) -> int:
        self.partitions.append("webnn")
        flops = 0
        for node in graph.nodes:
            if node not in self._seen:  # One that reads only constants is in every partition that needs it.
                self._seen.add(node)
                names = (k for k, item in node.operands.items() for _ in (item if isinstance(item, tuple) else [item]))
                inputs = list(zip(names, map(Edge.of, node.inputs), strict=True))
                outputs = list(map(Edge.of, node.outputs))
                self.calls.append(Call(node.op, node.label, len(self.partitions) - 1, inputs, outputs, node.options))
            work = 2 * _multiplications(node)
            if all(dimension.name in self.sizes for dimension in dimensions(work)):
                flops += evaluate(work, dict(self.sizes))
            else:
                self.uncounted += 1
        return flops

    def _add_foreign(self, node: Foreign, partition: int) -> None:
        operands = list(node.inputs.items())
        if node.branches:  # Their own nodes read what they capture, so the If is shown choosing between their results.
            branches = zip(("then", "else"), node.branches, strict=True)
            operands = [("condition", node.condition), *((k, x) for k, branch in branches for x in branch.results)]
        else:
            self.uncounted += 1
        inputs, outputs = [(k, Edge.of(x)) for k, x in operands], list(map(Edge.of, node.outputs.values()))
        self.calls.append(Call(node.node.op_type, node.name, partition, inputs, outputs, reason=node.reason))


def _stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (sparse.values for sparse in graph.sparse_initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for body in subgraphs(node):
            yield from _stored_tensors(body)


def _stored_length(count: int, element: int) -> int:
    if element in DATA_TYPES:
        return byte_length(count, DATA_TYPES[element])
    known = element in helper.get_all_tensor_dtypes()  # The import does not look at a tensor that nothing reads.
    return count * helper.tensor_dtype_to_np_dtype(element).itemsize if known else 0


def _multiplications(node: Node) -> Size:
    """Those of matrix products, convolutions and recurrent layers, which is what a model's FLOPs usually count."""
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
