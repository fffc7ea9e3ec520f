"""The recordings that a shipped model is verified on."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ..._errors import ValidationError
from ..._graph.data_types import Array
from ..task import Sample

RATE = 16_000  # The sample rate of every pipeline, as in `runtime/audio.mjs`.

# Made with eSpeak NG: espeak-ng -v en-us -s 140 -w speech.wav "Good morning, we are going to the park today."
# and then stored as Ogg Vorbis by soundfile.
_OUR_RECORDING = Path(__file__).with_name("sample.ogg")


def recording_sample(path: str | None, most: int) -> Sample:
    """The start of a file, or of our recording. It is resampled here, so that the browser hears what Python does."""
    samples = _read(Path(path) if path else _OUR_RECORDING, most + 1)
    seconds = f"{min(len(samples), most) / RATE:.3g} s"
    label = f"{seconds} of speech" if not path else f"the first {seconds} of {path}" if len(samples) > most else path
    soundfile.write(file := io.BytesIO(), samples[:most].clip(-1, 1), RATE, "FLOAT", format="WAV")
    return Sample(label, file.getvalue(), streams=True)


def samples_of(sample: Sample) -> Array:
    assert isinstance(sample.input, bytes)
    return np.asarray(soundfile.read(io.BytesIO(sample.input), dtype="float32")[0])


def _read(path: Path, wanted: int) -> Array:
    """At least `wanted` samples, if the file has so many, in mono at `RATE`."""
    try:
        with soundfile.SoundFile(io.BytesIO(path.read_bytes())) as file:
            channels = file.read(wanted * file.samplerate // RATE + 2, "float32", always_2d=True)
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror}") from None
    except soundfile.LibsndfileError as error:
        raise ValidationError(f"{path} cannot be read as WAV, FLAC, Ogg or MP3: {error.error_string}") from None
    if not channels.size:
        raise ValidationError(f"{path} holds no samples")
    if not np.isfinite(channels).all():
        raise ValidationError(f"{path} holds samples that are NaN or infinite")
    return np.asarray(soxr.resample(channels.mean(axis=1), file.samplerate, RATE), np.float32)
