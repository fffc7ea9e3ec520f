"""Fetching a pinned package from the npm registry into the user's cache."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import http.client
import os
import re
import shutil
import subprocess
import tarfile
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from .._errors import OperationError
from .._formats.atomic import PARTIAL, temporary_name
from .._formats.in_use import retrying

ANSWER_SECONDS = 10.0  # A registry that is silent for this long is taken to be out of reach.
TOTAL_SECONDS = 600.0

_DEFAULT_REGISTRY = "https://registry.npmjs.org/"
_ABANDONED_SECONDS = 24 * 3600
_CHUNK_BYTES = 1 << 20
_NPM_OPTIONS = ("--ignore-scripts", "--fetch-retries=0", "--loglevel=error", "--no-update-notifier", "--no-color")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    integrity: str  # Of the tarball, in npm's form: "sha512-" and the digest in base64.
    files: tuple[str, ...]  # The files to keep besides package.json, each relative to the package's folder.

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


class _FetchError(Exception):
    """Its message is the cause, which `fetch` puts in context."""


def fetch(package: Package) -> Path:
    """The folder that holds the package's package.json and `files`. It uses the network only if one is missing."""
    cache = platformdirs.user_cache_path("webnn", appauthor=False) / "packages"
    pin = hashlib.sha256(package.integrity.encode()).hexdigest()[:16]
    folder, names = (
        cache / f"{package.name.replace('/', '+')}-{package.version}-{pin}",
        {"package.json", *package.files},
    )
    staging = temporary_name(folder)
    try:
        if missing := {name for name in names if not (folder / name).is_file()}:
            staging.mkdir(parents=True)
            _remove_abandoned(cache)
            npm = shutil.which("npm")
            tarball = _pack(npm, package, staging) if npm else _download(package, staging)
            _check_integrity(tarball, package.integrity)
            _unpack(tarball, missing, staging, folder)
    except (_FetchError, OSError, EOFError, tarfile.TarError) as error:
        raise OperationError(
            f"{package} could not be fetched from the npm registry: {error}. To use a copy that is installed, "
            "name its folder with `--runtime DIR` (in Python, `fallback=DIR`)"
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder


def _remove_abandoned(cache: Path) -> None:
    """Remove what killed processes left long ago."""
    for leftover in cache.glob(f".*{PARTIAL}"):
        with contextlib.suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(leftover)


def _scope(package: Package) -> str:
    return package.name.rpartition("/")[0]


# With npm, which knows the user's registry, credentials and proxy.


def _pack(npm: str, package: Package, staging: Path) -> Path:
    log = staging / "npm.log"

    def run(seconds: float, complaint: str, *arguments: str) -> int:
        with log.open("wb") as stream:  # A child of a killed npm could hold a pipe open.
            command = [npm, *arguments, *_NPM_OPTIONS]
            try:
                return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, timeout=seconds)
            except subprocess.TimeoutExpired:
                raise _FetchError(f"{complaint} {seconds:g} seconds") from None

    # npm waits for minutes on a network that drops packets. Any outcome of the ping but silence lets the download try.
    run(ANSWER_SECONDS, "the registry did not answer npm within", "ping", f"--scope={_scope(package)}")
    arguments = "pack", str(package), f"--pack-destination={staging}", "--dry-run=false", "--json=false"
    status = run(TOTAL_SECONDS, "`npm pack` did not finish within", *arguments)
    if status or not (tarballs := list(staging.glob("*.tgz"))):
        lines = (re.sub(r"^npm (error|ERR!)", "", x).strip() for x in log.read_text(errors="replace").splitlines())
        raise _FetchError(f"`npm pack` failed ({'; '.join([x for x in lines if x][:4]) or f'status {status}'})")
    return tarballs[0]


# Without npm.


def _download(package: Package, staging: Path) -> Path:
    registry, tarball, deadline = _registry(package), staging / "package.tgz", time.monotonic() + TOTAL_SECONDS
    url = f"{registry.rstrip('/')}/{package.name}/-/{package.name.rpartition('/')[2]}-{package.version}.tgz"
    if not re.match(r"https?://[^/@]+/", url):  # The address is not shown, since it may hold a password.
        raise _FetchError("without npm, the configured registry must be an HTTP or HTTPS address with no credentials")
    try:
        with urllib.request.urlopen(url, timeout=ANSWER_SECONDS) as response, tarball.open("wb") as stream:
            while chunk := response.read1(_CHUNK_BYTES):
                stream.write(chunk)
                if time.monotonic() > deadline:
                    raise _FetchError(f"{url} did not arrive within {TOTAL_SECONDS:g} seconds")
    except urllib.error.HTTPError as error:
        error.close()
        advice = "; credentials are sent only if npm is installed" if error.code in (401, 403) else ""
        raise _FetchError(f"{url} gave HTTP status {error.code}{advice}") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _FetchError(f"{url} could not be downloaded ({getattr(error, 'reason', error)})") from error
    return tarball


def _registry(package: Package) -> str:
    """As in npm, the environment overrides the project's .npmrc, which overrides the user's."""
    prefix = "npm_config_"
    given = {
        key.lower().removeprefix(prefix): x for key, x in os.environ.items() if key.lower().startswith(prefix) and x
    }
    user = Path(os.path.expanduser(given.get("userconfig", "~/.npmrc")))
    here = Path.cwd()
    project = next((x for x in (here, *here.parents) if (x / "package.json").is_file()), here)
    settings = _read_npmrc(user) | _read_npmrc(project / ".npmrc") | given
    return settings.get(f"{_scope(package)}:registry") or settings.get("registry") or _DEFAULT_REGISTRY


def _read_npmrc(path: Path) -> dict[str, str]:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except FileNotFoundError:
        return {}
    text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)
    return dict(re.findall(r"""^[ \t]*([^\s;#=]+)[ \t]*=[ \t]*["']?([^\s;#"']*)""", text, re.MULTILINE))


# The tarball.


def _check_integrity(tarball: Path, expected: str) -> None:
    with tarball.open("rb") as stream:
        actual = "sha512-" + base64.b64encode(hashlib.file_digest(stream, "sha512").digest()).decode()
    if actual != expected:
        raise _FetchError(f"the integrity of the download is {actual}, but must be {expected}")


def _unpack(tarball: Path, names: set[str], staging: Path, folder: Path) -> None:
    """Only regular files with the wanted names are read, so the archive chooses no path and makes no link.

    Each file is renamed into place when it is whole, so neither an interruption nor a rival process can damage it.
    """
    left, temporary = set(names), staging / "member"
    with tarfile.open(tarball, "r|gz") as archive:
        for member in archive:
            name = member.name.partition("/")[2]  # The top folder is usually "package", but may have any name.
            if name in left and member.isfile() and (source := archive.extractfile(member)):
                with temporary.open("wb") as stream:
                    shutil.copyfileobj(source, stream, _CHUNK_BYTES)
                    stream.flush()
                    os.fsync(stream.fileno())
                _move(temporary, folder / name)
                left.remove(name)
    if left:
        raise _FetchError(f"the package has no file {', '.join(sorted(left))}")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # If it exists, another process has just stored the same contents, and Windows cannot replace a file that is open.
    retrying(lambda: target.is_file() or source.replace(target))
