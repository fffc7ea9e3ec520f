"""Converters against onnxruntime, with constant parameters and dynamic sizes, which ONNX's node tests seldom have."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import assert_same, peer

import webnn

END = 2**63 - 1
CASES = {}


def case(*op_types):
    """A case returns a node's inputs and attributes. A `Fed` input is fed at run time, and any other is a constant."""

    def register(function):
        CASES.update(dict.fromkeys(op_types, function))
        return function

    return register


class Fed:
    def __init__(self, r, shape, dtype=np.float32, *, low=-9, high=9, fixed=()):
        numbers = np.random.default_rng(r.getrandbits(32))
        self.array = np.asarray(numbers.uniform(low, high, shape) / (4 if dtype == np.float32 else 1)).astype(dtype)
        self.fixed = fixed


def shape(r, least=1, most=4):
    return [r.randint(1, 6) for _ in range(r.randint(least, most))]


def axes_of(r, rank, least=1):
    return [axis - rank * r.randint(0, 1) for axis in r.sample(range(rank), r.randint(least, rank))]


def floats(r, *sizes):
    return Fed(r, sizes).array


def some(r, **options):
    return {name: value for name, value in options.items() if r.random() < 0.5}


@case("Slice")
def _(r, op):
    axes = axes_of(r, len(x := shape(r)))
    steps = [r.choice([1, 1, 2, -1, -2]) for _ in axes]
    starts = [r.choice([0, 1, -2, -9] if step > 0 else [-1, 3, 9, END]) for step in steps]
    ends = [r.choice([END, 3, -1, 9] if step > 0 else [-END, 0, -3]) for step in steps]
    return [Fed(r, x), starts, ends, axes, steps], {}


@case("Pad")
def _(r, op):
    x, mode = [r.randint(4, 6) for _ in range(r.randint(1, 3))], r.choice(["constant", "edge", "reflect", "wrap"])
    axes = axes_of(r, len(x))
    pads = [r.randint(-1 if mode == "constant" else 0, 3) for _ in axes * 2]
    return [Fed(r, x), pads, r.choice([None, np.float32(2), Fed(r, [])]), axes], {"mode": mode}


@case("Reshape")
def _(r, op):
    x = shape(r, 2)
    return [Fed(r, x), r.choice([[-1], [0, -1], [-1, x[-1]], [0, 0, -1, 1], x[::-1]])], {}


@case("Expand", "Tile")
def _(r, op):
    x = [r.choice([1, 3]) for _ in range(r.randint(1, 3))]
    return [Fed(r, x), [r.randint(1, 2) for _ in x] if op == "Tile" else [2, *(r.choice([1, 3]) for _ in x)]], {}


@case("Squeeze", "Unsqueeze", "Flatten", "Trilu")
def _(r, op):
    extra = {"Squeeze": [[1, -1]], "Unsqueeze": [[-1, 2]], "Flatten": [], "Trilu": [np.int64(r.randint(-2, 2))]}[op]
    attributes = {"Flatten": {"axis": r.randint(-4, 4)}, "Trilu": {"upper": r.randint(0, 1)}}.get(op, {})
    return [Fed(r, [3, 1, 4, 1]), *extra], attributes


@case(*(f"Reduce{name}" for name in "Sum Max Min Mean Prod L1 L2 LogSumExp SumSquare".split()))
def _(r, op):
    x = shape(r, 1, 3)
    return [Fed(r, x), np.int64(axes_of(r, len(x), 0))], some(r, keepdims=0, noop_with_empty_axes=1)


@case("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "CumSum", "LpNormalization")
def _(r, op):
    axis = axes_of(r, len(x := shape(r)))[0]
    if op == "CumSum":
        return [Fed(r, x), np.int64(axis)], some(r, exclusive=1, reverse=1)
    if op == "ArgMax":
        return [Fed(r, x, np.int32, low=0, high=3)], {"axis": axis, **some(r, select_last_index=1, keepdims=0)}
    return [Fed(r, x)], {"axis": axis}


def window(r, rank):
    kernel = [r.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, **some(r, strides=[r.randint(1, min(size + 1, 3)) for size in kernel])}
    if r.random() < 0.3:
        attributes["strides"] = [
            min(stride, size) for stride, size in zip(attributes.get("strides", kernel), kernel, strict=True)
        ]
        return attributes | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attributes | some(r, pads=[r.randrange(size) for size in kernel * 2], dilations=[r.randint(1, 2)] * rank)


@case("Conv", "ConvTranspose", "ConvInteger")
def _(r, op):
    group, attributes = r.randint(1, 2), window(r, rank := r.randint(1, 2))
    x, kernel = [2, 4, *(r.randint(6, 9) for _ in range(rank))], attributes["kernel_shape"]
    attributes["group"] = group
    if op == "ConvInteger":
        weights = Fed(r, [6, 4 // group, *kernel], np.uint8, low=0, high=255).array
        return [Fed(r, x, np.uint8, low=0, high=255, fixed=[1]), weights, np.uint8(7), np.uint8(130)], attributes
    if op == "Conv":
        return [Fed(r, x), floats(r, 6, 4 // group, *kernel), r.choice([None, floats(r, 6)])], attributes
    if "auto_pad" not in attributes:
        attributes["output_padding"] = [r.randrange(stride) for stride in attributes.get("strides", [1] * rank)]
    return [Fed(r, x), floats(r, 4, 3, *kernel)], attributes


@case("MaxPool", "AveragePool", "LpPool")
def _(r, op):
    attributes = window(r, rank := r.randint(1, 3))
    if "auto_pad" not in attributes:
        attributes |= some(r, ceil_mode=1) | (some(r, count_include_pad=1) if op == "AveragePool" else {})
    fixed = range(2, 5) if op == "AveragePool" and "auto_pad" in attributes else ()
    return [Fed(r, [2, 2, *(r.randint(6, 9) for _ in range(rank))], fixed=fixed)], attributes


@case("Resize")
def _(r, op):
    x, modes = [1, 2, *(r.randint(2, 7) for _ in range(r.randint(1, 3)))], ["half_pixel", "asymmetric", "align_corners"]
    attributes = {
        "mode": r.choice(["nearest", "linear"] if len(x) > 3 else ["nearest"]),
        "coordinate_transformation_mode": r.choice([*modes, "pytorch_half_pixel"]),
        "nearest_mode": r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    if r.random() < 0.5:
        return [Fed(r, x), None, np.float32([1, 1, *(r.choice([0.5, 1.5, 2, 4]) for _ in x[2:])])], attributes
    return [Fed(r, x, fixed=[0, 1]), None, None, [1, 2, *(r.choice([1, 2, 4, 8, 16]) for _ in x[2:])]], attributes


@case("Einsum")
def _(r, op):
    equation = r.choice(
        ["ij,jk", "bij,bkj->bki", "ii->i", "i,j->ji", "ijk->j", "...ij,...jk", "ij,jk,kl->li", "iji,j->"]
    )
    sizes = {letter: r.randint(2, 4) for letter in "bijkl."}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    dtype = r.choice([np.float32, np.int64])
    return [Fed(r, [sizes[letter] for letter in term], dtype) for term in terms], {"equation": equation}


@case("MatMul", "MatMulInteger")
def _(r, op):
    inner = r.choice([3, 700])
    a, b = r.choice([[inner], [2, inner], [3, 2, inner]]), r.choice([[inner, 4], [3, inner, 4]])
    if op == "MatMul":
        return [Fed(r, [*a[:-1], 3]), Fed(r, r.choice([[3], [*b[:-2], 3, 4]]))], {}
    left, right = (Fed(r, x, np.uint8, low=200, high=255, fixed=range(3)) for x in (a, b))  # Sums beyond 2**24.
    return [left, r.choice([right, right.array]), np.uint8(1), np.uint8(2)], {}


@case("GatherElements", "ScatterElements", "GatherND", "OneHot")
def _(r, op):
    if op == "GatherND":
        return [Fed(r, [2, 3, 4]), Fed(r, [2, 5, 1], np.int64, low=-3, high=3, fixed=[2])], {"batch_dims": 1}
    if op == "OneHot":
        return [Fed(r, [2, 3], np.int64), np.int64(5), np.float32([-1, 2])], {"axis": r.randint(-3, 2)}
    indices = np.array([r.sample(range(-2, 2), 2) for _ in range(r.randint(1, 3))])
    return [Fed(r, [3, 4]), indices, *([floats(r, *indices.shape)] if op == "ScatterElements" else [])], {"axis": 1}


@case("QuantizeLinear", "DequantizeLinear")
def _(r, op):
    sizes, attributes = r.choice(
        [([], {}), ([3], {"axis": 0}), ([3, 2], {"block_size": 4}), ([3, 4], {"block_size": 2})]
    )
    x = Fed(r, [3, r.choice([7, 8])], np.float32 if op == "QuantizeLinear" else np.int8, fixed=[1])
    return [x, np.asarray(abs(floats(r, *sizes)) + np.float32(0.1)), Fed(r, sizes, np.int8).array], attributes


@case("GRU", "LSTM")
def _(r, op):
    direction, rows = r.choice(["forward", "reverse", "bidirectional"]), 9 if op == "GRU" else 12
    count = 1 + (direction == "bidirectional")
    weights = [floats(r, count, *sizes) / 4 for sizes in ([rows, 2], [rows, 3], [2 * rows])]
    attributes = {"direction": direction, "hidden_size": 3} | (some(r, linear_before_reset=1) if op == "GRU" else {})
    return [Fed(r, [4, 2, 2]), *weights, None, r.choice([None, Fed(r, [count, 2, 3])])], attributes


@case("InstanceNormalization", "GroupNormalization", "BatchNormalization", "LayerNormalization", "LRN")
def _(r, op):
    x = [2, 4, 3, 5] if op == "LRN" else [2, 4, *shape(r, 1, 3), 4]
    vectors = [abs(floats(r, 4)) + 1 for _ in range({"BatchNormalization": 4, "LRN": 0}.get(op, 2))]
    return [Fed(r, x), *vectors], {"GroupNormalization": {"num_groups": 2}, "LRN": {"size": 3, "alpha": 0.5}}.get(
        op, {}
    )


@case("Clip", "Mod", "Pow", "PRelu", "DepthToSpace", "SpaceToDepth")
def _(r, op):
    if op == "Clip":
        return [Fed(r, [3, 4]), *(r.choice([None, np.float32(r.randint(-1, 1)), Fed(r, [])]) for _ in range(2))], {}
    if op == "Mod":
        return [Fed(r, [3, 4], np.int32), np.int32([-3, 3, -2, 5])], some(r, fmod=1)
    if op in ("Pow", "PRelu"):
        return [Fed(r, [3, 4]), np.int64([1, 2, 3, 0]) if op == "Pow" else floats(r, 3, 1)], {}
    return [Fed(r, [2, 8, 4, 6])], {"blocksize": 2} | (some(r, mode="CRD") if op == "DepthToSpace" else {})


def one_node_model(op, inputs, attributes, dynamic):
    graph, feeds = onnx.GraphProto(name=op, output=[onnx.ValueInfoProto(name="y")]), {}
    names = ["" if item is None else f"x{index}" for index, item in enumerate(inputs)]
    graph.node.append(helper.make_node(op, names, ["y"], **attributes))
    for name, item in zip(names, inputs, strict=True):
        if isinstance(item, Fed):
            feeds[name] = array = item.array
            sizes = [None if dynamic and axis not in item.fixed else size for axis, size in enumerate(array.shape)]
            graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), sizes))
        elif item is not None:
            graph.initializer.append(numpy_helper.from_array(np.asarray(item), name))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), feeds


@pytest.mark.parametrize("op", CASES)
def test_converter(context, op):
    for seed in range(40):
        inputs, attributes = CASES[op](random.Random(f"{op} {seed}"), op)
        model, feeds = one_node_model(op, inputs, attributes, dynamic=seed % 2)
        expected = peer(model).run(None, feeds)
        # WebNN has no fixed size of 0.
        session = webnn.onnx.InferenceSession(model, context, fallback=not expected[0].size)
        assert_same(session.run(None, feeds), expected, 2e-5, f"seed {seed}: {attributes}")


@pytest.mark.parametrize(("equation", "operands"), [("a,b->a,b", "x, x"), ("a1b->a1b", "x"), ("abc->abc", "x, x")])
def test_a_malformed_einsum_is_not_taken_for_a_copy(equation, operands):
    header = '<ir_version: 10, opset_import: ["": 21]> m (float[2, 2, 2] x) => (float[2, 2, 2] y)'
    model = onnx.parser.parse_model(f'{header} {{ y = Einsum <equation = "{equation}"> ({operands}) }}')
    with pytest.raises(webnn.NotSupportedError, match="Einsum"):
        webnn.onnx.InferenceSession(model, fallback=False)
