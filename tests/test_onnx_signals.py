"""ONNX's operators on images, volumes and signals. `test_composites.py` has the composites that they map to."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import signal_formulas as formulas
from onnx_support import assert_matches_peer, assert_same, kinds, model
from support import f32
from test_resize import FILL, MAPPINGS, position, resize, session_of

import webnn
from webnn.onnx import InferenceSession


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def single(inputs, node, opset=20, **weights):
    return model(f"g({inputs}) => (float[] y) {{y = {node}}}", opset, **weights)


def run(proto, context, **feeds):
    return InferenceSession(proto, context, fallback=False).run(None, feeds)[0]


# Cubic and antialiased resizing.


@pytest.mark.parametrize("mapping", [*MAPPINGS, "tf_crop_and_resize"])
def test_filters_at_dynamic_sizes(cpu, mapping):
    filters, region = [("cubic", 0, 0), ("cubic", 1, 1), ("linear", 1, 0)], (Fraction(-1, 10), Fraction(9, 10))
    more = ", antialias = {}, exclude_outside = {}, cubic_coeff_a = -0.5, extrapolation_value = {:.1f}"
    nodes = [resize("linear", mapping, more.format(*rest, FILL)).replace("linear", mode) for mode, *rest in filters]
    session = session_of("float[n] x, float[m] like", [f"{x}(x, roi, , s)" for x in nodes], cpu, roi=f32([-0.1, 0.9]))
    for old, new in itertools.product([1, 2, 7, 30], [1, 2, 5, 10, 33]):
        x, scale = normal(old), Fraction(new, old)
        places = [position(i, old, new, scale, mapping, region) for i in range(new)]
        kept = np.array([mapping != "tf_crop_and_resize" or 0 <= place <= old - 1 for place in places])
        for (mode, antialias, exclude), y in zip(
            filters, session.run(None, {"x": x, "like": normal(new)}), strict=True
        ):
            expected = formulas.filtered(
                x, itertools.compress(places, kept), scale if antialias else 1, mode, exclude, -0.5
            )
            np.testing.assert_allclose(y[kept], expected, atol=1e-5, err_msg=f"{mode} from {old} to {new}")
            assert (y[~kept] == FILL).all()


def test_cubic_positions_whose_numerators_pass_32_bits(cpu):
    x, new = normal(100_003), 150_001
    session = session_of("float[n] x, float[m] like", ['Resize<mode = "cubic">(x, , , s)'], cpu)
    (y,) = session.run(None, {"x": x, "like": normal(new)})
    places = [position(i, len(x), new, Fraction(new, len(x)), "half_pixel", None) for i in range(0, new, 500)]
    np.testing.assert_allclose(y[::500], formulas.filtered(x, places, 1, "cubic"), atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "arguments"),
    [
        ('mode = "cubic"', "scales"),
        ('mode = "linear", antialias = 1', "scales"),
        ('mode = "cubic", antialias = 1, keep_aspect_ratio_policy = "not_larger"', ", sizes"),
        ('mode = "linear", antialias = 1, exclude_outside = 1', ", sizes"),
    ],
)
def test_resizing_images(context, attributes, arguments):
    node = f"Resize<axes = [2, 3], {attributes}>(x, , {arguments})"
    proto = single("float[n, 2, 13, 10] x", node, scales=f32([0.6, 1.5]), sizes=[5, 7])
    session = assert_matches_peer(proto, {"x": normal(2, 2, 13, 10)}, context=context, fallback=False)
    assert len(session.run(None, {"x": normal(0, 2, 13, 10)})[0]) == 0


@pytest.mark.parametrize(("antialias", "new"), [(0, 90), (1, 10)])
def test_an_infinity_reaches_only_the_results_that_weigh_it(context, antialias, new):
    x, scale = normal(30), Fraction(new, 30)
    x[[0, 13]] = np.inf
    y = run(single("float[30] x", f'Resize<mode = "cubic", antialias = {antialias}>(x, , , s)', s=[new]), context, x=x)
    with np.errstate(invalid="ignore"):
        expected = formulas.filtered(
            x, [position(i, 30, new, scale, "half_pixel", None) for i in range(new)], scale, "cubic"
        )
    assert np.isfinite(expected).sum() >= 3
    np.testing.assert_allclose(y, expected, atol=1e-5)


# Grids.


@pytest.mark.parametrize(("mode", "opset"), [("nearest", 20), ("bilinear", 16), ("bicubic", 16)])
def test_far_points_and_infinite_pixels_stay_apart(context, mode, opset):
    x, grid = np.ones((1, 1, 8, 8), "f"), f32([np.inf, -np.inf, 1e30, -5, 0.3]).repeat(2).reshape(1, 1, 5, 2)
    x[..., 0, 0] = x[..., -1, -1] = np.inf
    proto = single("float[1, 1, 8, 8] x, float[1, 1, 5, 2] grid", f'GridSample<mode = "{mode}">(x, grid)', opset)
    np.testing.assert_allclose(run(proto, context, x=x, grid=grid).ravel(), [0, 0, 0, 0, 1], atol=1e-6)


@pytest.mark.parametrize(("image", "align"), [((4, 5), 0), ((3, 2, 4), 1)])
def test_an_affine_warp(context, image, align):
    rank, sizes = len(image), ", ".join("dhw"[: len(image)])
    proto = model(
        f"""g(float[n, 2, {sizes}] x, float[n, {rank}, {rank + 1}] theta) => (float[] grid, float[] y) {{
        s = Shape(x)  grid = AffineGrid<align_corners = {align}>(theta, s)
        y = GridSample<align_corners = {align}>(x, grid) }}"""
    )
    feeds = {"x": normal(3, 2, *image), "theta": normal(3, rank, rank + 1)}
    assert_matches_peer(proto, feeds, context=context, fallback=False)


# Volumes.


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad = "SAME_LOWER", strides = [2, 1, 2]>(x, w, v)',
        "Conv<group = 2, pads = [1, 0, 2, 0, 1, 1], dilations = [2, 1, 1]>(x, thin)",
        'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2, 1]>(x, w, v)',
        "ConvTranspose<group = 2, strides = [3, 1, 2], pads = [1, 0, 1, 2, 1, 0], output_padding = [2, 0, 1]>(x, w)",
        "MaxPool<kernel_shape = [2, 3, 2], strides = [2, 2, 2], dilations = [2, 1, 1], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3, 3, 2], pads = [1, 1, 0, 1, 1, 1], count_include_pad = 1>(x)",
        "GlobalMaxPool(x)",
        "BatchNormalization(x, v, v, v, v)",
        "InstanceNormalization(x, v, v)",
    ],
)
def test_volumes(context, node):
    weights = {"w": normal(2, 2, 3, 2, 2), "thin": normal(4, 1, 2, 2, 3), "v": f32([0.5, 2])}
    proto, x = single("float[n, 2, d, h, 6] x", node, **weights), normal(2, 2, 6, 5, 6)
    spoiled = x.copy()
    spoiled[0, 0, 0, 0, 0] = np.inf
    feeds = [{"x": x}, *[{"x": spoiled}] * node.startswith("Conv")]
    assert_matches_peer(proto, *feeds, context=context, fallback=False)


@pytest.mark.parametrize("outputs", [3, 200])
def test_the_matrix_of_zeros_that_pytorch_writes_for_no_bias(cpu, outputs):
    text = "g(float[1, 2, 3, 3, 3] x) => (float[] y) {bias = Expand(zero, shape)  y = Conv(x, w, bias)}"
    x, w = normal(1, 2, 3, 3, 3), normal(outputs, 2, 2, 2, 2)
    y = run(model(text, w=w, zero=f32(0), shape=[outputs, 2]), cpu, x=x)
    assert_same([y], [f32(formulas.conv3d(x, w, 1))])


def test_a_convolution_of_bytes_in_three_dimensions(context):
    x, w = np.uint8(abs(normal(1, 2, 4, 4, 4)) * 60), np.uint8(abs(normal(3, 2, 2, 3, 2)) * 60)
    text = "g(uint8[1, 2, 4, 4, 4] x) => (int32[] y) {y = ConvInteger<pads = [1, 0, 0, 1, 1, 0]>(x, w, zero)}"
    assert_matches_peer(model(text, w=w, zero=np.uint8(9)), {"x": x}, context=context, fallback=False)


# Spectra.


@pytest.mark.parametrize(
    ("opset", "node", "arguments"),
    [
        (17, "DFT(x)", (1, 6)),
        (17, "DFT<axis = -2, inverse = 1>(x, eight)", (2, 8, True)),
        (20, "DFT(x)", (2, 5)),
        (20, "DFT<inverse = 1, onesided = 1>(x, , one)", (1, 10, True, True)),
    ],
)
def test_the_axis_and_length_of_a_transform(context, opset, node, arguments):
    proto, x = single("float[n, 6, 5, 2] x", node, opset, one=1, eight=8), normal(2, 6, 5, 2)
    assert_same([run(proto, context, x=x)], [f32(formulas.dft(x, *arguments))])


@pytest.mark.parametrize("length", [20011, 2 * 3**9])
def test_a_long_transform_is_accurate_and_small(cpu, tmp_path, length):
    b, x = webnn.MLGraphBuilder(cpu), normal(1, length, 1)
    graph = b.build(webnn.onnx.load(single(f"float[1, {length}, 1] x", "DFT<onesided = 1>(x)"), b))
    y, expected = cpu.compute(graph, {"x": x})["y"], formulas.dft(x.astype(float), 1, length, onesided=True)
    assert np.linalg.norm(y - expected) < 1e-6 * np.linalg.norm(expected)
    webnn.export_onnx(graph, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 400 * length


@pytest.mark.parametrize("length", [2, 20, 131, 262])
def test_the_real_ends_of_a_spectrum_lie_above_the_branch_cut(context, length):
    x = normal(8, length, 1)
    x[0] = 0
    y = run(single(f"float[n, {length}, 1] x", "DFT(x)"), context, x=x)[:, [0] if length % 2 else [0, length // 2]]
    assert not y[0].any()
    assert np.all((y[1:, :, 1] > 0) & (y[1:, :, 1] < 1e-15))


@pytest.mark.parametrize(("step", "length", "parts"), [(4, 16, 1), (7, 10, 2), (15, 6, 1), (60, 150, 1)])
def test_a_spectrogram_of_any_length(context, step, length, parts):
    node, window = f"STFT<onesided = {2 - parts}>(x, step, window)", np.hanning(length).astype("f")
    session = InferenceSession(single(f"float[n, t, {parts}] x", node, step=step, window=window), context)
    assert kinds(session) == ["webnn"]
    for samples in (length, length + 3 * step + 2):
        x = normal(2, samples, parts)
        frames = np.stack([x[:, at : at + length] for at in range(0, samples - length + 1, step)], 1)
        expected = formulas.dft(frames * window[:, None].astype(float), 2, length, onesided=parts == 1)
        assert_same(session.run(None, {"x": x}), [f32(expected)])
    x[0, 0] = np.nan
    assert np.isnan(session.run(None, {"x": x})[0]).any(axis=(2, 3)).tolist() == [[True, *[False] * 3], [False] * 4]
    with pytest.raises(webnn.ValidationError, match="shorter than a frame"):
        session.run(None, {"x": x[:, : length - 1]})


@pytest.mark.parametrize(
    ("inputs", "node", "reason"),
    [
        ("float[1, n, 1] x", "DFT(x)", "is dynamic"),
        ("float[1, 8, 1] x", "DFT(x, huge)", "must be 1 to 1048576"),
        ("float[1, 8, 2] x", "DFT<onesided = 1>(x)", "requires real input"),
        ("float[1, 8, 1] x", "STFT(x, huge, , huge)", "shorter than a frame"),
        ("float[1, 1, 1, 5000000] x, float[1, 1, 1, 2] g", "GridSample(x, g)", "longer than the limit"),
        ("float[1, 1, 4, 4] x, float[1, 1, 1, 2] g", 'GridSample<mode = "area">(x, g)', "not one of"),
        ("float[1, 1, 2, 2, 2, 2] x", "Conv(x, x)", "it is 4-D"),
    ],
)
def test_what_is_beyond_the_limits_is_refused(cpu, inputs, node, reason):
    with pytest.raises(webnn.NotSupportedError, match=reason):
        InferenceSession(single(inputs, node, huge=2**21), cpu, fallback=False)
