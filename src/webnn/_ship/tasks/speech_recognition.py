"""The task automatic-speech-recognition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES, MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES

from ..._errors import NotSupportedError
from ..decoding.shortfall import SHORTFALL_IS
from ..pretrained import load_config
from ..repository import Repository
from ..speech.ctc import Ctc
from ..speech.recognizer import Recognizer
from ..speech.recordings import recording_sample, samples_of
from ..speech.seq2seq import RawSeq2Seq
from ..speech.whisper import Whisper
from ..task import Comparison, Conversion, Sample, Task


class SpeechRecognition(Task):
    name = "automatic-speech-recognition"
    modules = ("decoder", "logits", "sampling", "detokenizer", "generation", "audio", "ctc", "seq2seq", "whisper", name)
    difference_is = SHORTFALL_IS

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self._recognizer = _recognizer_type(repository)(repository)

    def convert(self) -> Conversion:
        return self._recognizer.convert()

    def samples(self, given: Sequence[str]) -> list[Sample]:
        most = self._recognizer.piece
        return [recording_sample(path, most) for path in given] or [recording_sample(None, most)]

    def compare(self, sample: Sample, result: Any) -> Comparison:
        text, tokens = result["text"], result["streamed"]
        if text != self._recognizer.text(tokens):
            return Comparison(text.strip(), 1)
        return Comparison(text.strip(), self._recognizer.shortfall(samples_of(sample), tokens))


def _recognizer_type(repository: Repository) -> Callable[[Repository], Recognizer]:
    model_type = load_config(repository).model_type
    if model_type in MODEL_FOR_CTC_MAPPING_NAMES:
        return Ctc
    if model_type in MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES:
        return Whisper if model_type == "whisper" else RawSeq2Seq
    raise NotSupportedError(
        f"{repository.address} is a {model_type} model, but speech needs CTC, or an encoder and a decoder"
    )
