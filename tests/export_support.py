"""Finding a browser, and running a legalized graph as the exported module would."""

import contextlib

import numpy as np
from support import unavailable

import webnn
from webnn._export.browser import open_chrome
from webnn._export.browser_graph import for_browser
from webnn._graph.data_types import numpy_type
from webnn._runtime.graph import compile_graph, executable_of


@contextlib.contextmanager
def chrome_with_webnn():
    with contextlib.ExitStack() as stack:
        try:
            chrome = stack.enter_context(open_chrome())
            chrome.limits()
        except webnn.Error as error:
            unavailable(str(error))
        yield chrome


def published(load, *arguments):
    """The result of a function that downloads a model. Without that model the test is unavailable."""
    try:
        return load(*arguments)
    except (webnn.OperationError, ConnectionError) as error:
        unavailable(str(error))


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def build(context, function, **inputs):
    """The graph of `function(b, **operands)`, for inputs that are (shape, data type)."""
    b = webnn.MLGraphBuilder(context)
    result = function(b, **{name: b.input(name, *descriptor) for name, descriptor in inputs.items()})
    return b.build(result if isinstance(result, dict) else {"y": result})


def layers(context):
    """A graph with each kind of weight, one of them tied, and feeds for it."""
    numbers = np.random.default_rng(0)

    def network(b, image, ids):
        def weight(*shape):
            return b.constant(numbers.standard_normal(shape) / np.prod(shape[1:]) ** 0.5)

        table = weight(500, 96)
        pooled = b.reduce_mean(b.conv2d(image, weight(96, 5, 3, 3), bias=weight(96)).relu(), axes=[2, 3])
        return ((pooled + b.gather(table, ids)) @ weight(96, 96)).tanh() @ b.transpose(table)

    feeds = {"image": numbers.standard_normal((2, 5, 6, 6), np.float32), "ids": np.int32([3, 499])}
    return build(context, network, image=(["n", 5, 6, 6],), ids=(["n"], "int32")), feeds


def legalized(graph, target, dims=None):
    return for_browser(executable_of("test", graph).graph, dims, target)


def sizes_of(graph, feeds):
    axes = ((size, feeds[name].shape[axis]) for name, x in graph.inputs.items() for axis, size in enumerate(x.shape))
    return {size.name: actual for size, actual in axes if not isinstance(size, int)}


def is_within_ranges(result, feeds):
    return all(low <= value <= high for name, (low, high) in result.input_ranges.items() for value in feeds[name].flat)


def run_legalized(reference, result, feeds):
    def converted(array, like):
        return array.astype(numpy_type(like.data_type)).reshape(like.shape)

    inputs = {name: converted(feeds[name], value) for name, value in result.graph.inputs.items()}
    outputs = reference.compute(compile_graph("build", reference, result.graph), inputs)
    return {name: converted(array, result.outputs[name]) for name, array in outputs.items()}
