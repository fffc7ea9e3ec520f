"""A model's files: a repository on the Hugging Face hub, or a folder that `save_pretrained` wrote."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import shutil
import tempfile
import urllib.parse
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any

import huggingface_hub
import platformdirs
from huggingface_hub import errors
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from .._errors import OperationError, ValidationError, looks_like
from .._formats.atomic import replacing
from ..onnx._hub import HUB_PREFIX, download, gated

_FORM = f"{HUB_PREFIX}owner/repo, or {HUB_PREFIX}owner/repo@revision"


class Repository:
    """A folder. Files are named by their paths within it, with forward slashes."""

    def __init__(self, address: str, name: str) -> None:
        self.address = address  # As the user gave it, for messages.
        self.name = name  # For the page. It does not show where on the user's disk the model was.

    def has(self, name: str) -> bool:
        return os.path.isfile(Path(self.address, name))

    def path(self, name: str) -> Path:
        """The file on this computer."""
        if not self.has(name):
            raise ValidationError(f"{self.address} has no {name}")
        return self._locate(name)

    def read(self, name: str) -> bytes:
        try:
            return self.path(name).read_bytes()
        except OSError as error:
            raise ValidationError(f"{name} of {self.address} cannot be read: {error.strerror}") from None

    def folder(self, *names: str) -> Path:
        """Copies of config.json and those of these small files that exist, for `from_pretrained`.

        They lack the byte order mark that some editors add, which transformers refuses or takes as part of a token.
        """
        folder = Path(tempfile.mkdtemp(prefix="webnn-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name in filter(self.has, ("config.json", *names)):
            (folder / name).write_bytes(self.read(name).removeprefix(codecs.BOM_UTF8))
        return folder

    def json(self, name: str) -> Any:
        content = self.read(name)
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise ValidationError(f"{name} of {self.address} is not JSON: {error}{looks_like(content)}") from None

    def config(self, name: str) -> dict[str, Any]:
        """The settings in a JSON file, or none if there is no such file."""
        if not isinstance(content := self.json(name) if self.has(name) else {}, dict):
            raise ValidationError(f"{name} of {self.address} must hold a JSON object")
        return content

    def _locate(self, name: str) -> Path:
        return Path(self.address, name)


class _HubRepository(Repository):
    """One commit of a repository. Each file is downloaded when it is first needed."""

    def __init__(self, address: str, name: str, commit: str, files: Collection[str]) -> None:
        super().__init__(address, name)
        self._commit, self._files = commit, frozenset(files)

    def has(self, name: str) -> bool:
        return name in self._files

    def _locate(self, name: str) -> Path:
        return download(f"{HUB_PREFIX}{self.name}@{self._commit}/{name}")


def open_repository(address: str) -> Repository:
    if address.startswith(HUB_PREFIX):
        repository = _open_on_hub(address)
    elif os.path.isdir(address):
        repository = Repository(address, Path(os.path.abspath(address)).name)
    elif os.path.exists(address):
        raise ValidationError(f"{address} is a file. Give a model's folder, or for one file use `webnn export`")
    else:
        raise ValidationError(f"there is no folder {address}. A model on the hub has the form {_FORM}")
    if not repository.has("config.json"):
        raise ValidationError(f"{address} has no config.json, so it is not a transformers model")
    return repository


def _open_on_hub(address: str) -> Repository:
    try:
        uri = huggingface_hub.parse_hf_uri(address.rstrip("/"))
    except errors.HfUriError as error:
        raise ValidationError(f"{address} must have the form {_FORM}. {error.msg}") from None
    if uri.type != "model" or uri.path_in_repo:
        raise ValidationError(f"{address} must name a model's whole repository: {_FORM}")
    listing = _listing(address, uri.id, uri.revision or "main")
    return _HubRepository(address, uri.id, listing["commit"], listing["files"])


def _listing(address: str, name: str, revision: str) -> Any:
    """The commit and its files. They are kept for use offline, since the hub's cache cannot tell what it lacks."""
    kept = platformdirs.user_cache_path("webnn", appauthor=False) / "hub" / urllib.parse.quote(f"{name}@{revision}", "")
    try:
        info = huggingface_hub.model_info(name, revision=revision, timeout=30)
    except errors.GatedRepoError as error:
        raise ValidationError(gated(address)) from error
    except errors.RevisionNotFoundError as error:
        raise ValidationError(f"{address} has no revision {revision!r}") from error
    except errors.RepositoryNotFoundError as error:
        raise ValidationError(f"{address} is not on the hub, or is private and needs `hf auth login`") from error
    except errors.HfHubHTTPError as error:
        raise OperationError(f"the hub refused {address}: {' '.join(str(error).split())}") from error
    except (errors.OfflineModeIsEnabled, httpx.TransportError) as error:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(kept.read_bytes())
        raise OperationError(f"{address} is not in the cache, and the hub cannot be reached: {error}") from error
    listing = {"commit": info.sha, "files": [file.rfilename for file in info.siblings or ()]}
    with contextlib.suppress(OSError, OperationError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with replacing("the list of files", kept) as stream:
            stream.write(json.dumps(listing).encode())
    return listing
