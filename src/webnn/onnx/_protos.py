"""Questions about ONNX's protobuf messages: their domains, subgraphs, names and sizes."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import TensorProto

# The engine's own domains, each with the version that onnxruntime 1.32 assumes if a model does not import it.
ENGINE_OPSETS = {"": 28, "ai.onnx.ml": 5, "com.microsoft": 1, "com.microsoft.nchwc": 1, "com.microsoft.experimental": 1}

_GRAPH_TYPES = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def custom_domains(proto: onnx.ModelProto) -> set[str]:
    """The domains of its nodes that the engine has no operators for."""
    return {domain_of(node) for graph in nested_graphs(proto.graph) for node in graph.node} - ENGINE_OPSETS.keys()


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute[:]:  # Protobuf's own iterator is slow.
        if attribute.type in _GRAPH_TYPES:
            yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph and its subgraphs at any depth, each before those inside it."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from nested_graphs(body)


def stored_tensors(node: onnx.NodeProto) -> Iterator[TensorProto]:
    """The tensors in a node's attributes, and the initializers of its subgraphs, but not what their nodes hold."""
    sparse: list[onnx.SparseTensorProto] = []
    for attribute in node.attribute:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    for graph in subgraphs(node):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def constant_names(graph: onnx.GraphProto) -> set[str]:
    return {tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))}


def constant_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The engine treats these as initializers."""
    return (x for x in graph.node if x.op_type == "Constant" and not domain_of(x) and x.output and x.attribute)


def local_names(graph: onnx.GraphProto) -> set[str]:
    made = {name for node in graph.node for name in node.output}
    return made | {info.name for info in graph.input} | constant_names(graph)


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs take from the scopes around them."""
    names = [name for name in node.input[:] if name]
    for graph in subgraphs(node):
        inner = [name for child in graph.node for name in names_read(child)] + [info.name for info in graph.output]
        local = local_names(graph)
        names += [name for name in inner if name not in local]
    return names


def fixed_size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    """Some exporters write -1 for a size that is not fixed."""
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
