"""What is particular to a GPU. `make test-webgpu` runs these, and the device-independent tests, on WebGPU."""

import collections
import weakref
from concurrent.futures import ThreadPoolExecutor

import audio
import numpy as np
import pytest
import semantic_search
import transcribe
from minilm import MiniLM, Tokens
from onnx_support import model
from sampling import SPEC_OPERATORS, Draw, arguments, first_operand, leader
from support import assert_close, f32, run
from test_differential import assert_agree
from test_transcribe import SENTENCE, speak, whisper, words  # noqa: F401  (Two are fixtures.)

import webnn
from webnn._backends.ort.memory import DeviceBuffer
from webnn._operators.support import camel_case


@pytest.fixture
def transfers(monkeypatch):
    """The shape of every copy between the host and the device, under "read" and "write"."""
    seen = collections.defaultdict(list)

    def counted(name, method):
        return lambda buffer, *args: (seen[name].append(buffer.shape), method(buffer, *args))[1]

    for name in ("read", "write"):
        monkeypatch.setattr(DeviceBuffer, name, counted(name, getattr(DeviceBuffer, name)))
    return seen


def test_it_is_reported_truthfully(context):
    device = context.device
    assert (device in webnn.devices(), device.kind, context.accelerated) == (True, "gpu", not device.software)
    assert (webnn.create_context().device == device) <= (not device.software)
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


def test_a_chain_of_graphs_and_sessions_moves_nothing_through_the_host(context, double, tensors, transfers):
    proto = model("g (float[n] x) => (float[n] y, float[n] same) { y = Neg(x)  same = Identity(x) }")
    session = webnn.onnx.InferenceSession(proto, context, preferred_output_location="ml-tensor")
    x, y, z = tensors
    context.write_tensor(x, [1, 2, 3])
    context.dispatch(double, {"x": x}, {"y": y})
    _, copy = session.run(None, {"x": y})
    (negated,) = session.run(["y"], {"x": copy})
    context.dispatch(double, {"x": negated}, {"y": z})
    assert z.numpy().tolist() == [-4, -8, -12]
    assert transfers == {"write": [(3,)], "read": [(3,)]}
    assert double.devices == [context.device]  # So the engine had no node to copy for, either.


def test_destroy_frees_device_memory(context):
    tensor = context.create_tensor([1 << 20])
    held, gpu = weakref.ref(tensor._storage.buffer._held), context._backend.gpu
    with gpu.exclusive(), ThreadPoolExecutor() as other:  # As if a graph were running.
        other.submit(tensor.destroy).result()
        assert (held(), len(gpu.released)) == (None, 1)
    assert not gpu.released


def test_an_allocation_that_the_device_refuses_is_an_error(context):
    if not context.device.software:
        pytest.skip("a real GPU may have the room")
    with pytest.raises(webnn.UnknownError, match="out of memory"):
        context.create_tensor([2**31 - 1])
    assert not context.create_tensor([5], "uint8", readable=True).numpy().any()


def test_dlpack_gives_a_copy(context, tensors):
    context.write_tensor(tensors[0], [1, 2, 3])
    array = np.from_dlpack(tensors[0])
    context.write_tensor(tensors[0], [0, 0, 0])
    assert array.tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(tensors[0], copy=False)


def test_empty_tensors_never_reach_a_kernel_that_needs_data(context, b):
    x = b.input("x", [webnn.MLDynamicDimension("n", 0), 2])
    graph = b.build({"y": b.reduce_sum(b.gemm(x, x, b_transpose=True, label="gram"))})
    with pytest.raises(webnn.OperationError, match=r"gemm \[gram\]: WebGPU cannot run it on an empty tensor"):
        context.compute(graph, {"x": np.zeros((0, 2))})


@pytest.mark.parametrize(
    "op",
    [lambda b, x: b.softmax(x, 1), lambda b, x: b.sqrt(b.pad(x, [0, 0], [0, 1])), lambda b, x: b.relu(b.mul(x, x))],
    ids=["softmax", "pad", "segmented"],
)
def test_a_tensor_beyond_the_binding_limit_is_computed_whole(context, cpu, op):
    def last_rows(b, x):
        return b.slice(op(b, b.expand(x, [33000, 1024])), [32990, 0], [10, 4])

    x = f32(np.linspace(1, 2, 1024))
    assert_close(run(context, last_rows, x=x), run(cpu, last_rows, x=x))


def test_a_dynamic_tensor_beyond_the_binding_limit_is_refused(context, b):
    graph = b.build({"y": b.reduce_sum(b.softmax(b.expand(b.input("x", ["n", 1]), ["n", 1024]), 1))})
    assert context.compute(graph, {"x": np.ones((2, 1))})["y"] == pytest.approx(2)
    with pytest.raises(webnn.OperationError, match=r"softmax: .* \[33000, 1024\], which takes over 128 MiB"):
        context.compute(graph, {"x": np.ones((33000, 1))})


def test_split_into_more_parts_than_a_shader_has_buffers(context):
    parts = run(context, lambda b, x: b.split(x, 20), x=f32(np.arange(20)))
    assert [part.item() for part in parts] == list(range(20))


def test_a_session_says_where_its_partitions_run(context, cpu):
    proto = model("g (float[2, 2] x) => (float y) { n = Neg(x)  p = Pow(n, x)  y = Det(p) }")
    partitions = webnn.onnx.InferenceSession(proto, context).partitions
    assert [part.devices for part in partitions] == [[context.device, cpu.device], [cpu.device]]


def test_a_forked_child_is_refused_the_gpu(context, monkeypatch):
    monkeypatch.setattr(context._backend.gpu, "_process", 0)
    with pytest.raises(webnn.NotSupportedError, match="before this process was forked"):
        webnn.create_context(device="webgpu")


def test_each_normalization_gets_its_own_epsilon(context, reference):
    x = f32(np.arange(48).reshape(1, 3, 4, 4) / 40)
    for op in ("instance_normalization", "layer_normalization"):
        for epsilon in (0.01, 0.5):
            actual, expected = (
                run(c, lambda b, x, op=op, e=epsilon: getattr(b, op)(x, epsilon=e), x=x) for c in (context, reference)
            )
            assert_close(actual, expected)


def test_log_sum_exp_does_not_overflow(context):
    x = f32([[1000, 1000], [-1000, -1000], [np.inf, 0], [-np.inf, -np.inf], [np.nan, 0]])
    actual = run(context, lambda b, x: b.reduce_log_sum_exp(x, axes=[1]), x=x)
    assert_close(actual, f32([1000 + np.log(2), np.log(2) - 1000, np.inf, -np.inf, np.nan]))


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_every_data_type_against_the_reference(context, reference, op):
    for seed in range(8):
        types = context.op_support_limits()[camel_case(op)][camel_case(leader(op))]["dataTypes"]
        d = Draw(f"{op} webgpu {seed}", types={leader(op): types[seed % len(types)]})
        assert_agree((reference, context), op, arguments(d, op, first_operand(d, op)), seed, dynamic=seed % 3 == 0)


def test_minilm_gives_the_cpus_results(context, cpu):
    minilm = MiniLM.load()
    tokens = Tokens()(semantic_search.SENTENCES[-2:])
    with webnn.use(context):
        actual = minilm.compile()(**tokens).numpy()
    with webnn.use(cpu):
        expected = minilm.compile()(**tokens).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_whisper_gives_the_cpus_transcript(context, whisper, speak):  # noqa: F811
    samples = audio.read(speak(SENTENCE))
    lines = list(transcribe.Whisper(context).transcribe(samples))
    assert (lines, words(*lines)) == (list(whisper.transcribe(samples)), words(SENTENCE))
