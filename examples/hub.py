"""Fetching the examples' models."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError


def download(repository: str, filename: str) -> Path:
    """Fetch a file from Hugging Face with a progress bar, or find it in the cache."""
    try:
        return Path(hf_hub_download(repository, filename))
    except (LocalEntryNotFoundError, HfHubHTTPError, OSError) as error:
        raise ConnectionError(
            f"{filename} of {repository} is not in the cache and could not be downloaded from huggingface.co. "
            "The first run needs a network connection, with HF_HUB_OFFLINE unset."
        ) from error
