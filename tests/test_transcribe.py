"""The Whisper example, on synthesized speech."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import audio
import numpy as np
import pytest
import soundfile
import transcribe
from support import unavailable

import webnn
from webnn._backends.base import Buffer
from webnn._runtime import chain, chain_call
from webnn.onnx import _steps

SENTENCE = "Good morning, we are going to the park today."  # The tiny model mishears much else in this voice.


@pytest.fixture(scope="module")
def whisper():
    with webnn.create_context(device="cpu") as context:
        try:
            for name in ("encoder_model", "decoder_model_merged"):
                transcribe.download(transcribe.REPOSITORY, f"onnx/{name}.onnx")
            model = transcribe.Whisper(context)
        except ConnectionError as error:
            unavailable(str(error))
        yield model


@pytest.fixture
def speak(tmp_path):
    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not installed")

    def speak(text, voice="en-us"):
        # Through a pipe, so that the header's sizes are the placeholders of a stream.
        done = subprocess.run(
            ["espeak-ng", "-v", voice, "-s", "140", "--stdout", text], capture_output=True, check=True
        )
        (tmp_path / "speech.wav").write_bytes(done.stdout)
        return tmp_path / "speech.wav"

    return speak


def words(*lines):
    return re.findall(r"\w+", " ".join(lines).lower())


def tone(hertz, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def command(*arguments, **environment):
    line = [sys.executable, transcribe.__file__, *arguments]
    return subprocess.run(line, capture_output=True, text=True, env={**os.environ, **environment})


def test_the_command_prints_what_was_said(whisper, speak):
    done = command(speak(SENTENCE), "--language", "en")
    assert (done.returncode, words(done.stdout)) == (0, words(SENTENCE)), done.stderr


def test_only_logits_are_read_back_and_every_tensor_is_destroyed(whisper, speak, monkeypatch):
    read, made, alive = [], [], []
    on_host, read_tensor, run = chain.on_host, webnn.MLContext.read_tensor, webnn.onnx.InferenceSession.run

    def spy_on_host(value):
        if isinstance(value, Buffer):
            read.append(value.shape)
        return on_host(value)

    def spy_read_tensor(context, tensor, out=None):
        read.append(tensor.shape)
        return read_tensor(context, tensor, out)

    def spy_run(*arguments):
        results = run(*arguments)
        made.extend(result for result in results if isinstance(result, webnn.MLTensor))
        alive.append(sum(not tensor.destroyed for tensor in made))
        return results

    for module in (chain, chain_call, _steps):
        monkeypatch.setattr(module, "on_host", spy_on_host)
    monkeypatch.setattr(webnn.MLContext, "read_tensor", spy_read_tensor)
    monkeypatch.setattr(webnn.onnx.InferenceSession, "run", spy_run)
    assert words(*whisper.transcribe(audio.read(speak(SENTENCE)))) == words(SENTENCE)
    assert read == [(1, 1, 51865)] * (len(alive) - 1)  # Once for each run but the encoder's.
    assert max(alive) == 1 + 16 + 8  # The encoder's output, the cache, and the half of it that a step renews.
    assert all(tensor.destroyed for tensor in made)


def test_the_language_is_detected_unless_it_is_given(whisper, speak):
    samples = audio.read(speak("Guten Morgen, ich wohne in Deutschland und ich habe zwei Kinder.", "de"))
    detected = list(whisper.transcribe(samples))
    assert {"ich", "deutschland", "und"} <= set(words(*detected))
    assert list(whisper.transcribe(samples, transcribe.language_token("en"))) != detected


def test_speech_across_the_end_of_a_window_is_kept(whisper, speak):
    speech = audio.read(speak(SENTENCE))
    gap = np.zeros(28 * audio.RATE - len(speech), np.float32)
    lines = whisper.transcribe(np.concatenate([speech, gap, speech]))
    assert [words(line) for line in lines] == [words(SENTENCE)] * 2


def test_reaching_the_token_limit_is_reported(whisper, speak, monkeypatch, capsys):
    monkeypatch.setitem(whisper.rules, "max_length", 6)
    assert words(*whisper.transcribe(audio.read(speak(SENTENCE)))) == words(SENTENCE)[:2]
    assert "limit of 6 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("length", [0, 1, 2 * audio.WINDOW])
def test_silence_has_no_words(whisper, length):
    assert list(whisper.transcribe(np.zeros(length, np.float32))) == []


@pytest.mark.parametrize("length", [1, audio.WINDOW, audio.WINDOW + 1, 3 * audio.WINDOW])
def test_windows_hold_every_sample_once(length):
    samples = np.random.default_rng(0).standard_normal(length, np.float32)
    pieces = list(audio.windows(samples))
    assert all(0 < len(piece) <= audio.WINDOW for piece in pieces)
    np.testing.assert_array_equal(np.concatenate(pieces), samples)


@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
@pytest.mark.parametrize(
    ("subtype", "rate", "gains"),
    [
        ("PCM_U8", 8000, [1]),
        ("PCM_16", 16000, [1]),
        ("PCM_24", 44100, [1.5, 0.5]),
        ("PCM_32", 22050, [1]),
        ("FLOAT", 48000, [0.5, 1.5]),
        ("DOUBLE", 96001, [1]),
    ],
)
def test_any_wav_becomes_mono_at_16_khz(tmp_path, container, subtype, rate, gains):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(440, rate), gains), rate, subtype, format=container)
    np.testing.assert_allclose(audio.read(tmp_path / "a.wav")[200:-200], tone(440, audio.RATE)[200:-200], atol=0.02)


def test_resampling_does_not_alias(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(8500, 44100), 44100, "FLOAT")
    assert np.abs(audio.read(tmp_path / "a.wav")[200:-200]).max() < 1e-4


def refusal(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["transcribe.py", *map(str, arguments)])
    with pytest.raises(SystemExit, match=r"^error: [^\n]*$") as caught:
        transcribe.main()
    return str(caught.value)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.touch, "is empty"),
        (lambda path: path.write_text("This is a letter, and not a recording."), "cannot be read as audio"),
        (lambda path: soundfile.write(path, [], 16000), "no samples"),
        (lambda path: soundfile.write(path, [np.nan], 16000, "FLOAT"), "NaN"),
    ],
)
def test_a_bad_file_is_named_in_one_line(tmp_path, monkeypatch, make, cause):
    make(tmp_path / "bad.wav")
    message = refusal(monkeypatch, tmp_path / "bad.wav")
    assert cause in message
    assert "bad.wav" in message


def test_an_unknown_language_gets_the_list(whisper, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", [0.0], 16000)
    assert "language 'elvish'; the codes are: af " in refusal(monkeypatch, tmp_path / "a.wav", "--language", "elvish")


def test_offline_the_command_says_what_it_needs(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.0], 16000)
    done = command(tmp_path / "a.wav", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "needs a network connection" in done.stderr
