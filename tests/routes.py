"""The ways in which a graph can reach a device. Each takes a case, a context and a folder, and gives the outputs."""

from unittest import mock

import numpy as np
from random_graphs import replay

import webnn
from webnn import ops
from webnn._backends.ort import attention, lowering
from webnn._export.onnx_model import write_onnx
from webnn._formats.graphs import write_graph
from webnn._graph.data_types import unpack
from webnn._graph.signature import evaluate_shape
from webnn._runtime.graph import compile_graph


def compiled(case, context):
    return compile_graph("build", context, case.graph)


def computed(case, context, folder=None):
    return list(context.compute(compiled(case, context), case.feeds).values())


def without_rewrites(case, context, folder):
    with mock.patch.object(lowering, "optimize", lambda graph, *args, **options: graph):
        return computed(case, context)


def in_tiles(case, context, folder):
    """With the kernel for attention that otherwise only long sequences get."""
    with mock.patch.object(attention, "_TILED_SCORES", 1):
        return computed(case, context)


def dispatched(case, context, folder):
    """With tensors, in which a KV cache grows in place."""
    graph = compiled(case, context)
    shapes = graph.compute_shapes({name: array.shape for name, array in case.feeds.items()})

    def tensor(shape, data_type):  # An empty one can only be had through a dimension that may be 0.
        sizes = [size or webnn.MLDynamicDimension("empty", 0, 1) for size in shape]
        return context.create_tensor(sizes, data_type, readable=True, writable=True)

    inputs = {name: tensor(array.shape, array.dtype) for name, array in case.feeds.items()}
    outputs = {name: tensor(shapes[name], x.data_type) for name, x in graph.outputs.items()}
    for name, array in case.feeds.items():
        context.write_tensor(inputs[name], array)
    context.dispatch(graph, inputs, outputs)
    return [x.numpy() for x in outputs.values()]


def _as_function(case):
    graph, sizes = case.graph, case.sizes
    constants = {value: unpack(data, value.shape, value.data_type) for value, data in graph.constants.items()}

    def call(node, kwargs):
        if node.op == "range":  # Only a builder has it.
            return np.arange(*map(kwargs.get, ("start", "limit", "delta")), dtype=node.output.data_type)
        return getattr(ops, node.op)(**kwargs)

    return lambda *xs: replay(graph, constants | dict(zip(graph.inputs.values(), xs, strict=True)), call, sizes)


def eager(case, context, folder):
    with webnn.use(context):
        return [np.asarray(y) for y in _as_function(case)(*case.feeds.values())]


def traced(case, context, folder):
    with webnn.use(context):
        return [np.asarray(y) for y in webnn.function(_as_function(case))(*case.feeds.values())]


def saved(case, context, folder):
    write_graph("save", folder / "graph", case.graph)
    return list(context.compute(webnn.load(folder / "graph", context), case.feeds).values())


def exported(case, context, folder):
    write_onnx("export_onnx", folder / "model.onnx", case.graph)
    with webnn.onnx.InferenceSession(folder / "model.onnx", context) as session:
        return session.run(None, case.feeds)


ROUTES = computed, without_rewrites, dispatched, eager, traced, saved, exported


def has_fixed_form(case):
    """Whether it can be written with numbers for its sizes, as eager and traced calls are. A fixed size cannot be 0."""
    sizes, graph = case.sizes, case.graph
    values = [*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
    return all(all(evaluate_shape(value.shape, sizes)) for value in values)
