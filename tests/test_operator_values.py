"""Every operator against values worked out from the spec's formulas, apart from both back ends."""

import math

import numpy as np
import pytest
from sampling import SPEC_OPERATORS
from support import assert_close, f32, run
from wpt import dtype

nan, inf = math.nan, math.inf


def typed(name):
    return lambda values: np.array(values, dtype(name))


f16, i4, i8, u8, i32, u32, i64, u64 = map(typed, "float16 int4 int8 uint8 int32 uint32 int64 uint64".split())
X = f32([-2, -0.5, 0, 3])
A, B = f32([1, 2, 3, nan]), f32([3, 2, 1, 1])
P, Q = u8([0, 0, 2, 255]), u8([0, 7, 0, 1])
M = f32([[1, -2, 3], [4, 5, -6]])
IMAGE = f32([[[[1, 2, 3], [4, 5, 6]]]])
ROW = f32([[[[1, 2, 3]]]])
HALF = 0.5  # A gate with no weights is half open.


def each(function):
    return f32([function(x) for x in X.tolist()])


def gru_step(x, h):
    return HALF * h + HALF * math.tanh(x + HALF * 2 * h)


def lstm_step(x, c):
    cell = HALF * c + HALF * math.tanh(x)
    return HALF * math.tanh(cell), cell


GRU = f32([[0], [0], [1]]), f32([[0], [0], [2]])
LSTM = f32([[0], [0], [0], [1]]), f32([[0], [0], [0], [0]])
PEEPED = HALF * 2 + HALF * math.tanh(1)

CASES = [
    ("add", [M, f32([10, 20, 30])], {}, f32([[11, 18, 33], [14, 25, 24]])),
    ("add", [i8([127]), i8([1])], {}, i8([-128])),
    ("add", [f16([65504]), f16([16])], {}, f16([inf])),
    ("sub", [u32([1]), u32([2])], {}, u32([2**32 - 1])),
    ("mul", [i64([2**31 + 1]), i64([2**31 + 1])], {}, i64([2**62 + 2**32 + 1])),
    ("div", [f32([1, 1, 0]), f32([4, 0, 0])], {}, f32([0.25, inf, nan])),
    ("div", [i32([7, -7, 7, -(2**31)]), i32([2, 2, 0, -1])], {}, i32([3, -3, 0, -(2**31)])),
    ("div", [i64([-(2**63), 5]), i64([-1, 0])], {}, i64([-(2**63), 0])),
    ("div", [u64([2**64 - 1, 5]), u64([2**64 - 1, 0])], {}, u64([1, 0])),
    ("max", [A, B], {}, f32([3, 2, 3, nan])),
    ("min", [B, A], {}, f32([1, 2, 1, nan])),
    ("pow", [f32([-2, 4, -8]), f32([3, 0.5, 0.5])], {}, f32([-8, 2, nan])),
    ("pow", [i64([3, 2, -1, 0, 2]), i64([39, -1, -3, 0, 64])], {}, i64([3**39, 0, -1, 1, 0])),
    ("equal", [A, B], {}, u8([0, 1, 0, 0])),
    ("not_equal", [A, B], {}, u8([1, 0, 1, 1])),
    ("greater", [A, B], {}, u8([0, 0, 1, 0])),
    ("greater_or_equal", [A, B], {}, u8([0, 1, 1, 0])),
    ("lesser", [A, B], {}, u8([1, 0, 0, 0])),
    ("lesser_or_equal", [A, B], {}, u8([1, 1, 0, 0])),
    ("logical_not", [P], {}, u8([1, 1, 0, 0])),
    ("logical_and", [P, Q], {}, u8([0, 0, 0, 1])),
    ("logical_or", [P, Q], {}, u8([0, 1, 1, 1])),
    ("logical_xor", [P, Q], {}, u8([0, 1, 1, 0])),
    *[("is_nan", [make([nan, -nan, inf, 0])], {}, u8([1, 1, 0, 0])) for make in (f32, f16)],
    *[("is_infinite", [make([nan, inf, -inf, 65504])], {}, u8([0, 1, 1, 0])) for make in (f32, f16)],
    *[
        ("round_even", [make([0.5, 1.5, -2.5, 2.6, nan, inf])], {}, make([0, 2, -2, 3, nan, inf]))
        for make in (f32, f16)
    ],
    ("where", [P, A, B], {}, f32([3, 2, 3, nan])),
    ("abs", [X], {}, each(abs)),
    ("neg", [i8([-128, 5])], {}, i8([-128, -5])),
    ("sign", [f32([nan, -3, 0, inf])], {}, f32([0, -1, 0, 1])),
    *[(name, [X], {}, each(getattr(math, name))) for name in "ceil floor cos sin tan erf exp tanh".split()],
    ("log", [X], {}, f32([nan, nan, -inf, math.log(3)])),
    ("sqrt", [X], {}, f32([nan, nan, 0, math.sqrt(3)])),
    ("reciprocal", [X], {}, f32([-0.5, -2, inf, 1 / 3])),
    ("identity", [u64([2**64 - 1])], {}, u64([2**64 - 1])),
    ("cast", [f32([nan, -1.9, 3e9, -inf])], {"data_type": "int32"}, i32([0, -1, 2**31 - 1, -(2**31)])),
    ("cast", [f32([-1, 2.0**63, 2.0**64])], {"data_type": "uint64"}, u64([0, 2**63, 2**64 - 1])),
    ("cast", [f16([300, -300])], {"data_type": "int8"}, i8([127, -128])),
    ("cast", [i32([-1, 391])], {"data_type": np.uint8}, u8([255, 135])),
    ("clamp", [f32([-inf, nan, inf])], {"min_value": 0}, f32([0, nan, inf])),
    ("clamp", [i32([-5, 0, 5])], {"min_value": -2.5, "max_value": nan}, i32([-2, 0, 5])),
    ("clamp", [i64([2**62])], {"max_value": 2**60 + 1}, i64([2**60 + 1])),
    ("relu", [f32([-1, nan, 2])], {}, f32([0, nan, 2])),
    ("leaky_relu", [X], {"alpha": 0.5}, f32([-1, -0.25, 0, 3])),
    ("prelu", [i32([-2, 3]), i32([[2], [5]])], {}, i32([[-4, 3], [-10, 3]])),
    ("elu", [X], {"alpha": 2}, each(lambda x: x if x > 0 else 2 * math.expm1(x))),
    ("gelu", [X], {}, each(lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))))),
    ("sigmoid", [f32([0, 2, inf, -inf, nan])], {}, f32([0.5, 1 / (1 + math.exp(-2)), 1, 0, nan])),
    ("hard_sigmoid", [X], {}, f32([0.1, 0.4, 0.5, 1])),
    ("hard_swish", [X], {}, f32([-2 / 6, -1.25 / 6, 0, 3])),
    ("linear", [X], {"alpha": 2, "beta": 1}, f32([-3, 0, 1, 7])),
    ("softplus", [f32([0, 1000])], {}, f32([math.log(2), 1000])),
    ("softsign", [X], {}, f32([-2 / 3, -1 / 3, 0, 0.75])),
    ("softmax", [f32([[1000, 1000, -inf]])], {"axis": 1}, f32([[0.5, 0.5, 0]])),
    ("reduce_sum", [M], {"axes": [1], "keep_dimensions": True}, f32([[2], [3]])),
    ("reduce_sum", [i64([2**53, 1, 2])], {}, i64(2**53 + 3)),
    ("reduce_sum", [i32([2**31 - 1, 1])], {}, i32(-(2**31))),
    ("reduce_sum", [f16([2048] + [1] * 8)], {}, f16(2056)),
    ("reduce_sum_square", [M], {"axes": []}, f32([[1, 4, 9], [16, 25, 36]])),
    ("reduce_l1", [M], {}, f32(21)),
    ("reduce_l2", [f16([300, 400])], {}, f16(500)),
    ("reduce_log_sum", [M], {}, f32(math.log(5))),
    ("reduce_log_sum_exp", [f32([[1000, 1000], [inf, nan]])], {"axes": [1]}, f32([1000 + math.log(2), nan])),
    ("reduce_mean", [M], {"axes": [0]}, f32([2.5, 1.5, -1.5])),
    ("reduce_max", [f32([[1, nan, 0], [1, 2, -inf]])], {"axes": [1]}, f32([nan, 2])),
    ("reduce_min", [u64([2**63 + 1, 2**63 - 1, 2**64 - 1])], {}, u64(2**63 - 1)),
    ("reduce_product", [i64([3**13] * 3)], {}, i64(3**39)),
    ("arg_max", [f32([[1, 5, 5], [9, nan, nan]])], {"axis": 1}, i32([1, 1])),
    ("arg_min", [M], {"axis": 0, "keep_dimensions": True, "output_data_type": "int64"}, i64([[0, 0, 1]])),
    ("cumulative_sum", [u32([1, 2, 3, 4])], {"axis": 0, "exclusive": True, "reversed": True}, u32([9, 7, 4, 0])),
    ("reshape", [M], {"new_shape": [3, 2]}, f32([[1, -2], [3, 4], [5, -6]])),
    ("expand", [f32([[1], [2]])], {"new_shape": [1, 2, 2]}, f32([[[1, 1], [2, 2]]])),
    ("transpose", [M], {}, f32([[1, 4], [-2, 5], [3, -6]])),
    ("reverse", [M], {"axes": [1]}, f32([[3, -2, 1], [-6, 5, 4]])),
    ("slice", [M], {"starts": [1, 0], "sizes": [1, 3], "strides": [1, 2]}, f32([[4, -6]])),
    ("concat", [[X, f32([9])]], {"axis": 0}, f32([-2, -0.5, 0, 3, 9])),
    ("split", [X], {"splits": [1, 3]}, [f32([-2]), f32([-0.5, 0, 3])]),
    ("tile", [i8([1, 2])], {"repetitions": [2]}, i8([1, 2, 1, 2])),
    *[
        (
            "pad",
            [i8([1, 2, 3])],
            {"beginning_padding": [2], "ending_padding": [1], "mode": mode, "value": 999},
            i8(values),
        )
        for mode, values in [
            ("constant", [127, 127, 1, 2, 3, 127]),
            ("edge", [1, 1, 1, 2, 3, 3]),
            ("reflection", [3, 2, 1, 2, 3, 2]),
        ]
    ],
    ("triangular", [M], {"upper": False, "diagonal": 1}, f32([[1, -2, 0], [4, 5, -6]])),
    ("gather", [X, i32([-1, 99, -99])], {}, f32([3, 3, -2])),
    ("gather", [X, u32(2**32 - 4)], {}, f32(3)),
    ("gather_elements", [M, i64([[2], [-3]])], {"axis": 1}, f32([[3], [4]])),
    ("gather_nd", [M, i32([[9, 9], [-9, 1]])], {}, f32([-6, -2])),
    ("scatter_elements", [X, i32([9, -4]), f32([7, 8])], {}, f32([8, -0.5, 0, 7])),
    ("scatter_nd", [M, i32([[5]]), f32([[7, 8, 9]])], {}, f32([[1, -2, 3], [7, 8, 9]])),
    ("matmul", [M[None], M.T], {}, f32([[[14, -24], [-24, 77]]])),
    ("gemm", [M, M], {"b_transpose": True, "alpha": 2, "beta": 3, "c": f32([1, 0])}, f32([[31, -48], [-45, 154]])),
    ("gemm", [f32([[1]]), f32([[1]])], {"c": f32(nan), "beta": 0}, f32([[nan]])),
    (
        "conv2d",
        [IMAGE, f32([[[[1, 10]]]])],
        {"padding": [0, 0, 1, 0], "strides": [1, 2]},
        f32([[[[10, 32], [40, 65]]]]),
    ),
    (
        "conv2d",
        [ROW, f32([[[[1, 10, 100]]]])],
        {"input_layout": "nhwc", "filter_layout": "hwio", "groups": 3},
        f32([[[[1, 20, 300]]]]),
    ),
    (
        "conv_transpose2d",
        [ROW, f32([[[[1, 10]]]])],
        {"strides": [1, 2], "output_padding": [0, 1], "bias": f32([1])},
        f32([[[[2, 11, 3, 21, 4, 31, 1]]]]),
    ),
    ("average_pool2d", [ROW], {"window_dimensions": [1, 2], "padding": [0, 0, 2, 0]}, f32([[[[0, 1, 1.5, 2.5]]]])),
    (
        "average_pool2d",
        [ROW],
        {"window_dimensions": [1, 2], "strides": [1, 2], "output_sizes": [1, 2]},
        f32([[[[1.5, 3]]]]),
    ),
    ("l2_pool2d", [IMAGE], {}, f32([[[[math.sqrt(91)]]]])),
    (
        "max_pool2d",
        [-ROW],
        {"window_dimensions": [1, 2], "strides": [1, 2], "padding": [0, 0, 1, 1], "output_shape_rounding": "ceil"},
        f32([[[[-1, -2, 0]]]]),
    ),
    ("max_pool2d", [u64([[[[2**64 - 1, 1, 2]]]])], {"window_dimensions": [1, 2]}, u64([[[[2**64 - 1, 2]]]])),
    ("resample2d", [ROW], {"sizes": [1, 2]}, f32([[[[1, 3]]]])),
    ("resample2d", [f32([[[[1, 2, 3, 4]]]])], {"scales": [1, 0.5]}, f32([[[[1, 3]]]])),
    ("resample2d", [f32([[[[0, 4]]]])], {"mode": "linear", "scales": [1, 2]}, f32([[[[0, 1, 3, 4]]]])),
    ("resample2d", [i8([[[[-1, 1]]]])], {"mode": "linear", "scales": [1, 2]}, i8([[[[-1, 0, 1, 1]]]])),
    (
        "batch_normalization",
        [M, f32([1, 1, 1]), f32([3, 3, 3])],
        {"epsilon": 1, "bias": f32([0, 0, 9])},
        f32([[0, -1.5, 10], [1.5, 2, 5.5]]),
    ),
    ("instance_normalization", [f32([[[[1, 5]]]])], {"epsilon": 0, "scale": f32([3])}, f32([[[[-3, 3]]]])),
    (
        "layer_normalization",
        [f32([[0, 0], [2, 2]])],
        {"epsilon": 0, "axes": [1, 0], "scale": f32([[1, 2], [3, 4]])},
        f32([[-1, -3], [2, 4]]),
    ),
    ("quantize_linear", [f32([0.25, 0.75, 900, nan]), f32([0.5]), u8([5])], {}, u8([5, 7, 255, 0])),
    ("quantize_linear", [f32([1, -99, 4, 99]), f32([1, 2]), i4([0, 1])], {}, i4([1, -8, 3, 7])),
    ("quantize_linear", [f32([1, 1e30]), f32([1]), i32([2**30 + 1])], {}, i32([2**30 + 2, 2**31 - 1])),
    ("dequantize_linear", [i4([[-8, 7, 1, 2]]), f16([[0.5, 2]]), i4([[0, -1]])], {}, f16([[-4, 3.5, 4, 6]])),
    ("dequantize_linear", [u32([0, 2**32 - 1]), f32([2]), u32([2**32 - 2])], {}, f32([-(2.0**33), 2])),
    ("gru_cell", [f32([[1]]), *GRU, f32([[0.25]])], {"hidden_size": 1}, f32([[gru_step(1, 0.25)]])),
    (
        "gru",
        [f32([[[1]], [[2]]]), *(w[None] for w in GRU)],
        {"steps": 2, "hidden_size": 1, "direction": "backward", "return_sequence": True},
        [f32([[[gru_step(1, gru_step(2, 0))]]]), f32([[[[gru_step(1, gru_step(2, 0))]]], [[[gru_step(2, 0)]]]])],
    ),
    (
        "gru",
        [f32([[[nan], [1]]]), *(w[None] for w in GRU)],
        {"steps": 1, "hidden_size": 1},
        [f32([[[nan], [gru_step(1, 0)]]])],
    ),
    (
        "lstm_cell",
        [f32([[1]]), *LSTM, f32([[0]]), f32([[2]])],
        {"hidden_size": 1},
        [f32([[x]]) for x in lstm_step(1, 2)],
    ),
    (
        "lstm",
        [f32([[[1]], [[2]]]), *(w[None] for w in LSTM)],
        {"steps": 2, "hidden_size": 1},
        [f32([[[x]]]) for x in lstm_step(2, lstm_step(1, 0)[1])],
    ),
    (
        "lstm",  # The output gate peeps at the previous cell state, 2.
        [f32([[[1]]]), *(w[None] for w in LSTM)],
        {"steps": 1, "hidden_size": 1, "initial_cell_state": f32([[[2]]]), "peephole_weight": f32([[0, 1, 0]])},
        [f32([[[math.tanh(PEEPED) / (1 + math.exp(-2))]]]), f32([[[PEEPED]]])],
    ),
]


def test_every_operator_has_a_case():
    assert sorted({case[0] for case in CASES}) == SPEC_OPERATORS


@pytest.mark.parametrize(("op", "operands", "options", "expected"), CASES, ids=[case[0] for case in CASES])
def test_value(context, op, operands, options, expected):
    arrays = operands[0] if op == "concat" else operands

    def call(b, **inputs):
        given = {name: b.constant(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
        return getattr(b, op)(*([list(inputs.values())] if op == "concat" else inputs.values()), **given)

    result = run(context, call, **{f"x{i}": array for i, array in enumerate(arrays)})
    for actual, wanted in zip(
        *((result, expected) if isinstance(expected, list) else ([result], [expected])), strict=True
    ):
        assert_close(actual, wanted)


def test_sigmoid_keeps_its_precision_far_below_zero(context):
    x = np.linspace(-100, 0, 1001, dtype=np.float32)
    exact = (1 / (1 + np.exp(-x.astype(float)))).astype(np.float32)
    np.testing.assert_array_max_ulp(run(context, lambda b, x: b.sigmoid(x), x=x), exact, 4)


def test_batch_normalization_does_not_cancel_near_the_mean(context):
    x, mean = f32([[1000.001, 999.999]]), f32([1000, 1000])
    result = run(context, lambda b, x, m: b.batch_normalization(x, m, b.constant([3.0, 3.0]), epsilon=0), x=x, m=mean)
    np.testing.assert_array_max_ulp(result, ((x.astype(float) - 1000) / math.sqrt(3)).astype(np.float32), 2)


def test_float16_is_rounded_for_comparisons_and_by_casts(context):
    operands = {"x": f16([2048]), "y": f16([1])}
    assert run(context, lambda b, x, y: b.equal(b.add(x, y), x), **operands).tolist() == [1]
    kept = context.device.name == "cpu"  # It stays in float32 between arithmetic operators.
    assert run(context, lambda b, x, y: b.sub(b.add(x, y), x), **operands).tolist() == [kept]
    assert run(context, lambda b, x: b.abs(b.cast(b.cast(x, "float16"), "float32")), x=f32([2049])).tolist() == [2048]
