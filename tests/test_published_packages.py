"""Published packages, unchanged, on our `InferenceSession` and on onnxruntime's. `make test-packages` installs them."""

import importlib.util
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import unavailable

import webnn
from webnn.onnx._hub import download

PROGRAMS = Path(__file__).parent / "packages/programs.py"
SENTENCE = "Hello, how are you today? This is a test."


def fetched(repository, *files):
    """The first of the files, which lie together as they do in the repository."""
    try:
        return [download(f"hf://{repository}/{file}") for file in files][0]  # noqa: RUF015
    except webnn.OperationError as error:
        unavailable(str(error))


@pytest.fixture
def speech(tmp_path):
    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not installed")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "speech.wav", SENTENCE], check=True)
    return tmp_path / "speech.wav"


@pytest.fixture
def compare(tmp_path):
    """Runs a program on both engines, and returns its results on ours. Texts and integers must be equal."""

    def run(program, *files, package=None, tolerance=1e-5):
        if importlib.util.find_spec(package or program) is None:
            unavailable(f"{package or program} is not installed; run make test-packages")
        paths = {engine: tmp_path / engine for engine in ("webnn", "onnxruntime")}
        started = [subprocess.Popen([sys.executable, PROGRAMS, program, *pair, *files]) for pair in paths.items()]
        assert [process.wait() for process in started] == [0, 0]
        (ours, sessions), (theirs, _) = (pickle.loads(path.read_bytes()) for path in paths.values())
        assert any("webnn" in kinds for kinds in sessions)
        for a, b in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
            if b.dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(a, b, strict=True)
        return ours

    return run


def test_piper_tts(compare):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    # The samples are scaled to a peak of 1, and pass through some hundreds of layers.
    first, second = compare(
        "piper_tts", fetched("rhasspy/piper-voices", name, f"{name}.json"), package="piper", tolerance=1e-3
    )
    assert len(first) > len(second) > 10_000


def test_fastembed(compare):
    files = "config.json tokenizer.json tokenizer_config.json special_tokens_map.json onnx/model.onnx".split()
    vectors = compare("fastembed", fetched("Xenova/all-MiniLM-L6-v2", *files).parent)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1, 1], abs=1e-5)


def test_magika(compare):
    assert compare("magika")[::2] == ["toml", "shell", "markdown"]


def test_rapidocr(compare):
    assert compare(
        "rapidocr",
    )[0].split() == ["Drop-in", "session", "for", "7", "packages"]


def test_faster_whisper(compare, speech):
    (span,), _ = compare("faster_whisper", speech)
    assert 24_000 < span[0] < 34_000 < span[1]


def test_onnx_asr(compare, speech):
    files = "config.json vocab.json added_tokens.json onnx/encoder_model.onnx onnx/decoder_model_merged.onnx".split()
    (text,) = compare("onnx_asr", fetched("Xenova/whisper-tiny", *files).parent, speech)
    assert "how are you" in text.lower()


def test_onnxruntime_extensions(compare):
    text, y = compare("onnxruntime_extensions")
    assert (text, y.tolist()) == ("DROP IN", [[2, 4], [6, 8]])
