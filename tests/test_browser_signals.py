"""The decompositions for images, volumes and signals in a browser."""

import numpy as np
from browser_runs import required_limits
from export_support import chrome_with_webnn
from onnx_support import assert_same, model

import webnn

NODES = [
    'Resize<mode = "cubic", axes = [2, 3]>(image, , , sizes)',
    'Resize<mode = "cubic", antialias = 1, exclude_outside = 1, axes = [2, 3]>(image, , , sizes)',
    'GridSample<mode = "nearest", padding_mode = "border">(image, grid)',
    'GridSample<padding_mode = "reflection", align_corners = 1>(image, grid)',
    "Conv<pads = [1, 1, 1, 1, 1, 1], strides = [2, 1, 1], group = 2>(volume, filter)",
    "ConvTranspose<pads = [1, 0, 1, 0, 1, 0], strides = [2, 2, 1], dilations = [2, 1, 1]>(volume, filter)",
    "AveragePool<kernel_shape = [3, 2, 2], strides = [2, 2, 2], pads = [1, 0, 0, 1, 0, 0], ceil_mode = 1>(volume)",
    'Resize<mode = "linear", axes = [2, 4], coordinate_transformation_mode = "align_corners">(volume, , , long)',
    "STFT(signal, step, window)",
    "DFT<inverse = 1, onesided = 1>(theta, prime)",
]


def test_they_agree_with_the_reference(reference, tmp_path):
    numbers = np.random.default_rng(0)

    def normal(*shape):
        return numbers.standard_normal(shape, np.float32)

    proto = model(
        f"""g(float[n, 2, h, w] image, float[n, 3, 2] theta, float[n, 2, 6, rows, 5] volume, float[n, t, 1] signal)
        => ({", ".join(f"float[] y{i}" for i in range(len(NODES)))}) {{
        shape = Shape(image)  matrix = Transpose<perm = [0, 2, 1]>(theta)  grid = AffineGrid(matrix, shape)
        {" ".join(f"y{i} = {node}" for i, node in enumerate(NODES))} }}""",
        sizes=[5, 12],
        long=[3, 300],
        filter=normal(2, 1, 3, 2, 2),
        step=40,
        window=normal(140),
        prime=131,
    )
    feeds = {"image": normal(2, 2, 14, 9), "theta": normal(2, 3, 2), "volume": normal(2, 2, 6, 4, 5)}
    feeds["signal"] = normal(2, 333, 1)
    feeds["image"][0, 0, 0, 0] = np.inf
    expected = webnn.onnx.InferenceSession(proto, reference).run(None, feeds)
    with chrome_with_webnn() as chrome, chrome.tab(tmp_path) as tab:
        for name, limits in {"required": required_limits(), "none": None}.items():
            webnn.export_js(proto, tmp_path / name, limits=limits)
            results = tab.run(feeds, f"/{name}/model.mjs", backend="webnn")
            for i, node in enumerate(NODES):
                assert_same([results[f"y{i}"]], [expected[i]], 5e-5, f"{node}, limits: {name}")
