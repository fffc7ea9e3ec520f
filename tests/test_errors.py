"""Bad arguments: the spec's error at the call that caused it, with a message that names the cause."""

import math
from fractions import Fraction

import numpy as np
import pytest
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, first_operand
from support import refuses

import webnn
from webnn._operators.definition import OPERATORS

BUILDER_CALLS = [
    (
        lambda b, x: b.conv2d(x, x, groups=3, label="stem"),
        "conv2d [stem]: groups=3 does not divide the 8 input channels",
    ),
    (lambda b, x: b.conv2d(x, x, inputLayout="nhwc"), "no argument 'inputLayout' (did you mean 'input_layout'?)"),
    (lambda b, x: b.conv2d(x, x, [1, 1, 1, 1]), "options such as padding= go by keyword"),
    (lambda b, x: b.conv2d(x, x, input_layout="NCHW"), "input_layout is 'NCHW', which is not one of 'nchw', 'nhwc'"),
    (lambda b, x: b.conv2d(x, x, strides=2), "strides must be a list or tuple, not 2"),
    (lambda b, x: b.conv2d(x, x, strides=[1, 1.5]), "strides[1] must be an integer, not 1.5"),
    (lambda b, x: b.conv2d(x), "conv2d: the argument filter is missing"),
    (lambda b, x: b.add(x, 1), "b must be an MLOperand, not 1; wrap data in builder.constant()"),
    (lambda b, x: b.add(x, b.constant(1)), "add: b is int32, but a is float32"),
    (lambda b, x: b.add(x, b.constant([1.0] * 3)), "a [1, 8, 4, 4] and b [3] do not broadcast together"),
    (lambda b, x: b.softmax(x, -1), "axis is -1, outside the range 0 to"),
    (lambda b, x: b.softmax(x, 4, label="a\u202eb\n"), "softmax [a\\u202eb\\n]: axis=4 is out of range"),
    (lambda b, x: b.elu(x, alpha=math.inf), "alpha must be a finite number"),
    (lambda b, x: b.reduce_sum(x, keep_dimensions="no"), "keep_dimensions must be True or False"),
    (lambda b, x: b.is_nan(b.constant(1)), "a is int32, but must be one of float32, float16"),
    (lambda b, x: b.cast(x, "int4"), "only quantize_linear can produce"),
    (lambda b, x: b.reshape(x, [1] * 8 + [128]), "rank 9, but the limit is 8"),
    (lambda b, x: b.tile(x, [2**32 - 1] * 4), "but the limit is 2147483647"),
    (lambda b, x: b.concat([x] * 8193, 0), "8193 tensors, outside the range 1 to 8192"),
    (lambda b, x: b.split(x, 2**32 - 1), "outside the range 1 to 8192"),
    (lambda b, x: b.input("x", [1]), "input 'x': the builder already has an input of this name"),
    (lambda b, x: b.input("", [1]), "a name must be a non-empty string"),
    (lambda b, x: b.input("y", [2**16, 2**15]), "would have 2147483648 elements"),
    (lambda b, x: b.input("y", [2**31 - 1], "int64"), "would exceed maxTensorByteLength"),
    (lambda b, x: b.input("y", [1], np.float64), "which is not one of float32, float16"),
    (lambda b, x: b.constant(b._context.create_tensor([1])), "the tensor is not constant"),
    (lambda b, x: b.build({}), "at least one name"),
    (lambda b, x: b.build({"y": x}), "output 'y' is an input; pass it through identity()"),
    (lambda b, x: b.build({"y": b.constant(1)}), "output 'y' is a constant"),
    (lambda b, x: b.build({"y": b.split(x, 1)}), "output 'y' must be an MLOperand"),
    (lambda b, x: b.build({"y": webnn.MLGraphBuilder(b._context).constant(1)}), "belongs to another builder"),
]


@pytest.mark.parametrize(("call", "message"), BUILDER_CALLS, ids=[message for _, message in BUILDER_CALLS])
def test_a_refused_call_leaves_the_builder_usable(reference, call, message):
    b = webnn.MLGraphBuilder(reference)
    x = b.input("x", [1, 8, 4, 4])
    with refuses(message):
        call(b, x)
    assert list(b.build({"y": b.relu(x)}).inputs) == ["x"]


JUNK = [
    -1,
    0,
    2**32,
    10**400,
    2**1024 - 1,
    Fraction(10**400),
    memoryview(np.ones((2, 2), np.int32)),
    1.5,
    math.nan,
    "x",
    b"x",
    (),
    [0],
    [1, 2, 3, 4, 5],
    [2**32 - 1] * 2,
    [None],
    {},
    object(),
    True,
]


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_junk_in_any_argument_raises_only_validation_errors(reference, op):
    d, refused = Draw(op), 0
    kwargs = arguments(d, op, first_operand(d, op))
    operands = [np.zeros([2] * rank, data_type) for rank in range(6) for data_type in ("float32", "int32")]
    for name in [*OPERATORS[op].parameters, "label"]:
        for junk in JUNK + operands:
            try:
                Recording(reference, 0).call(op, {**kwargs, name: junk})
            except webnn.ValidationError as error:
                refused += str(error).startswith(op)
    assert refused >= len(JUNK)


def test_dispatch_checks(context, double, tensors):
    x, y, z = tensors
    z.destroy()
    other = webnn.create_context(device="reference")
    for inputs, outputs, message in [
        ({"X": x}, {"y": y}, "there is no input 'X'; input 'x' is missing. The graph's inputs are: 'x'"),
        ({"x": x}, {"yy": y}, "there is no output 'yy' (did you mean 'y'?)"),
        ({"x": x}, {}, "output 'y' is missing"),
        ([x], {"y": y}, "inputs must map names to values"),
        ({"x": np.zeros(3)}, {"y": y}, "input 'x' must be an MLTensor, not an array of shape [3]"),
        ({"x": x}, {"y": x}, "output 'y' is the same tensor as input 'x'"),
        ({"x": z}, {"y": y}, "input 'x' was destroyed"),
        ({"x": other.create_tensor([3])}, {"y": y}, "input 'x' belongs to another context"),
        ({"x": context.create_constant_tensor([1.0] * 3)}, {"y": y}, "input 'x' is a constant tensor"),
        ({"x": context.create_tensor([3], "int32")}, {"y": y}, "input 'x' is int32, but the graph's is float32"),
        ({"x": context.create_tensor([1, 3])}, {"y": y}, "input 'x' has shape [1, 3], but [3] is expected"),
        ({"x": x}, {"y": context.create_tensor([4])}, "output 'y' does not fit its tensor"),
    ]:
        with refuses(message):
            context.dispatch(double, inputs, outputs)
    with refuses("dispatch: the graph belongs to another context"):
        other.dispatch(double, {"x": x}, {"y": y})


def test_usage_flags_are_enforced(context):
    plain, constant = context.create_tensor([1]), context.create_constant_tensor([1.0])
    for tensor, remedy in ((plain, "create it with"), (constant, "a constant tensor never is")):
        with refuses(f"not readable; {remedy}"):
            context.read_tensor(tensor)
        with refuses(f"not writable; {remedy}"):
            context.write_tensor(tensor, [1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "refrence"}, webnn.NotSupportedError, "(did you mean 'reference'?)"),
        ({"device": "npu"}, webnn.NotSupportedError, "not available"),
        ({"device": 0}, webnn.ValidationError, "device must be"),
        ({"threads": 0}, webnn.ValidationError, "threads is 0"),
        ({"compute_policy": "fast"}, webnn.ValidationError, "not one of 'default'"),
        ({"compute_policy": "low-power", "power_preference": "high-performance"}, webnn.ValidationError, "contradicts"),
        ({"isolated": "yes"}, webnn.ValidationError, "isolated"),
        ({"cache_dir": 3}, webnn.ValidationError, "cache_dir must be a path"),
        ({"precision": "half"}, webnn.ValidationError, "precision is 'half'"),
    ],
)
def test_context_options(options, error, message):
    with refuses(message, error):
        webnn.create_context(**options)


def three_groups(x):
    """A `conv_transpose2d` that can run only if 3 divides the channels of `x`."""
    return x.conv_transpose2d(x.transpose(permutation=[1, 0, 2, 3]), groups=3, padding=[2] * 4, label="up")


UNDIVIDED = "conv_transpose2d [up]: groups=3 does not divide the"


@pytest.mark.parametrize("constant", [False, True])
def test_conv_transpose2d_groups_are_refused_at_build_if_the_node_is_used(context, b, constant):
    ones = np.ones((1, 4, 5, 5), np.float32)
    x = b.constant(ones) if constant else b.input("x", ones.shape)
    y = three_groups(x)
    assert y.shape == (1, 3, 5, 5)
    with refuses(f"build: {UNDIVIDED} 4 input channels"):
        b.build({"y": y.relu()})
    graph = b.build({"y": -x})
    assert (context.compute(graph, dict.fromkeys(graph.inputs, ones))["y"] == -1).all()


@pytest.mark.parametrize("call", [three_groups, webnn.function(three_groups)], ids=["eager", "traced"])
def test_conv_transpose2d_groups_are_refused_without_a_builder(context, call):
    with refuses(f"{UNDIVIDED} 4 input channels"):
        call(webnn.tensor(np.ones((1, 4, 5, 5), np.float32), context=context))


def test_conv_transpose2d_groups_are_checked_against_dynamic_channels(context, b, tmp_path):
    x = b.input("x", [1, "channels", 5, 5])
    never = three_groups(b.pad(b.tile(x, [1, 3, 1, 1]), [0, 1, 0, 0], [0] * 4))
    with refuses(f"build: {UNDIVIDED}"):
        b.build({"y": never})
    graph = b.build({"y": three_groups(x)})
    graph.save(tmp_path / "graph")
    for each in graph, webnn.load(tmp_path / "graph", context):
        assert context.compute(each, {"x": np.ones((1, 6, 5, 5), np.float32)})["y"].max() == 2 * 25
        with refuses(f"{UNDIVIDED} channels input channels, where channels = 4"):
            context.compute(each, {"x": np.ones((1, 4, 5, 5), np.float32)})
    with refuses(UNDIVIDED):
        webnn.export_js(graph, tmp_path / "site", dims={"channels": 4})
