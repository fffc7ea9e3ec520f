"""The steps from a transformer's tokens to one embedding, as the files of sentence-transformers describe them."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from ..._errors import NotSupportedError, ValidationError, brief, listed
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..pretrained import loading
from ..repository import Repository

Step: TypeAlias = Callable[[Builder[Value], Value], Value]

# Each mode of pooling, with its flag in the older form of the configuration.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ENCODER_FILES = [
    f"sentence_{family}_config.json" for family in "bert roberta distilbert camembert albert xlm-roberta xlnet".split()
]
_HARMLESS = ("max_seq_length", "do_lower_case", "unpad_inputs")  # The first two are honoured.
_PLAIN_ENCODER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_ACTIVATIONS = {"Identity": "identity", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "Sigmoid": "sigmoid"}


@dataclass(frozen=True)
class SentenceModel:
    modes: Sequence[str]
    skipped: int = 0  # How many tokens at the start the pooling leaves out.
    steps: Sequence[Step] = ()
    prompt: str = ""
    max_tokens: int | None = None
    lower_case: bool = False
    notes: list[str] = field(default_factory=list)

    def embedding(self, b: Builder[Value], tokens: Value, mask: Value) -> Value:
        """`tokens` is `[1, length, width]`. `mask` is `[1, length]`, with its zeros at the end."""
        places = b.along(b.cast(b.range(0, mask.shape[1], data_type="int32"), "float32"), 1, 3)
        mask = b.reshape(mask, [*mask.shape, 1])
        last = b.sub(b.reduce_sum(mask), b.like(1, mask))
        if self.skipped:
            mask = b.where(b.greater_or_equal(places, b.like(self.skipped, mask)), mask, b.like(0, mask))
        pooled = [_pooled(b, mode, tokens, mask, places, b.like(self.skipped, mask), last) for mode in self.modes]
        return functools.reduce(lambda x, step: step(b, x), self.steps, b.concat(pooled, 1))


def _pooled(
    b: Builder[Value], mode: str, tokens: Value, mask: Value, places: Value, first: Value, last: Value
) -> Value:
    if mode == "max":
        return b.reduce_max(b.where(b.cast(mask, "uint8"), tokens, b.like(-np.inf, tokens)), axes=[1])
    if mode in ("cls", "lasttoken"):
        mask = b.where(b.equal(places, first if mode == "cls" else last), mask, b.like(0, mask))
    elif mode == "weightedmean":
        mask = b.mul(mask, b.add(places, b.like(1, mask)))
    total = b.clamp(b.reduce_sum(mask, axes=[1]), min_value=1e-9)
    return b.div(
        b.reduce_sum(b.mul(tokens, mask), axes=[1]), b.sqrt(total) if mode == "mean_sqrt_len_tokens" else total
    )


def read_sentence_model(repository: Repository, config: Any, tokenizer: Any) -> SentenceModel:
    if not repository.has("modules.json"):
        is_causal = (config.architectures or [""])[0].endswith("ForCausalLM") and getattr(config, "is_causal", True)
        what = "that of the last token" if is_causal else "the mean over the tokens"
        note = f"The model has no modules.json, so as in sentence-transformers the embedding is {what}, not normalized."
        return SentenceModel(["lasttoken" if is_causal else "mean"], notes=[note])
    with loading("modules.json", repository):
        modules = [(_kind(repository, x["type"]), x["path"]) for x in repository.json("modules.json")]
        if modules[:1] != [("Transformer", "")] or [kind for kind, _ in modules[1:2]] != ["Pooling"]:
            raise NotSupportedError(
                f"modules.json of {repository.address} must start with the Transformer in the top folder and a "
                f"Pooling, but has {listed(kind for kind, _ in modules)}"
            )
        pooling = repository.json(posixpath.join(modules[1][1], "config.json"))
        whole, encoder = repository.config("config_sentence_transformers.json"), _encoder_settings(repository)
        prompt = whole["prompts"][name] if (name := whole.get("default_prompt_name")) else ""
        steps = [step for kind, folder in modules[2:] for step in _steps(repository, kind, folder)]
        if width := whole.get("truncate_dim"):
            steps.append(lambda b, x: b.narrowed(x, 1, 0, min(width, x.shape[1])))
        skipped = 0
        if prompt and not pooling.get("include_prompt", True):
            ids = tokenizer(prompt)["input_ids"]
            skipped = len(ids) - (ids[-1] in tokenizer.all_special_ids)
        max_tokens, lower_case = encoder.get("max_seq_length"), bool(encoder.get("do_lower_case"))
        return SentenceModel(_pooling_modes(pooling), skipped, steps, prompt, max_tokens, lower_case)


def _encoder_settings(repository: Repository) -> dict[str, Any]:
    name = next(filter(repository.config, _ENCODER_FILES), _ENCODER_FILES[0])
    for key, value in (settings := repository.config(name)).items():
        if value and key not in _HARMLESS and value != _PLAIN_ENCODER.get(key):
            raise NotSupportedError(
                f"{name} of {repository.address} sets {key} to {brief(value)}, which webnn cannot honour"
            )
    return settings


def _kind(repository: Repository, name: str) -> str:
    if not name.startswith("sentence_transformers."):
        raise NotSupportedError(f"{repository.address} needs the code of {name!r}, which webnn never runs")
    return name.rpartition(".")[2]


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    given = config.get("pooling_mode") or [mode for mode, flag in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = [given] if isinstance(given, str) else given or ["mean"]
    if unknown := [mode for mode in modes if mode not in _MODES]:
        raise NotSupportedError(f"the pooling mode {brief(unknown[0])} is not one of {listed(_MODES)}")
    return modes


def _steps(repository: Repository, kind: str, folder: str) -> list[Step]:
    if kind == "Dropout":
        return []
    if kind not in ("Normalize", "Dense", "LayerNorm"):
        raise NotSupportedError(f"modules.json of {repository.address} has the module {kind!r}, which webnn lacks")
    config = repository.config(posixpath.join(folder, "config.json"))
    if {config.get("module_input_name"), config.get("module_output_name")} - {None, "sentence_embedding"}:
        raise NotSupportedError(f"the {kind} module of {repository.address} does not work on the sentence's embedding")
    if kind == "Normalize":
        return [lambda b, x: b.div(x, b.clamp(b.reduce_l2(x, axes=[1], keep_dimensions=True), min_value=1e-12))]
    stored = safetensors.numpy.load_file(repository.path(posixpath.join(folder, "model.safetensors")))
    weights = {name: array.astype(np.float32) for name, array in stored.items()}
    if kind == "LayerNorm":
        scale, bias = weights["norm.weight"], weights["norm.bias"]
        return [lambda b, x: b.layer_normalization(x, scale=b.array(scale), bias=b.array(bias))]
    activation = config.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.") or not (op := _ACTIVATIONS.get(activation.rpartition(".")[2])):
        raise NotSupportedError(
            f"the activation {activation!r} of {repository.address} is not one of {listed(_ACTIVATIONS)}"
        )
    if "linear.weight" not in weights:
        raise ValidationError(f"{folder}/model.safetensors of {repository.address} has no linear.weight")

    def linear(b: Builder[Value], x: Value, name: str) -> Value:
        bias = b.array(weights[f"{name}.bias"]) if f"{name}.bias" in weights else None
        return b.gemm(x, b.array(weights[f"{name}.weight"]), c=bias, b_transpose=True)

    def dense(b: Builder[Value], x: Value) -> Value:
        y: Value = b.call(op, {"input": linear(b, x, "linear")})
        if not config.get("use_residual"):
            return y
        return b.add(y, linear(b, x, "residual") if "residual.weight" in weights else x)

    return [dense]
