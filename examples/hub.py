"""Fetching the examples' models."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from tokenizers import Tokenizer


def download(repository: str, filename: str) -> Path:
    """Fetch a file from Hugging Face with a progress bar, or find it in the cache."""
    try:
        return Path(hf_hub_download(repository, filename))
    except (LocalEntryNotFoundError, HfHubHTTPError, OSError) as error:
        raise ConnectionError(
            f"{filename} of {repository} is not in the cache and could not be downloaded from huggingface.co. "
            "The first run needs a network connection, with HF_HUB_OFFLINE unset."
        ) from error


def load_tokenizer(repository: str, **settings: Any) -> Any:
    """A model's tokenizer, ready to encode. `settings` replace those of its tokenizer.json.

    That file's format is the same before and after tokenizers 1.0, which changed the API and added `compile`.
    """
    stored = json.loads(download(repository, "tokenizer.json").read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps(stored | settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
