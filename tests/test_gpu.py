"""What every GPU must do. `make test-webgpu` and `make test-cuda` run these, and the device-independent tests."""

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


def test_dlpack_gives_a_copy(context, tensors):
    context.write_tensor(tensors[0], [1, 2, 3])
    array = np.from_dlpack(tensors[0])
    context.write_tensor(tensors[0], [0, 0, 0])
    assert array.tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(tensors[0], copy=False)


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


def test_split_into_more_parts_than_a_shader_has_buffers(context):
    parts = run(context, lambda b, x: b.split(x, 20), x=f32(np.arange(20)))
    assert [part.item() for part in parts] == list(range(20))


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


@pytest.mark.parametrize("op", ["add", "pow"])  # WebGPU leaves `pow` to the CPU, which reads a copy of its inputs.
def test_a_repeated_dispatch_sees_what_was_written_since(context, b, tensors, op):
    x, y = b.input("x", [3]), b.input("y", [3])
    graph, (first, second, result) = b.build({"z": getattr(b, op)(x, y)}), tensors
    for number in (1, 2, 3):
        context.write_tensor(first, [number] * 3)
        context.write_tensor(second, [2] * 3)
        context.dispatch(graph, {"x": first, "y": second}, {"z": result})
        assert result.numpy().tolist() == pytest.approx([number + 2 if op == "add" else number**2] * 3)


@pytest.mark.parametrize("length", [5, 1 << 21])
def test_a_new_tensor_is_zeros_even_in_memory_that_was_used(context, length):
    for _ in range(3):
        tensor = context.create_tensor([length], "uint8", readable=True, writable=True)
        assert not tensor.numpy().any()
        context.write_tensor(tensor, np.full(length, 255, np.uint8))
        assert tensor.numpy().all()
        tensor.destroy()
