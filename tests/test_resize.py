"""ONNX's Resize and WebNN's `resample2d`, against their formulas in exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import kinds, model
from support import f32, unavailable

import webnn
from webnn.onnx import InferenceSession

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
MODES = [*ROUNDINGS, "linear"]
MAPPINGS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn".split()
FILL = -7


def position(i, old, new, scale, mapping, region):
    match mapping:
        case "asymmetric":
            return i / scale
        case "align_corners":
            return Fraction(i * (old - 1), new - 1) if new > 1 else 0
        case "tf_half_pixel_for_nn":
            return i if scale == 1 else (i + HALF) / scale
        case "tf_crop_and_resize":
            start, end = region
            return (start + (end - start) * (Fraction(i, new - 1) if new > 1 else HALF)) * (old - 1)
        case "pytorch_half_pixel" if new == 1:
            return 0
    offset = old * HALF * (1 - new / (scale * old)) if mapping == "half_pixel_symmetric" else 0
    return offset + (i + HALF) / scale - HALF


def resized(x, new, mode, mapping="half_pixel", scale=None, region=None, at=None):
    """Along the first axis, at some of the positions or all."""
    old, result = len(x), []
    for i in range(new) if at is None else at:
        exact = position(i, old, new, scale or Fraction(new, old), mapping, region)
        place = min(max(exact, 0), old - 1)
        if region and place != exact:
            result.append(np.full_like(x[0], FILL))
        elif mode == "linear":
            weight = float(place % 1)
            result.append(x[math.floor(place)] * (1 - weight) + x[math.ceil(place)] * weight)
        else:
            result.append(x[ROUNDINGS[mode](place)])
    return np.array(result)


def signal(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def assert_exact(actual, expected, mode, note=""):
    assert actual.shape == expected.shape, note
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * (mode == "linear"), err_msg=str(note))


def resize(mode, mapping="half_pixel", more=""):
    how = 'mode = "linear"' if mode == "linear" else f'nearest_mode = "{mode}"'
    return f'Resize<{how}, coordinate_transformation_mode = "{mapping}"{more}>'


def session_of(inputs, nodes, context, opset=19, **weights):
    """With an output for each node. All must map to WebNN, for the engine's own Resize is inexact."""
    outputs = ", ".join(f"y{i}" for i in range(len(nodes)))
    body = "s = Shape(like) " * ("like" in inputs) + " ".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    proto = model(f"g({inputs}) => ({outputs}) {{{body}}}", opset, **weights)
    for output in proto.graph.output:
        output.type.tensor_type.elem_type = proto.graph.input[0].type.tensor_type.elem_type
    session = InferenceSession(proto, context)
    assert kinds(session) == ["webnn"]
    return session


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_dynamic_sizes(cpu, mapping):
    session = session_of("float[n] x, float[m] like", [f"{resize(m, mapping)}(x, , , s)" for m in MODES], cpu)
    for old, new in [*itertools.product([1, 2, 3, 4, 7, 10, 14], range(1, 21)), (26, 64), (150, 41)]:
        x = signal(old)
        for mode, y in zip(MODES, session.run(None, {"x": x, "like": signal(new)}), strict=True):
            assert_exact(y, resized(x, new, mode, mapping), mode, (mode, old, new))


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_fixed_sizes(context, mapping):
    x, cases = signal(14), list(itertools.product([1, 7, 14, 19, 28, 41, 42], MODES))
    nodes = [f"{resize(mode, mapping)}(x, , , s{new})" for new, mode in cases]
    session = session_of("float[14] x", nodes, context, **{f"s{new}": [new] for new, _ in cases})
    for (new, mode), y in zip(cases, session.run(None, {"x": x}), strict=True):
        assert_exact(y, resized(x, new, mode, mapping), mode, (mode, new))


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize(("size", "lengths"), [(90, [90]), ("n", [3, 10, 17, 90])])
def test_a_scale_is_the_fraction_that_it_stands_for(cpu, mapping, size, lengths):
    scales = list(map(Fraction, "2 3/2 1/3 7/10 11/10 9/7".split()))
    cases = list(itertools.product(range(len(scales)), ["floor", "round_prefer_floor", "linear"]))
    nodes = [f"{resize(mode, mapping)}(x, , s{at})" for at, mode in cases]
    session = session_of(f"float[{size}] x", nodes, cpu, **{f"s{at}": f32([float(s)]) for at, s in enumerate(scales)})
    for x in map(signal, lengths):
        for (at, mode), y in zip(cases, session.run(None, {"x": x}), strict=True):
            expected = resized(x, math.floor(len(x) * scales[at]), mode, mapping, scales[at])
            assert_exact(y, expected, mode, (mode, len(x), scales[at]))


@pytest.mark.parametrize(
    "scale", [0.35, 0.7, 0.9, 1.01, 1.1, 1.3, 2 / 3, 2.6, 0.999, 160 / 441, math.sqrt(2), 15001 / 10007]
)
def test_a_scale_gives_the_size_that_onnxruntime_does(cpu, scale):
    def sizes(declared, lengths):
        proto = model(f"g(float[{declared}] x) => (float[m] y) {{y = Resize(x, , s)}}", 19, s=f32([scale]))
        sessions = InferenceSession(proto, cpu), onnxruntime.InferenceSession(proto.SerializeToString())
        return [[len(session.run(None, {"x": signal(n)})[0]) for n in lengths] for session in sessions]

    for ours, theirs in (
        sizes("n", [*range(3, 400), 10007, 17001, 90518, 259599]),
        sizes(90, [90]),
        sizes(10007, [10007]),
    ):
        assert ours == theirs


@pytest.mark.parametrize("opset", [9, 10])
def test_upsample(context, opset):
    nodes = [f'{"Upsample" if opset == 9 else "Resize"}<mode = "{mode}">(x, s)' for mode in ("nearest", "linear")]
    session, x = session_of("float[n] x", nodes, context, opset, s=f32([1.1])), signal(50)
    for mode, y in zip(("floor", "linear"), session.run(None, {"x": x}), strict=True):
        assert_exact(y, resized(x, 55, mode, "asymmetric"), mode)


@pytest.mark.parametrize("scale", [2, 1.5, 1 / 3, 0.7, 1.6])
def test_scales_agree_with_pytorch(cpu, scale):
    try:
        import torch
    except ImportError:
        unavailable("PyTorch is not installed")
    forms = {
        resize("floor", "asymmetric"): {"mode": "nearest"},
        resize("linear"): {"mode": "linear"},
        resize("linear", "align_corners"): {"mode": "linear", "align_corners": True},
    }
    session = session_of("float[1, 1, n] x", [f"{form}(x, , s)" for form in forms], cpu, s=f32([1, 1, scale]))
    for x in (signal(1, 1, length) for length in range(4, 41)):
        for options, y in zip(forms.values(), session.run(None, {"x": x}), strict=True):
            expected = torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=scale, **options)
            assert_exact(y, expected.numpy(), options["mode"], (options, x.shape))


@pytest.mark.parametrize(("policy", "choose"), [("not_larger", min), ("not_smaller", max)])
@pytest.mark.parametrize(("declared", "shapes"), [("14, 2, 9", [(14, 9)]), ("h, 2, w", [(14, 9), (3, 14), (19, 6)])])
def test_keeping_the_aspect_ratio(context, policy, choose, declared, shapes):
    more = f', axes = [-1, 0], keep_aspect_ratio_policy = "{policy}"'
    nodes = [f"{resize(mode, more=more)}(x, , , s)" for mode in MODES]
    session = session_of(f"float[{declared}] x", nodes, context, s=[7, 19])
    for height, width in shapes:
        x, scale = signal(height, 2, width), choose(Fraction(19, height), Fraction(7, width))
        for mode, y in zip(MODES, session.run(None, {"x": x}), strict=True):
            expected = x
            for _ in range(2):
                expected = resized(expected, math.floor(len(expected) * scale + HALF), mode, scale=scale).T
            assert_exact(y, expected, mode, (mode, height, width))


@pytest.mark.parametrize("region", ["0 1", "2/5 3/5", "-1/10 6/5", "9/10 1/3"])
def test_cropping(cpu, region):
    region, mapping = list(map(Fraction, region.split())), "tf_crop_and_resize"
    nodes = [f"{resize(mode, mapping, f', extrapolation_value = {FILL}.0')}(x, roi, , s)" for mode in MODES]
    session = session_of("float[n] x, float[m] like", nodes, cpu, roi=f32(list(map(float, region))))
    for old, new in itertools.product([1, 2, 6, 11, 16], [1, 2, 5, 11, 14]):
        x = signal(old)
        for mode, y in zip(MODES, session.run(None, {"x": x, "like": signal(new)}), strict=True):
            assert_exact(y, resized(x, new, mode, mapping, region=region), mode, (mode, old, new))


@pytest.mark.parametrize(("mapping", "modes"), [("half_pixel", [*ROUNDINGS]), ("align_corners", MODES)])
def test_positions_whose_numerators_pass_32_bits(cpu, mapping, modes):
    x, new = signal(100_003), 150_001
    session = session_of("float[n] x, float[m] like", [f"{resize(m, mapping)}(x, , , s)" for m in modes], cpu)
    at = range(0, new, 500)
    for mode, y in zip(modes, session.run(None, {"x": x, "like": signal(new)}), strict=True):
        assert_exact(y[::500], resized(x, new, mode, mapping, at=at), mode)


@pytest.mark.parametrize("declared", ["1, 1, 3, 1500", "1, 1, h, w"])
def test_a_long_linear_resize_of_a_model_keeps_the_engines_kernel(cpu, declared):
    proto = model(f"g(float[{declared}] x) => (y) {{y = {resize('linear')}(x, , , s)}}", 19, s=[1, 1, 5, 4100])
    proto.graph.output[0].type.tensor_type.elem_type = proto.graph.input[0].type.tensor_type.elem_type
    ours, theirs, feeds = InferenceSession(proto, cpu), proto.SerializeToString(), {"x": signal(1, 1, 3, 1500)}
    assert kinds(ours) == ["webnn"]
    np.testing.assert_array_equal(ours.run(None, feeds), onnxruntime.InferenceSession(theirs).run(None, feeds))


def test_a_long_linear_resample2d_is_exported_as_one_resize(cpu, tmp_path):
    b = webnn.MLGraphBuilder(cpu)
    y = b.resample2d(b.input("x", [1, 1, 1080, 1920]), mode="linear", sizes=[640, 640])
    webnn.export_onnx(b.build({"y": y}), tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Resize"]


def resampled(context, x, new, mode, dynamic):
    b = webnn.MLGraphBuilder(context)
    image = b.input("x", [1, 1, 1, "n" if dynamic else len(x)], x.dtype)
    graph = b.build({"y": b.resample2d(image, mode=mode, sizes=[1, new(image.shape[3])])})
    return context.compute(graph, {"x": x[None, None, None]})["y"].ravel()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("old", [14, 30_000])
@pytest.mark.parametrize("new", [lambda n: 3 * n, lambda n: 2 * n, lambda n: n * 19 // 14, lambda n: n // 2])
def test_resample2d(cpu, reference, dynamic, old, new):
    x, at = signal(old), range(0, new(old), 1 + old // 200)
    for mode, name in (("round_prefer_floor", "nearest-neighbor"), ("linear", "linear")):
        for context in (cpu, reference):
            assert_exact(resampled(context, x, new, name, dynamic)[at], resized(x, new(old), mode, at=at), mode)


@pytest.mark.parametrize("dynamic", [False, True])
def test_repeating_more_elements_than_float32_can_count(cpu, dynamic):
    x = np.resize(np.arange(251, dtype=np.uint8), 2**24 // 3 + 1000)
    assert np.array_equal(resampled(cpu, x, lambda n: 3 * n, "nearest-neighbor", dynamic), x.repeat(3))


def test_a_constant_is_resized_as_exactly_as_an_input(cpu):
    x, cases = signal(26), list(itertools.product(range(1, 64), ROUNDINGS))
    nodes = [f"{resize(mode)}(c, , , s{new})" for new, mode in cases] + ["Relu(x)"]
    session = session_of("float[26] x", nodes, cpu, c=x, **{f"s{new}": [new] for new, _ in cases})
    for (new, mode), y in zip(cases, session.run(None, {"x": x}), strict=False):
        assert_exact(y, resized(x, new, mode), mode, (mode, new))
