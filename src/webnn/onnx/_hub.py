"""Files on the Hugging Face hub, and in its cache."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import NotSupportedError, OperationError, ValidationError

if TYPE_CHECKING:
    from huggingface_hub import HfUri

HUB_PREFIX = "hf://"

_FORM = f"must have the form {HUB_PREFIX}owner/repo/file, or in full {HUB_PREFIX}[type/]owner/repo[@revision]/file"
_REPOSITORY_FOLDER = re.compile(r"(?:model|dataset|space|kernel)s--.+")
_SHARED_BLOB = re.compile(r"blobs/[0-9a-f]{2}/[0-9a-f]{64}")


def download(address: str) -> Path:
    """Fetch a file with a progress bar, or find it in the cache."""
    uri = _parse(address)
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision))
    except errors.LocalEntryNotFoundError as error:
        raise OperationError(
            f"{address} is not in the cache and could not be downloaded from huggingface.co. "
            "The first use needs a network connection, with HF_HUB_OFFLINE unset"
        ) from error
    except errors.GatedRepoError as error:
        raise ValidationError(gated(address)) from error
    except (errors.HfHubHTTPError, ValueError) as error:
        raise ValidationError(f"{address} is not on the hub, or is not open to you: {error}") from error
    except OSError as error:
        raise OperationError(f"{address} could not be downloaded: {error}") from error


def gated(address: str) -> str:
    return f"{address} is gated, and not open to you: accept its terms on the hub, and run `hf auth login`"


def pinned(address: str, path: Path) -> str:
    """The address of the file that `download` put at `path`, with its commit in place of a branch, which can move."""
    uri = _parse(address)
    snapshot = path.parents[len(Path(uri.path_in_repo).parts) - 1]
    return dataclasses.replace(uri, revision=snapshot.name).to_uri()


def download_beside(address: str, location: Path) -> None:
    """Fetch a file whose location is relative to the folder of another."""
    download(posixpath.join(posixpath.dirname(address), *location.parts))


def blob_folders(file: Path) -> list[Path]:
    """If a file is in a hub cache, the folders that hold the contents of its repository's files.

    A snapshot's files are links into the repository's `blobs`. Those may in turn be links into the `blobs` that the
    whole cache shares. The cache is recognized by its layout, since it may have been moved or copied from elsewhere.
    """
    if _SHARED_BLOB.fullmatch("/".join(file.parts[-3:])):
        return [file.parents[1]]
    for folder in file.parents:
        if folder.name in ("snapshots", "blobs") and _REPOSITORY_FOLDER.fullmatch(folder.parent.name):
            return [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return []


def _parse(address: str) -> HfUri:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import errors, parse_hf_uri
    except ImportError:
        raise NotSupportedError(f"{address} needs huggingface_hub 1.13 or later, from the extra `hub`") from None
    try:
        # We take an empty revision for the default one, where the library refuses it.
        uri = parse_hf_uri(re.sub(rf"^({HUB_PREFIX}[^/@]+/[^/@]+)@/", r"\1/", address))
    except errors.HfUriError as error:
        raise ValidationError(f"{address} {_FORM}. {error.msg}") from None
    if uri.type == "bucket":
        raise NotSupportedError(f"{address} is in a bucket, not a repository; download it, and give its path")
    if not uri.path_in_repo:
        raise ValidationError(f"{address} names a repository but no file in it; it {_FORM}")
    return uri
