"""The tasks, and finding a model's from its configuration."""

from __future__ import annotations

from transformers.models.auto import modeling_auto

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
_TASKS: dict[type[Task], tuple[str, ...]] = {
    TextClassification: ("MODEL_FOR_SEQUENCE_CLASSIFICATION",),
    TextGeneration: ("MODEL_FOR_CAUSAL_LM",),
    ImageClassification: ("MODEL_FOR_IMAGE_CLASSIFICATION",),
    SpeechRecognition: ("MODEL_FOR_SPEECH_SEQ_2_SEQ", "MODEL_FOR_CTC"),
    FeatureExtraction: ("MODEL_FOR_TEXT_ENCODING", "MODEL"),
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


def _classes(kind: str) -> set[str]:
    entries = getattr(modeling_auto, f"{kind}_MAPPING_NAMES").values()
    return {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}
