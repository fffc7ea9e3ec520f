"""A model's tokenizer in Python, and the files with which `@huggingface/tokenizers` does the same in a browser."""

from __future__ import annotations

import json
from typing import Any

import transformers

from .._errors import NotSupportedError, ValidationError
from .._export.npm import Package
from .pretrained import LOCAL, load_config, loading
from .repository import Repository
from .tokenizer_steps import for_javascript

TOKENIZERS = Package(
    "@huggingface/tokenizers",
    "0.2.0",
    "sha512-LidMHe1FpcSYH4vcSjXooda34pC0M8m1gmDOv7SQi6Iv+ib1zX7J3sHBCC9/3FPCkn2k1b55FneVqMRxrr99pg==",
    ("dist/tokenizers.min.mjs", "LICENSE"),
)
JINJA = Package(
    "@huggingface/jinja",
    "0.5.13",
    "sha512-jM17MqFily1iyT/1LD3r5w8/CZiyapVB0+7vOw48PfVtzyKsXStmHE4jVTyDAD05Tqv3un1xrS9ILUU1ugQAYQ==",
    ("dist/index.js", "LICENSE"),
)

_VOCABULARIES = (
    "tokenizer.json vocab.txt vocab.json spiece.model spm.model sentencepiece.bpe.model tokenizer.model".split()
)
_COMPANIONS = (
    "tokenizer_config.json special_tokens_map.json added_tokens.json merges.txt normalizer.json "
    "chat_template.jinja chat_template.json"
).split()


def has_tokenizer(repository: Repository) -> bool:
    return any(map(repository.has, _VOCABULARIES))


def load_tokenizer(repository: Repository) -> Any:
    if not has_tokenizer(repository):  # transformers would make one with an empty vocabulary.
        raise ValidationError(f"{repository.address} has no tokenizer: save one there with its `save_pretrained`")
    folder, config = repository.folder(*_VOCABULARIES, *_COMPANIONS), load_config(repository)
    with loading("the tokenizer", repository):
        return transformers.AutoTokenizer.from_pretrained(folder, config=config, **LOCAL)


def tokenizer_file(tokenizer: Any) -> bytes:
    """The tokenizer as transformers has set it up, which may differ from the repository's tokenizer.json."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NotSupportedError(
            f"{type(tokenizer).__name__} is written in Python, and has no tokenizer.json that a browser could run"
        )
    if tokenizer.split_special_tokens:
        raise NotSupportedError("the model's tokenizer sets split_special_tokens, which @huggingface/tokenizers lacks")
    definition = for_javascript(json.loads(tokenizer.backend_tokenizer.to_str()))
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()
