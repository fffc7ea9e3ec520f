"""What the ONNX Runtime back end hands to the engine, and the engine's faults that it steers around."""

import numpy as np
import pytest
from support import assert_close, f32, linux_only, python, run

import webnn
from webnn._backends.ort.lowering import to_onnx


def lowered(context, function):
    b = webnn.MLGraphBuilder(context)
    graph = b.build({"y": function(b)})._executable.graph
    return to_onnx(graph, "cpu")[0]


def op_types(context, function):
    return [node.op_type for node in lowered(context, function).model.graph.node]


def table(b):
    return b.input("table", [10, 4])


def integers(b, name="n"):
    return b.input(name, [4], "int32")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b: b.gather(table(b), b.constant([9, -10])), ["Gather"]),
        (lambda b: b.gather(table(b), b.reverse(b.constant([9, 0]))), ["Slice", "Gather"]),
        (lambda b: b.gather(table(b), b.range(0, 10, data_type="int64")), ["Range", "Cast", "Gather"]),
        (lambda b: b.gather(table(b), b.clamp(integers(b), min_value=0, max_value=9)), ["Clip", "Gather"]),
        (lambda b: b.gather(table(b), integers(b)), ["Clip", "Gather"]),
        (lambda b: b.gather(table(b), b.constant([10])), ["Clip", "Gather"]),
        (lambda b: b.div(integers(b), b.constant([-2, 1, 2, 3])), ["Div"]),
        (lambda b: b.div(integers(b), b.reverse(b.constant([2, 3, 4, 5]))), ["Slice", "Div"]),
        (lambda b: b.div(table(b), b.constant(0.0)), ["Div"]),
        (lambda b: b.where(b.greater(n := integers(b), m := integers(b, "m")), n, m), ["Greater", "Where"]),
    ],
)
def test_a_guard_is_there_only_when_it_is_needed(cpu, function, expected):
    assert op_types(cpu, function) == expected


def test_weights_stay_out_of_the_protobuf_and_are_not_copied(cpu):
    tensor = cpu.create_constant_tensor(np.ones((512, 512), np.float32))
    e = lowered(cpu, lambda b: b.matmul(b.input("x", [1, 512]), b.constant(tensor)))
    (weight,) = e.weights.values()
    assert e.model.ByteSize() < 1000
    assert np.shares_memory(weight, tensor._storage.buffer.array)


@linux_only
def test_a_graph_over_two_gigabytes_builds_and_runs():
    script = """
        import numpy as np, webnn
        context = webnn.create_context()
        b = webnn.MLGraphBuilder(context)
        rows = b.input("rows", [2], "int32")
        column = np.arange(300_000, dtype=np.float32)[:, None]
        tables = [b.constant(np.broadcast_to(column + k, (300_000, 1024))) for k in (0, 1)]
        graph = b.build({"y": b.add(*(b.gather(table, rows) for table in tables))})
        print(context.compute(graph, {"rows": [1, 299_999]})["y"][:, -1].tolist())
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / (2 * 300_000 * 4096) < 1.2)
    """
    assert python(script).splitlines() == ["[3.0, 599999.0]", "True"]


def test_a_long_graph_needs_no_recursion(context):
    def count(b, x):
        one = b.constant(1.0)
        for _ in range(20_000):
            x = b.add(x, one)
        return x

    assert run(context, count, x=f32([0])).tolist() == [20_000]


def test_folding_does_not_change_a_shared_constant(cpu):
    filter = cpu.create_constant_tensor(np.ones((32, 32, 1, 1), np.float32))
    x = np.ones((1, 32, 1, 1), np.float32)
    scaled = run(cpu, lambda b, x: b.mul(b.conv2d(x, b.constant(filter)), b.constant(3.0)), x=x)
    assert (scaled.max(), run(cpu, lambda b, x: b.conv2d(x, b.constant(filter)), x=x).max()) == (96, 32)


def test_results_share_no_memory(context, b):
    x = b.input("x", [300])
    same = b.identity(x)
    graph = b.build({"a": same, "b": same, "c": b.identity(b.constant(np.ones(300))), "d": b.reshape(x, [3, 100])})
    given = np.zeros(300, np.float32)
    results = context.compute(graph, {"x": given})
    for step, array in enumerate(results.values()):
        array += step + 5
    assert [array.max() for array in (given, *results.values())] == [0, 5, 6, 8, 8]
    assert context.compute(graph, {"x": given})["c"].max() == 1


def normalized(b, x, *, flipped=False, power=2.0):
    def mean(y):
        return b.reduce_mean(y, axes=[3], keep_dimensions=True)

    centred = b.sub(mean(x), x) if flipped else b.sub(x, mean(x))
    deviation = b.sqrt(b.add(mean(b.pow(centred, b.constant(power))), b.constant(0.5)))
    return b.add(b.mul(b.div(centred, deviation), b.constant(np.arange(5.0))), b.constant(np.ones(5)))


def test_a_spelled_out_layer_normalization_is_one_kernel(cpu):
    assert op_types(cpu, lambda b: normalized(b, b.input("x", ["n", 3, 4, 5]))) == ["LayerNormalization"]


RAMP = np.arange(-60, 60, dtype=np.float32).reshape(2, 3, 4, 5)
SQUARE = np.arange(16, dtype=np.int8).reshape(4, 4)
OPTIMIZER_TRAPS = {
    "one over an integer": (
        lambda b, x: b.mul(b.div(b.constant(1), b.clamp(x, min_value=2)), b.abs(x)),
        np.int32([2, 8]),
    ),
    "a reversed layer normalization": (lambda b, x: normalized(b, x, flipped=True), RAMP),
    "a fourth-power layer normalization": (lambda b, x: normalized(b, x, power=4.0), RAMP),
    "a spelled-out layer normalization": (lambda b, x: normalized(b, x), RAMP),
    "a range that ends below zero": (lambda b, x: b.gather(b.neg(x), b.range(1, -1, -1, "int64")), RAMP),
    "a zero scale": (lambda b, x: b.quantize_linear(x, b.constant([0.0]), b.constant([3], "int8")), f32([0, 1])),
    "global pooling of infinities": (lambda b, x: b.max_pool2d(x), np.full((1, 16, 4, 4), -np.inf, np.float32)),
    "one exponent for all": (lambda b, x: b.pow(x, b.constant(0.5)), f32([-np.inf, -np.inf])),
    "integer relu and clamp": (lambda b, x: b.clamp(b.relu(x), max_value=6), np.int32([-1, 9])),
    "zeros before max pooling": (
        lambda b, x: b.max_pool2d(b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), window_dimensions=[2, 2]),
        RAMP,
    ),
    "transpose before resampling": (
        lambda b, x: b.transpose(
            b.resample2d(b.transpose(x, permutation=[0, 2, 3, 1]), mode="linear", scales=[2, 2]),
            permutation=[0, 3, 1, 2],
        ),
        RAMP,
    ),
    "transposes around blockwise scales": (
        lambda b, x: b.transpose(
            b.dequantize_linear(b.transpose(x), b.constant(RAMP[1, 1, :, :2]), b.constant(SQUARE[:, :2]))
        ),
        SQUARE,
    ),
}


@pytest.mark.parametrize("name", OPTIMIZER_TRAPS)
def test_the_optimizer_keeps_the_result(cpu, reference, name):
    function, x = OPTIMIZER_TRAPS[name]
    assert_close(run(cpu, function, x=x), run(reference, function, x=x))


@linux_only
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_running_out_of_memory_is_explained_and_the_context_lives(device):
    script = f"""
        import resource, webnn
        context = webnn.create_context(device="{device}", threads=1)
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [1])
        graph = b.build({{"y": b.reduce_sum(b.tile(x, [2**31 - 1], label="huge"))}})
        source, target = context.create_tensor([1]), context.create_tensor([], readable=True)
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        context.dispatch(graph, {{"x": source}}, {{"y": target}})
        compute = lambda: context.compute(graph, {{"x": [1]}})
        for attempt in (target.numpy, compute, lambda: context.create_tensor([2**31 - 1])):
            try:
                attempt()
            except webnn.Error as error:
                print(type(error).__name__, error)
        print(context.create_tensor([1], readable=True).numpy())
    """
    read, compute, create, after = python(script).splitlines()
    assert read.startswith(
        "OperationError read_tensor: the tensor's contents come from a dispatch that failed: tile [huge]: out of memory"
    )
    assert compute.startswith("OperationError compute: tile [huge]: out of memory")
    assert create.startswith("UnknownError create_tensor: out of memory")
    assert after == "[0.]"
