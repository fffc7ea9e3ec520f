"""`run_with_ort_values` and `IOBinding`, beside onnxruntime's."""

import gc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_support import assert_same, model, peer
from onnxruntime import IOBinding, OrtValue
from support import f32

import webnn
from webnn.onnx import InferenceSession
from webnn.onnx._session import steps_of

X = f32([1, -2, 3])
PAIR = model("g (float[n] x) => (float[n] y, bool[n] big) { y = Add(x, x)  big = Greater(x, w) }", w=f32(2))
MIXED = model("""g (float[n] x) => (int64[1, k] places, double[n] wide, string[n] text, float[] sum) {
    a = Relu(x)  places = NonZero(a)  wide = Cast<to = 11>(a)  text = Cast<to = 8>(a)  sum = ReduceSum<keepdims = 0>(x)
}""")


@pytest.fixture
def both(context):
    """Runs a program on our session of a model and on onnxruntime's, and returns its results, which must be equal."""

    def compare(proto, program):
        ours, theirs = program(InferenceSession(proto, context)), program(peer(proto))
        np.testing.assert_equal(ours, theirs)
        return ours

    return compare


def facts(values):
    assert all(isinstance(x, OrtValue) for x in values)
    return [(x.shape(), x.data_type(), x.device_name(), x.is_tensor(), x.numpy().tolist()) for x in values]


def at(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@pytest.mark.parametrize(("proto", "names"), [(PAIR, None), (PAIR, ["big"]), (MIXED, [])])
def test_run_with_ort_values(both, proto, names):
    def program(session):
        values = session.run_with_ort_values(names, {"x": OrtValue.ortvalue_from_numpy(X)})
        gc.collect()
        return facts(values)

    assert both(proto, program)


@pytest.mark.parametrize(
    "dtype", "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 double".split()
)
def test_ort_values_keep_their_type_and_shape(dtype):
    for x in (np.array(1, dtype), np.ones((2, 1), dtype), np.ones((0, 2), dtype)):
        proto = model("g (float x) => (y) { y = Identity(x) }")
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        proto.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", element, x.shape))
        value = OrtValue.ortvalue_from_numpy(x)
        assert facts(InferenceSession(proto).run_with_ort_values(None, {"x": value})) == facts([value])


def test_ort_values_carry_the_types_that_numpy_lacks(context):
    proto = model("g (bfloat16[n] x) => (bfloat16[n] y) { a = Cast<to = 1>(x)  b = Neg(a)  y = Cast<to = 16>(b) }")
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    session, value = InferenceSession(proto, context), OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)
    binding, out = session.io_binding(), np.zeros(3, ml_dtypes.bfloat16)
    binding.bind_ortvalue_input("x", *session.run_with_ort_values(None, {"x": value}))
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.BFLOAT16, [3], out.ctypes.data)
    session.run_with_iobinding(binding)
    assert out.tolist() == X.tolist()


@pytest.mark.parametrize(("proto", "names"), [(PAIR, ["big", "y"]), (MIXED, ["sum", "places", "wide"])])
def test_outputs_that_a_run_allocates(both, proto, names):
    def program(session):
        binding, seen = session.io_binding(), []
        for x in (X, X[:2], X[:0]):
            binding.clear_binding_inputs()
            binding.clear_binding_outputs()
            binding.bind_cpu_input("x", x)
            for name in names:
                binding.bind_output(name)
            binding.synchronize_inputs()
            assert session.run_with_iobinding(binding) is None
            binding.synchronize_outputs()
            seen += [binding.copy_outputs_to_cpu(), facts(binding.get_outputs()), binding.copy_outputs_to_cpu()]
            seen.append(facts([OrtValue(value) for value in binding.get_outputs_as_ortvaluevector()]))
        return seen

    assert both(proto, program)


def test_bound_memory_is_read_and_written_at_each_run(both):
    def program(session):
        binding, x, y, big, seen = session.io_binding(), X.copy(), np.zeros(3, "f"), np.zeros(3, bool), []
        value = OrtValue.ortvalue_from_numpy(x)
        for bind in [
            lambda: binding.bind_cpu_input("x", x),
            lambda: binding.bind_input("x", *at(x)),
            lambda: binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, [3], value.data_ptr()),
            lambda: binding.bind_ortvalue_input("x", value),
        ]:
            bind()
            binding.bind_output("y", *at(y))
            binding.bind_ortvalue_output("big", OrtValue.ortvalue_from_numpy(big))
            for _ in range(2):
                x[:] += 1
                session.run_with_iobinding(binding)
                seen.append([y.tolist(), big.tolist(), facts(binding.get_outputs()), binding.copy_outputs_to_cpu()])
        assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
        return seen

    assert both(PAIR, program)[-1][:2] == [[18, 12, 22], [True] * 3]


def test_onnxruntimes_own_constructor_makes_a_binding(both):
    def program(session):
        binding = IOBinding(session=session)
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return isinstance(binding, IOBinding), binding.copy_outputs_to_cpu()[0].tolist()

    assert both(PAIR, program) == (True, [2, -4, 6])
    assert type(IOBinding(peer(PAIR))) is IOBinding
    assert {name for name in vars(IOBinding) if name[0] != "_"} <= vars(webnn.onnx.IOBinding).keys()


def test_the_engine_writes_straight_into_bound_memory(cpu, monkeypatch):
    session, x, y = InferenceSession(PAIR, cpu), np.tile(X, 100_000), np.zeros(300_000, "f")
    program, seen = steps_of(session)[0][0].executable.program, []
    dispatch = program.dispatch
    monkeypatch.setattr(program, "dispatch", lambda i, o, plan: (seen.extend([*i, *o]), dispatch(i, o, plan)))
    binding = session.io_binding()
    binding.bind_input("x", *at(x))
    binding.bind_output("y", *at(y))
    session.run_with_iobinding(binding)
    assert {buffer.identity[0] for buffer in seen} >= {x.ctypes.data, y.ctypes.data}
    assert np.array_equal(y, 2 * x)


def test_large_bound_memory_may_be_an_input_too_and_must_fit(context):
    proto = model(
        "g (float[n] x) => (y, z) { y = Slice(x, a, b, c, a)  z = Greater(x, w) }",
        a=[-1],
        b=[-(2**62)],
        c=[0],
        w=f32(9),
    )
    session, x, z = InferenceSession(proto, context), np.arange(2**20, dtype="f"), np.zeros(2**20, bool)
    binding, before = session.io_binding(), x.copy()
    binding.bind_input("x", *at(x))
    binding.bind_output("y", *at(x))
    binding.bind_output("z", *at(z))
    session.run_with_iobinding(binding)
    assert_same([x, z], [before[::-1], before > 9])
    binding.bind_output("y", *at(before[1:]))
    with pytest.raises(webnn.ValidationError, match=r"output 'y' .*shape \[1048576\].*\[1048575\]"):
        session.run_with_iobinding(binding)


def test_an_array_outlives_the_value_that_it_came_from(context):
    session, x = InferenceSession(PAIR, context), np.full(1000, 3, "f")
    arrays = [value.numpy() for value in session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(x)})]
    gc.collect()
    others = [session.run(None, {"x": -x}) for _ in range(5)]
    assert_same([*arrays, *others[-1]], [2 * x, x > 2, -2 * x, x < 2])


def test_a_later_run_writes_into_the_values_that_were_handed_out(both):
    def program(session):
        binding, x = session.io_binding(), X.copy()
        binding.bind_cpu_input("x", x)
        for name in ("wide", "text"):
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        values = binding.get_outputs()  # onnxruntime 1.32 crashes if it is asked to copy strings out.
        x *= 2
        session.run_with_iobinding(binding)
        return facts(values)

    assert both(MIXED, program)[0][-1] == [2, 0, 6]


def test_an_allocated_output_follows_the_shape_of_the_input(context):
    binding = (session := InferenceSession(PAIR, context)).io_binding()
    binding.bind_output("y")
    seen = []
    for x in (X, X[:1]):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        seen += binding.get_outputs()
    assert_same([value.numpy() for value in seen], [2 * X, 2 * X[:1]])


def test_one_buffer_may_be_an_input_and_an_output(context):
    proto = model("g (float[n] x) => (float[n] y) { y = Gather(x, order) }", order=[2, 0, 1])
    session, x = InferenceSession(proto, context), X.copy()
    tensor = context.create_tensor([3], readable=True, writable=True)
    context.write_tensor(tensor, X)
    for value in (OrtValue.ortvalue_from_numpy(x), tensor):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", value)
        for _ in range(2):
            session.run_with_iobinding(binding)
        assert value.numpy().tolist() == [-2, 3, 1]


def test_tensors_are_bound_as_ort_values_are(context):
    session, x = InferenceSession(PAIR, context), context.create_tensor([3], writable=True)
    y, big = context.create_tensor([3], readable=True), context.create_tensor([3], "uint8", readable=True)
    context.write_tensor(x, X)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    binding.bind_ortvalue_output("big", big)
    session.run_with_iobinding(binding)
    assert_same([y.numpy(), *binding.copy_outputs_to_cpu()], [2 * X, 2 * X, X > 2])
    assert [fact[1] for fact in facts(binding.get_outputs())] == ["tensor(float)", "tensor(bool)"]


def test_a_result_stays_in_its_tensor_until_its_memory_is_needed(context):
    session = InferenceSession(PAIR, context, preferred_output_location="ml-tensor")
    (once,) = session.run_with_ort_values(["y"], {"x": OrtValue.ortvalue_from_numpy(X)})
    (twice,) = session.run_with_ort_values(["y"], {"x": once})
    assert (type(once.tensor), twice.numpy().tolist()) == (webnn.MLTensor, [4, -8, 12])
    assert peer(PAIR).run_with_ort_values(["y"], {"x": twice})[0].numpy().tolist() == [8, -16, 24]
    twice.update_inplace(X)
    assert session.run_with_ort_values(["y"], {"x": twice})[0].numpy().tolist() == [2, -4, 6]


def test_an_output_on_the_device_is_fed_back_without_leaving_it(context):
    session, value = InferenceSession(PAIR, context), OrtValue.ortvalue_from_numpy(X)
    binding, on_gpu = session.io_binding(), context.device.kind == "gpu"
    for _ in range(3):
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", context.device.name if on_gpu else "cpu")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert (value.device_name(), value.numpy().tolist()) == (context.device.name if on_gpu else "cpu", [8, -16, 24])
    binding.bind_cpu_input("x", X)
    session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [2, -4, 6]


def test_an_output_for_a_gpu_is_left_on_the_host_by_a_session_on_the_cpu(cpu):
    for session in (InferenceSession(PAIR, cpu), peer(PAIR)):
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        assert facts(binding.get_outputs()) == [([3], "tensor(float)", "cpu", True, [2, -4, 6])]


def test_a_sequence_can_only_be_copied_out(context):
    session = InferenceSession(model("g (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x, x) }"), context)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    binding.copy_outputs_to_cpu()[0][0].fill(0)
    assert_same(binding.copy_outputs_to_cpu()[0], [X, X])
    with pytest.raises(webnn.NotSupportedError, match="'y' is a sequence"):
        binding.get_outputs()


SHORT, WIDE = np.zeros(2, "f"), np.zeros(3, "d")


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda b: b.bind_cpu_input("xx", X), webnn.ValidationError, "there is no input 'xx' .did you mean 'x'"),
        (lambda b: b.bind_output("x"), webnn.ValidationError, "there is no output 'x'"),
        (lambda b: b.bind_ortvalue_input("x", X), webnn.ValidationError, "must be bound to an OrtValue or an MLTensor"),
        (lambda b: b.bind_output("y", buffer_ptr=8), webnn.ValidationError, "needs an element_type and a shape"),
        (lambda b: b.bind_output("y", "gup"), webnn.NotSupportedError, "not on gup:0"),
        (lambda b: b.bind_output("y", "cann", *at(X)[1:]), webnn.NotSupportedError, "not on cann:0"),
        (lambda b: b.bind_input("x", "cpu", 0, "f", [-1], 8), webnn.ValidationError, "cannot be bound"),
        (lambda b: b.bind_input("x", "cpu", 0, "f", [3], 0), webnn.ValidationError, "cannot be bound"),
        (lambda b: b.bind_output("y", *at(SHORT)), webnn.ValidationError, r"output 'y' .*shape \[3\].*\[2\]"),
        (lambda b: b.bind_output("y", *at(WIDE)), webnn.ValidationError, "is float, but is bound to memory of double"),
        (lambda b: b.clear_binding_inputs(), webnn.ValidationError, "input 'x' is missing"),
        (lambda b: b.clear_binding_outputs(), webnn.ValidationError, "no output is bound"),
        (lambda b: b.get_outputs(), webnn.ValidationError, "'y' has no value"),
        (lambda b: InferenceSession(PAIR).run_with_iobinding(b), webnn.ValidationError, "not from this session"),
    ],
)
def test_misuse(context, misuse, error, message):
    binding = (session := InferenceSession(PAIR, context)).io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    with pytest.raises(error, match=message):  # noqa: PT012  (Some faults show only at the run.)
        misuse(binding)
        session.run_with_iobinding(binding)
    assert not SHORT.any()
