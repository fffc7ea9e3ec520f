"""Small ONNX models from text, and comparing a session with onnxruntime's."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import webnn
from webnn._runtime.graph import compile_graph


def model(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    proto = onnx.parser.parse_model(f"{header} {text}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return proto


def peer(source, *, optimized=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        source.SerializeToString() if isinstance(source, onnx.ModelProto) else source, options
    )


def assert_same(actual, expected, tolerance=1e-5, note=""):
    for a, e in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype), note
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance, err_msg=note)
        else:
            np.testing.assert_array_equal(a, e, err_msg=note)


def assert_matches_peer(source, *feeds, tolerance=1e-5, **options):
    session, theirs = webnn.onnx.InferenceSession(source, **options), peer(source)
    for feed in feeds:
        assert_same(session.run(None, feed), theirs.run(None, feed), tolerance)
    return session


def run_graph(graph, feeds, context):
    """The outputs of one of the importer's graphs, in order. Feeds that it does not take are left out."""
    results = context.compute(compile_graph("test", context, graph), {name: feeds[name] for name in graph.inputs})
    return list(results.values())


def kinds(session):
    return [partition.kind for partition in session.partitions]
