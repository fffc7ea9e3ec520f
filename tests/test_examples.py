"""The examples, on real models, and the code in the docs."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import chat
import classify
import generate
import numpy as np
import onnxruntime
import pytest
import semantic_search
from hub import download
from minilm import MiniLM, Tokens
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from smollm import SmolLM
from support import unavailable

import webnn

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def model():
    try:
        return MiniLM.load(), download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except ConnectionError as error:
        unavailable(str(error))


def search(*arguments, **environment):
    command = [sys.executable, ROOT / "examples/semantic_search.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def test_minilm_matches_onnxruntime(context, model):
    minilm, path = model
    with webnn.use(context):
        embed, session = minilm.compile(), onnxruntime.InferenceSession(path)
    for sentences in (semantic_search.SENTENCES, ["word " * 300], [""]):
        tokens = Tokens()(sentences)
        feeds = {name: array.astype(np.int64) for name, array in tokens.items()}
        (hidden,) = session.run(None, {**feeds, "token_type_ids": np.zeros_like(feeds["input_ids"])})
        total = (hidden * feeds["attention_mask"][..., None]).sum(axis=1)
        expected = total / np.linalg.norm(total, axis=1, keepdims=True)
        np.testing.assert_allclose(embed(**tokens).numpy(), expected, rtol=0, atol=1e-4)


def test_the_search_ranks_the_answer_first(model, tmp_path):
    (tmp_path / "lines.txt").write_text("Stock prices fell.\r\n\r\nA kitten naps on the sofa.\r\n", encoding="utf-16")
    done = search("a sleeping cat", "--file", tmp_path / "lines.txt")
    assert [line[9:] for line in done.stdout.splitlines()[2:]] == ["A kitten naps on the sofa.", "Stock prices fell."]


def test_the_search_prints_what_its_streams_encoding_lacks(model):
    assert search("猫", "--top", "1", PYTHONIOENCODING="cp1252").stdout.startswith("\\u732b\n")


def test_offline_the_search_says_what_it_needs(tmp_path):
    done = search(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "needs a network connection" in done.stderr


def resnet18_in_numpy(w, x):
    def windows(x, size, stride, fill=0):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def unit(x, conv, norm, stride=1):
        y = np.tensordot(w[f"{conv}.weight"], windows(x, w[f"{conv}.weight"].shape[3], stride), ([1, 2, 3], [0, 3, 4]))
        scale, bias, mean, var = (w[f"{norm}.{k}"] for k in ("weight", "bias", "running_mean", "running_var"))
        return ((y.T - mean) / np.sqrt(var + 1e-5) * scale + bias).T

    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for name in (f"layer{layer}.{block}" for layer in "1234" for block in "01"):
        stride = 2 if f"{name}.downsample.0.weight" in w else 1
        y = unit(unit(x, f"{name}.conv1", f"{name}.bn1", stride).clip(0), f"{name}.conv2", f"{name}.bn2")
        x = (y + (unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x)).clip(0)
    return w["fc.weight"] @ x.mean((1, 2)) + w["fc.bias"]


def test_resnet18_labels_a_clock(model, tmp_path):
    picture = Image.new("RGB", (480, 400), "tan")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((70, 30, 410, 370), "white", "black", 12)
    for hour in range(1, 13):
        x, y = np.sin(hour * np.pi / 6), -np.cos(hour * np.pi / 6)
        draw.line([(240 + radius * x, 200 + radius * y) for radius in (120, 150)], "black", 8)
    draw.line([(180, 160), (240, 200), (330, 145)], "black", 8)
    picture.save(path := tmp_path / "clock.png")
    done = subprocess.run([sys.executable, ROOT / "examples/classify.py", path], capture_output=True, text=True)
    assert "clock" in done.stdout.splitlines()[0], done.stderr

    resnet, pixels = classify.load(), classify.read_picture(path)
    expected = resnet18_in_numpy(resnet.state_dict(), pixels[0].astype(float))
    for run in (resnet, webnn.function(resnet)):
        np.testing.assert_allclose(run(pixels).numpy()[0], expected, rtol=0, atol=1e-4)


# What transformers 5.27 generates greedily in float32, from the model's own chat template.
REPLIES = {
    "What is the capital of France?": [
        504, 3575, 282, 4649, 314, 7042, 30,
    ],
    "And why is the sky blue?": [
        504, 6376, 314, 4461, 975, 282, 253, 980, 1217, 13739, 43464, 24484, 30, 1550, 8118, 13351, 653, 5264, 28,
        357, 13242, 5383, 5469, 1217, 9004, 284, 4983, 6756, 30, 1216, 5469, 15802, 260, 9895, 20518, 282, 1420, 28,
        715, 347,
    ],
}  # fmt: skip


def test_the_chat_gives_the_tokens_that_transformers_does(cpu, model):
    with webnn.use(cpu):
        conversation = chat.Chat(SmolLM.load())
    assert {question: list(conversation.reply(question, 40)) for question in REPLIES} == REPLIES


def test_the_chat_streams_from_4_bit_weights(model):
    command = [sys.executable, ROOT / "examples/chat.py", "--bits", "4", "--limit", "12"]
    done = subprocess.run(command, input="What is the capital of France?\n", capture_output=True, text=True)
    assert "Paris" in done.stdout, done.stderr


def test_the_builder_example_draws_a_ring():
    rows = subprocess.check_output([sys.executable, ROOT / "examples/edges.py"], text=True).splitlines()
    assert (rows == rows[::-1], len(rows[7].split()), len(rows[1].split())) == (True, 2, 1)


def test_docstring_examples():
    assert doctest.testmod(webnn) == (0, 2)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in "guide eager nn onnx saving quantization tuning openvino processes".split()),
        "docs/drop-in.md",
    ],
)
def test_the_code_in_the_docs_runs(page, model):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", generate.FILES)
def test_generated_pages_are_up_to_date(page):
    assert (ROOT / page).read_text(encoding="utf-8") == generate.FILES[page](), "run make docs"
