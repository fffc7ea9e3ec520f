"""From a sound file to what Whisper hears: log-mel spectrograms of at most 30 seconds."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

# Every Whisper model has these in its preprocessor_config.json. Only the number of mel bands varies.
RATE = 16_000
WINDOW = 30 * RATE
FRAME, HOP = 400, 160


def read(path: Path) -> Floats:
    """The sound in a file, as one channel at `RATE`."""
    # Read here, because libsndfile cannot seek in a pipe, and calls a missing file a "System error".
    if not (data := path.read_bytes()):
        raise ValueError(f"{path} is empty")
    try:
        channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path} cannot be read as audio: {error.error_string}") from None
    if not channels.size:
        raise ValueError(f"{path} holds no samples")
    if not np.isfinite(channels).all():
        raise ValueError(f"{path} holds samples that are NaN or infinite")
    return np.asarray(soxr.resample(channels.mean(axis=1), rate, RATE), np.float32)


def windows(samples: Floats) -> Iterator[Floats]:
    """All of the sound, in consecutive pieces no longer than `WINDOW`."""
    search, pause = 5 * RATE, RATE // 5
    while len(samples) > WINDOW:
        # A word that is cut in two is lost from both pieces, so cut in the quietest moment near the end.
        energy = sliding_window_view(samples[WINDOW - search : WINDOW] ** 2, pause)[::HOP].sum(axis=1)
        cut = WINDOW - search + int(energy.argmin()) * HOP + pause // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def mel_filters(bands: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels) and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    return np.array([np.interp(hertz, (a, b, c), (0, 2 / (c - a), 0)) for a, b, c in sliding_window_view(edges, 3)])


def log_mel(samples: Floats, bands: int) -> Floats:
    """The spectrogram of one window, padded with silence, as [bands, frames]."""
    padded = np.pad(np.pad(samples, (0, WINDOW - len(samples))), FRAME // 2, mode="reflect")
    frames = sliding_window_view(padded, FRAME)[:WINDOW:HOP] * np.hanning(FRAME + 1)[:-1]
    power = np.abs(np.fft.rfft(frames)) ** 2
    level = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return np.asarray((np.maximum(level, level.max() - 8) + 4) / 4, np.float32)  # The range that it was trained on.
