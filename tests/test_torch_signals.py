"""PyTorch's operators on images, volumes and signals, as its exporters write them, against PyTorch itself."""

import io
import itertools
import warnings

import numpy as np
import pytest
from export_support import chrome_with_webnn
from support import unavailable
from torch_support import Function

import webnn

try:
    import torch
    import transformers
    from torch.nn import functional as F
except ImportError:
    unavailable("PyTorch or transformers is not installed")

DYNAMIC = torch.export.Dim.DYNAMIC
WINDOW = torch.hann_window(16)
FILTER = torch.arange(144.0).sin().reshape(4, 2, 3, 2, 3)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_agree(actual, expected):
    for index, (x, y) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(np.asarray(x), y.detach(), rtol=2e-5, atol=2e-5, strict=True, err_msg=f"{index=}")


def resizing(x):
    return [
        F.interpolate(x, (7, 20), mode="bicubic"),
        F.interpolate(x, (7, 20), mode="bicubic", align_corners=True),
        F.interpolate(x, scale_factor=1.5, mode="bicubic"),
        F.interpolate(x[:, None], (2, 7, 20), mode="trilinear"),
    ]


def antialiasing(x):
    return [F.interpolate(x, (5, 12), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]


def warping(x):
    grid = F.affine_grid(x[:, 0, :2, :3], (x.shape[0], 3, 5, 6), align_corners=False)
    forms = itertools.product(("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (False, True))
    return [F.grid_sample(x, grid, *form) for form in forms]


def volumes(x):
    return [
        F.conv3d(x, FILTER, stride=(2, 1, 2), padding=1, dilation=(1, 2, 1), groups=2),
        F.conv_transpose3d(x, FILTER, stride=2, padding=1, output_padding=1),
        F.max_pool3d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool3d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool3d(x, 1),
        F.instance_norm(x),
        F.grid_sample(x, x[:, :3, :2].movedim(1, -1), align_corners=False),
    ]


def spectrograms(x):
    return [
        torch.view_as_real(torch.stft(x, 16, 4, window=WINDOW, return_complex=True)),
        torch.stft(x, 20, 5, 16, window=WINDOW, normalized=True, onesided=False, return_complex=True).abs(),
    ]


def spectra(x):
    spectrum = torch.fft.rfft(x)
    found = [spectrum, torch.fft.rfft(x, n=16, dim=1, norm="ortho"), torch.fft.fft2(x), torch.fft.ifft(spectrum)]
    return [
        *map(torch.view_as_real, found),
        spectrum.angle(),
        torch.fft.irfft(spectrum),
        torch.fft.irfft2(spectrum, s=(6, 9)),
    ]


@pytest.mark.parametrize(
    ("function", "example", "other"),
    [
        (antialiasing, (2, 3, 16, 13), (1, 3, 16, 13)),
        (volumes, (2, 4, 6, 5, 8), (1, 4, 6, 5, 8)),
        (spectrograms, (2, 100), (2, 57)),
        (spectra, (2, 6, 10), (3, 6, 10)),
    ],
)
def test_at_dynamic_sizes(cpu, function, example, other):
    dynamic = {axis: DYNAMIC for axis, size in enumerate(example) if size != other[axis]}
    f = webnn.from_torch(Function(function).eval(), (normal(*example),), dynamic_shapes=((dynamic,),), context=cpu)
    for x in (normal(*example), normal(*other)):
        assert_agree(f(x.numpy()), function(x))


def old_spectrogram(x):
    return [torch.stft(x, 16, 4, window=WINDOW, return_complex=False)]


@pytest.mark.parametrize(
    ("function", "shape"),
    [(resizing, (3, 16, 13)), (warping, (3, 6, 7)), (volumes, (4, 6, 5, 8)), (old_spectrogram, (100,))],
)
def test_files_of_the_torchscript_exporter(cpu, function, shape):
    file, x, options = io.BytesIO(), normal(3, *shape), {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That exporter is deprecated, as is the only form of `stft` that it takes.
        torch.onnx.export(Function(function), (normal(2, *shape),), file, dynamo=False, opset_version=20, **options)
        expected = function(x)
    session = webnn.onnx.InferenceSession(file.getvalue(), cpu, fallback=False)
    assert_agree(session.run(None, {"x": x.numpy()}), expected)


def test_dinov2_in_a_browser(tmp_path):
    """It resizes its position table to fit the image."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=70)
    model = transformers.Dinov2Model(config).eval()
    f = webnn.from_torch(model, (normal(2, 3, 42, 56),), dynamic_shapes=({0: DYNAMIC},))
    webnn.export_js(f, tmp_path / "site")
    with chrome_with_webnn() as chrome, chrome.tab(tmp_path / "site") as tab:
        for x in (normal(1, 3, 42, 56), normal(3, 3, 42, 56)):
            assert_agree(tab.run({"pixel_values": x.numpy()}, backend="webnn").values(), model(x).values())


def mistranslated(x):
    return [
        F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=(1.7, 1.02), mode="bicubic", antialias=True),
        F.interpolate(x, (7, 5), mode="bicubic", antialias=True, align_corners=True),
        F.adaptive_avg_pool3d(x[:, None], (2, 4, 5)),
        torch.fft.irfft(torch.fft.rfft(x, dim=2), 24, dim=2),
        1.0 - (x > 0).long(),
    ]


def test_what_the_exporter_gets_wrong_is_converted_rightly():
    function = webnn.from_torch(Function(mistranslated), (normal(2, 3, 16, 13),), dynamic_shapes=[({0: DYNAMIC},)])
    assert_agree(function(x := normal(3, 3, 16, 13)), mistranslated(x))
