"""Loading a model's parts with transformers, from files on this computer, and without any code of the repository's."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import transformers

from .._errors import Error, NotSupportedError, ValidationError, abridged, looks_like, printable
from .repository import Repository

LOCAL = {"local_files_only": True, "trust_remote_code": False}  # For every `from_pretrained`.

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_ONNX_FOLDERS = ("onnx/", "")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def loading(what: str, repository: Repository) -> contextlib.AbstractContextManager[None]:
    return _explained(f"{what} of {repository.address} cannot be loaded")


def running(repository: Repository) -> contextlib.AbstractContextManager[None]:
    return _explained(f"{repository.address} fails in Python")


@contextlib.contextmanager
def _explained(complaint: str) -> Iterator[None]:
    """Silence transformers, and turn its errors into ours. A bad file can make it raise any exception."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        reason = f"it lacks {reason}" if isinstance(error, KeyError) else reason or type(error).__name__
        raise ValidationError(f"{complaint}: {printable(reason)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_config(repository: Repository) -> Any:
    settings = repository.config("config.json")
    if not isinstance(model_type := settings.get("model_type"), str) or model_type not in transformers.CONFIG_MAPPING:
        if "auto_map" in settings:
            raise NotSupportedError(f"{repository.address} needs code from its repository, which webnn never runs")
        if model_type is None:
            advice = "For a model of another library, such as timm, use `webnn.from_torch` and `webnn.export_js`"
            raise NotSupportedError(f"config.json of {repository.address} has no model_type. {advice}")
        library = f"transformers {transformers.__version__}"
        raise NotSupportedError(f"{repository.address} has the model_type {model_type!r}, which {library} lacks")
    with loading("config.json", repository):
        folder = repository.folder()
        (folder / "config.json").write_text(json.dumps(_without_code(settings)))
        return transformers.AutoConfig.from_pretrained(folder, **LOCAL)


def processor_folder(repository: Repository, kind: str) -> Path:
    """A folder with the settings of the model's image processor or feature extractor, as `kind` names it."""
    if not any(map(repository.has, _PROCESSOR_FILES)):
        raise ValidationError(f"{repository.address} has no {_PROCESSOR_FILES[0]}: save its {kind} there")
    return repository.folder(*_PROCESSOR_FILES)


def _without_code(settings: Any) -> Any:
    """Drop every `auto_map`. `trust_remote_code=False` does not reach the parts of a composite model."""
    if not isinstance(settings, dict):
        return settings
    return {name: _without_code(value) for name, value in settings.items() if name != "auto_map"}


def ignored_code(repository: Repository) -> list[str]:
    """A note for each file that names a class of the repository's, where transformers has one of its own."""
    files = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
    return [
        f"{name} names code of the repository, which is not run. Its results may differ from transformers' own."
        for name, settings in ((name, repository.config(name)) for name in files)
        if settings != _without_code(settings)
    ]


def weights_file(repository: Repository, *onnx_names: str) -> str:
    """The file to convert: PyTorch's weights if PyTorch is installed, or else the first of these ONNX files."""
    weights = next(filter(repository.has, _WEIGHTS), None)
    if weights and all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        return weights
    candidates = [folder + name for name in onnx_names for folder in _ONNX_FOLDERS]
    if found := next(filter(repository.has, candidates), None):
        return found
    if weights:
        raise NotSupportedError(f"{repository.address} has only PyTorch's weights, which need the extra `torch`")
    raise ValidationError(f"{repository.address} has no weights: neither {_WEIGHTS[0]} nor {' nor '.join(candidates)}")


def onnx_path(repository: Repository, name: str) -> Path:
    """An ONNX file, with the files of external data that the usual exporters put beside it."""
    for suffix in ("_data", ".data"):
        if repository.has(name + suffix):
            repository.path(name + suffix)
    number = 1
    while repository.has(part := f"{name}_data_{number}"):
        repository.path(part)
        number += 1
    return repository.path(name)


def load_torch_model(repository: Repository, auto_class: str, unused: Collection[str] = ()) -> Any:
    """The model in float32, for inference. Only submodules and parameters named in `unused` may lack their weights."""
    config, name = load_config(repository), weights_file(repository)
    if getattr(config, "quantization_config", None):
        raise NotSupportedError(f"{repository.address} is quantized for PyTorch; ship the original, with --weights")
    with loading(name, repository):
        shards = sorted({*repository.json(name)["weight_map"].values()}) if name.endswith(".json") else [name]
        for shard in shards:
            with repository.path(shard).open("rb") as stream:
                if (start := stream.read(32)).startswith(b"version https"):
                    raise ValidationError(f"{shard} of {repository.address} holds no weights{looks_like(start)}")
        if repository.has("generation_config.json"):
            repository.path("generation_config.json")  # It is downloaded for `from_pretrained`.
        # With these named, config.json cannot choose a kernel from the hub, which would be code.
        model, report = getattr(transformers, auto_class).from_pretrained(
            repository.path("config.json").parent,
            config=config,
            dtype="float32",
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **LOCAL,
        )
    if report["mismatched_keys"]:
        key, stored, wanted = min(report["mismatched_keys"])
        shapes = f"{key} has the shape {list(stored)}, not {list(wanted)}"
        raise ValidationError(f"{name} of {repository.address} does not fit config.json: {shapes}")
    if missing := sorted(key for key in report["missing_keys"] if not {*key.split(".")} & {*unused}):
        raise ValidationError(
            f"{name} of {repository.address} lacks weights of {type(model).__name__}, which would be random: "
            f"{', '.join(abridged(missing, 4))}. The model was not trained for this task, or needs code of its own"
        )
    _fold_parametrizations(model)
    return model.eval().requires_grad_(False)


def _fold_parametrizations(model: Any) -> None:
    """Fold weight normalization and the like. A computed weight would be stored in float32 for each back end."""
    from torch.nn.utils import parametrize

    for module in list(filter(parametrize.is_parametrized, model.modules())):
        for name in list(module.parametrizations):
            parametrize.remove_parametrizations(module, name)
