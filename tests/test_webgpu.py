"""What is particular to WebGPU. `make test-webgpu` runs these."""

import numpy as np
import pytest
from onnx_support import model

import webnn


def test_it_is_reported_truthfully(context):
    device = context.device
    assert (device in webnn.devices(), device.kind, context.accelerated) == (True, "gpu", not device.software)
    if device.software:
        assert webnn.create_context().device != device
    assert context.op_support_limits()["preferredInputLayout"] == "nhwc"


def test_a_software_driver_is_taken_only_by_name(context):
    if not context.device.software:
        pytest.skip("this is a real GPU")
    with pytest.raises(webnn.NotSupportedError, match="taken only by name"):
        webnn.create_context(device="gpu")


def test_a_graph_says_which_nodes_were_left_to_the_cpu(context, double, b, cpu):
    x = b.input("x", [4])
    graph = b.build({"y": b.exp(b.pow(b.neg(x), x, label="power"))})
    assert (double.devices, graph.devices) == ([context.device], [context.device, cpu.device])
    assert [line.split("  # ")[1] for line in str(graph).splitlines() if "#" in line] == ["power (on the CPU)"]
    assert context.compute(graph, {"x": [0] * 4})["y"].tolist() == pytest.approx([np.e] * 4)


def test_an_allocation_that_the_device_refuses_is_an_error(context):
    if not context.device.software:
        pytest.skip("a real GPU may have the room")
    with pytest.raises(webnn.UnknownError, match="out of memory"):
        context.create_tensor([2**31 - 1])
    assert not context.create_tensor([5], "uint8", readable=True).numpy().any()


def test_empty_tensors_never_reach_a_kernel_that_needs_data(context, b):
    x = b.input("x", [webnn.MLDynamicDimension("n", 0), 2])
    graph = b.build({"y": b.reduce_sum(b.gemm(x, x, b_transpose=True, label="gram"))})
    with pytest.raises(webnn.OperationError, match=r"gemm \[gram\]: WebGPU cannot run it on an empty tensor"):
        context.compute(graph, {"x": np.zeros((0, 2))})


def test_a_dynamic_tensor_beyond_the_binding_limit_is_refused(context, b):
    graph = b.build({"y": b.reduce_sum(b.softmax(b.expand(b.input("x", ["n", 1]), ["n", 1024]), 1))})
    assert context.compute(graph, {"x": np.ones((2, 1))})["y"] == pytest.approx(2)
    with pytest.raises(webnn.OperationError, match=r"softmax: .* \[33000, 1024\], which takes over 128 MiB"):
        context.compute(graph, {"x": np.ones((33000, 1))})


def test_a_dynamic_tensor_that_is_always_beyond_the_binding_limit_goes_to_the_cpu(context, b, cpu):
    x = b.input("x", [rows := webnn.MLDynamicDimension("n", 33000), 1])
    graph = b.build({"y": b.reduce_sum(b.softmax(b.expand(x, [rows, 1024]), 1), axes=[1])})
    assert cpu.device in graph.devices
    assert context.compute(graph, {"x": np.ones((33000, 1))})["y"] == pytest.approx(1)


def test_a_session_says_where_its_partitions_run(context, cpu):
    proto = model("g (float[2, 2] x) => (float y) { n = Neg(x)  p = Pow(n, x)  y = Det(p) }")
    partitions = webnn.onnx.InferenceSession(proto, context).partitions
    assert [part.devices for part in partitions] == [[context.device, cpu.device], [cpu.device]]


def test_a_forked_child_is_refused_the_gpu(context, monkeypatch):
    monkeypatch.setattr(context._backend.gpu, "_process", 0)
    with pytest.raises(webnn.NotSupportedError, match="before this process was forked"):
        webnn.create_context(device="webgpu")
