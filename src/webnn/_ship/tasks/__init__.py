"""The tasks, and finding a model's from its configuration."""

from __future__ import annotations

from collections.abc import Mapping

from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_CTC_MAPPING_NAMES,
    MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES,
    MODEL_MAPPING_NAMES,
)

from ..._errors import NotSupportedError, listed
from ..pretrained import load_config
from ..repository import Repository
from ..task import Task
from .feature_extraction import FeatureExtraction
from .image_classification import ImageClassification
from .speech_recognition import SpeechRecognition
from .text_classification import TextClassification
from .text_generation import TextGeneration

# Each task, with the kinds of model in transformers that do it. The first that has a model's class is its task.
_TASKS: dict[type[Task], tuple[Mapping[str, str], ...]] = {
    TextClassification: (MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,),
    TextGeneration: (MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,),
    ImageClassification: (MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,),
    SpeechRecognition: (MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES, MODEL_FOR_CTC_MAPPING_NAMES),
    FeatureExtraction: (MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES, MODEL_MAPPING_NAMES),
}


def open_task(repository: Repository, name: str | None) -> Task:
    named = {task.name: task for task in _TASKS}
    return (named[name] if name else _find_task(repository))(repository)


def _find_task(repository: Repository) -> type[Task]:
    classes = load_config(repository).architectures or []
    found = [task for task, kinds in _TASKS.items() if any(not _classes(kind).isdisjoint(classes) for kind in kinds)]
    if repository.has("modules.json") and TextClassification not in found:
        return FeatureExtraction
    if found:
        return found[0]
    what = f"is a {classes[0]}, which does none of the tasks" if classes else "does not say which task it does:"
    raise NotSupportedError(
        f"{repository.address} {what} {listed(task.name for task in _TASKS)}. If it can do one, name that with --task"
    )


def _classes(kind: Mapping[str, str | tuple[str, ...]]) -> set[str]:
    return {name for entry in kind.values() for name in ([entry] if isinstance(entry, str) else entry)}
