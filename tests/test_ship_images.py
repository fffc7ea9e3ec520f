"""`webnn ship` for image-classification: pictures as Pillow has them, and scores as transformers' pipeline has them."""

import io
import json
import shutil
from importlib import resources

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from ship_support import BACKENDS, browser_with, results_in, ship, torch_and_transformers, webnn_ship
from sites import firefox_tab

from webnn._ship.repository import open_repository
from webnn._ship.tasks.image_classification import sample_picture
from webnn._ship.tasks.image_steps import FILTERS, ImageSteps, find_steps, load_processor

TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
SQUARE, EDGE = {"height": 32, "width": 32}, {"shortest_edge": 36}
ARCHITECTURES = {
    "ViT": ({**TRANSFORMER, "intermediate_size": 32}, "ViT", {"size": SQUARE}),
    "Dinov2": ({**TRANSFORMER, "image_size": 56}, "Bit", {"size": EDGE, "crop_size": SQUARE}),
    "MobileNetV2": ({"depth_multiplier": 0.1}, "MobileNetV2", {"size": EDGE, "crop_size": SQUARE}),
    "ConvNext": ({"hidden_sizes": [8, 8], "depths": [1, 1], "num_stages": 2}, "ConvNext", {"size": EDGE}),
}


def noise(height, width, channels=3):
    return Image.fromarray(np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8))


def saved(picture, kind, **options):
    picture.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def files_as_saved():
    """Pictures as cameras and editors save them."""
    turned, translucent = Image.Exif(), sample_picture().crop((100, 0, 400, 420))
    turned[0x0112] = 6
    translucent.putalpha(Image.linear_gradient("L").resize(translucent.size))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return {
        "wide.jpg": saved(sample_picture(), "JPEG", icc_profile=profile),
        "turned.jpg": saved(sample_picture(), "JPEG", exif=turned, progressive=True),
        "alpha.png": saved(translucent, "PNG"),
        "turned-alpha.png": saved(translucent, "PNG", exif=turned),
        "grey.png": saved(sample_picture().convert("L"), "PNG"),
        "palette.gif": saved(sample_picture(), "GIF"),
        "lossless.webp": saved(translucent, "WEBP", lossless=True),
        "dot.bmp": saved(noise(1, 1), "BMP"),
    }


def python_scores(model, contents):
    _, transformers = torch_and_transformers()
    classify = transformers.pipeline("image-classification", str(model), top_k=1000)
    return [classify(Image.open(io.BytesIO(content))) for content in contents]


def assert_same_scores(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours[0]["label"] == theirs[0]["label"]
        np.testing.assert_allclose([x["score"] for x in ours], [x["score"] for x in theirs[: len(ours)]], atol=1e-4)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    shutil.copytree(resources.files("webnn._ship") / "runtime", folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder of a model for each architecture, with the folder that it was shipped to."""
    torch, transformers = torch_and_transformers()
    root = tmp_path_factory.mktemp("tiny")
    for name, (settings, processor, sizes) in ARCHITECTURES.items():
        torch.manual_seed(0)
        config = getattr(transformers, f"{name}Config")(**settings, num_labels=7, initializer_range=0.3)
        getattr(transformers, f"{name}ForImageClassification")(config).save_pretrained(root / name)
        getattr(transformers, f"{processor}ImageProcessorPil")(**sizes).save_pretrained(root / name)
        ship(root / name, root / f"{name}-site")
    return {name: (root / name, root / f"{name}-site") for name in ARCHITECTURES}


def test_resizing_gives_pillows_bytes(runtime):
    shapes = [(97, 150), (301, 40), (5, 3), (1, 1), (36, 50), (900, 7), (6, 800), (124, 90), (125, 90)]
    geometries = [(36, (32, 32)), ((24, 40), (24, 40)), (20, (31, 26)), (None, (9, 12))]
    cases = [
        (noise(*shape, 4), ImageSteps(size, chosen, crop, [], None, None))
        for shape in shapes
        for size, crop in geometries
        for chosen in (Image.Resampling[name.upper()] for name in FILTERS)
    ]
    script = """async (cases) => {
        const {resizeAndCrop} = await import("/resampling.mjs");
        return Promise.all(cases.map(async ([address, width, height, settings]) => {
            const data = new Uint8Array(await (await fetch(address)).arrayBuffer());
            return [...resizeAndCrop({data, width, height}, settings)];
        }));
    }"""
    with browser_with("wasm") as chrome, chrome.tab(runtime) as tab:
        results = tab.call(script, [(tab.offer(x.tobytes()), *x.size, steps.settings()) for x, steps in cases])
    wrong = [
        (picture.size, steps.settings())
        for (picture, steps), result in zip(cases, results, strict=True)
        if result != steps.pixels(picture.convert("RGB")).ravel().tolist()
    ]
    assert wrong == []


def test_transparent_pixels_keep_their_colours_in_every_orientation(runtime):
    contents = []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        contents.append(saved(noise(3, 5, 4), "PNG", exif=exif))
    script = """async (addresses) => {
        const {readPicture} = await import("/pictures.mjs");
        return Promise.all(addresses.map(async (x) => [...(await readPicture(x)).data].filter((_, i) => i % 4 < 3)));
    }"""
    with browser_with("wasm") as chrome, chrome.tab(runtime) as tab:
        results = tab.call(script, list(map(tab.offer, contents)))
    upright = (ImageOps.exif_transpose(Image.open(io.BytesIO(content))) for content in contents)
    assert results == [list(picture.convert("RGB").tobytes()) for picture in upright]


@pytest.mark.parametrize("backend", BACKENDS)
def test_resnet_agrees_with_transformers(backend, resnet):
    site, contents, expected = resnet
    assert_same_scores(results_in(backend, site, contents), expected)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    contents = [files_as_saved()[name] for name in ("wide.jpg", "alpha.png")]
    expected = python_scores("microsoft/resnet-50", contents)
    ship("hf://microsoft/resnet-50", site := tmp_path_factory.mktemp("resnet"))
    return site, contents, expected


@pytest.mark.parametrize("backend", BACKENDS)
def test_other_architectures_and_files_agree(backend, tiny):
    contents = list(files_as_saved().values())
    for model, site in tiny.values():
        assert_same_scores(results_in(backend, site, contents), python_scores(model, contents))


def test_firefox_agrees(tiny):
    (model, site), contents = tiny["ViT"], list(files_as_saved().values())
    script = """async (addresses) => (await (await import("/pipeline.mjs")).pipeline())(addresses)"""
    with firefox_tab(site) as tab:
        assert_same_scores(tab.call(script, list(map(tab.offer, contents))), python_scores(model, contents))


def test_each_kind_of_source_is_read_and_others_are_named(tiny):
    (model, site), content = tiny["ViT"], saved(sample_picture(), "PNG")
    (site / "a.png").write_bytes(content)
    script = """async () => {
        const task = await (await import("/pipeline.mjs")).pipeline();
        const image = Object.assign(new Image(10, 10), {src: "/a.png"});
        const results = [await task(image, {topK: 2})];
        const canvas = Object.assign(document.createElement("canvas"), {width: 640, height: 420});
        const stream = canvas.captureStream();
        canvas.getContext("2d").drawImage(image, 0, 0);
        const pixels = canvas.getContext("2d").getImageData(0, 0, 640, 420);
        const video = Object.assign(document.createElement("video"), {muted: true, srcObject: stream});
        await video.play();
        results.push(...(await task(["/a.png", new URL("/a.png", location), canvas, pixels, video])));
        const bad = [[5], ["/missing.png"], [new Blob(["text"])], [video.cloneNode()], [canvas, {topK: 0}]];
        return [results, await Promise.all(bad.map((given) => task(...given).catch(String)))];
    }"""
    with browser_with("webnn") as chrome, chrome.tab(site) as tab:
        results, errors = tab.call(script, None)
    assert [len(x) for x in results] == [2, 5, 5, 5, 5, 5]
    assert_same_scores(results, python_scores(model, [content]) * 6)
    causes = "not a number", "status 404", "The Blob is not a picture", "HTMLVideoElement is not a picture", "topK must"
    assert [cause for cause, error in zip(causes, errors, strict=True) if cause not in error] == []


@pytest.mark.parametrize(
    ("processor", "options", "expected"),
    [
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}, (256, "bicubic", (224, 224), [0, 1, 2])),
        ("ConvNext", {"size": {"shortest_edge": 384}}, ((384, 384), "bicubic", (384, 384), [0, 1, 2])),
        ("DeiT", {}, ((256, 256), "bicubic", (224, 224), [0, 1, 2])),
        ("Levit", {}, (256, "bicubic", (224, 224), [0, 1, 2])),
        ("PoolFormer", {}, (248, "bicubic", (224, 224), [0, 1, 2])),
        ("EfficientNet", {"resample": 0, "size": SQUARE}, ((32, 32), "nearest", (32, 32), [0, 1, 2])),
        ("MobileViT", {"size": {"shortest_edge": 288}, "resample": 2}, (288, "bilinear", (256, 256), [2, 1, 0])),
        ("CLIP", {"do_resize": False, "crop_size": SQUARE}, (None, "nearest", (32, 32), [0, 1, 2])),
    ],
)
def test_the_steps_of_a_processor_are_found(processor, options, expected, tmp_path):
    _, transformers = torch_and_transformers()
    transformers.ViTConfig().save_pretrained(tmp_path)
    getattr(transformers, f"{processor}ImageProcessorPil")(**options).save_pretrained(tmp_path)
    repository = open_repository(str(tmp_path))
    steps = find_steps(repository, load_processor(repository))
    assert (*steps.settings().values(), steps.channels) == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"image_processor_type": "DonutImageProcessor", "size": SQUARE}, "does more than resize"),
        ({"image_processor_type": "BitImageProcessor", "size": EDGE | {"longest_edge": 99}}, "does more than resize"),
        ({"image_processor_type": "ViTImageProcessor", "do_resize": False}, "gives no fixed size of picture"),
        ({"image_processor_type": "Siglip2ImageProcessor"}, "does not give the model just one picture"),
        ({"image_processor_type": "ViTImageProcessor", "size": 48}, "fails in Python: Input image size (48*48)"),
        (None, "has no preprocessor_config.json"),
    ],
)
def test_processing_that_cannot_be_honoured_is_refused(settings, cause, tiny, tmp_path):
    model = shutil.copytree(tiny["ViT"][0], tmp_path / "model")
    (model / "preprocessor_config.json").unlink()
    if settings:
        (model / "preprocessor_config.json").write_text(json.dumps(settings))
    result = webnn_ship(model, tmp_path / "site")
    assert (result.exit_code, cause in result.output, (tmp_path / "site").exists()) == (2, True, False), result.output
