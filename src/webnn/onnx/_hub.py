"""Files on the Hugging Face hub."""

from __future__ import annotations

import os
from pathlib import Path

from .._errors import NotSupportedError, OperationError, ValidationError

HUB_PREFIX = "hf://"


def download(address: str) -> Path:
    """Fetch `hf://owner/repo[@revision]/file` with a progress bar, or find it in the cache."""
    owner, repository, filename = (*address.removeprefix(HUB_PREFIX).split("/", 2), "", "")[:3]
    if not (owner and repository and filename):
        raise ValidationError(f"{address} must have the form {HUB_PREFIX}owner/repo/file")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise NotSupportedError(f"{address} needs the package huggingface_hub, from the extra `hub`") from None
    repository, _, revision = repository.partition("@")
    try:
        return Path(hf_hub_download(f"{owner}/{repository}", filename, revision=revision or None))
    except errors.LocalEntryNotFoundError as error:
        raise OperationError(
            f"{address} is not in the cache and could not be downloaded from huggingface.co. "
            "The first use needs a network connection, with HF_HUB_OFFLINE unset"
        ) from error
    except (errors.HfHubHTTPError, ValueError) as error:
        raise ValidationError(f"{address} is not on the hub, or is not open to you: {error}") from error
    except OSError as error:
        raise OperationError(f"{address} could not be downloaded: {error}") from error
