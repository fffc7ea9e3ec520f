"""The files of onnxruntime-web, which the fallback copies into an export."""

from __future__ import annotations

import importlib.util
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from .._errors import ValidationError, brief
from .._formats.atomic import parse_path
from .npm import Package, fetch


class Build(NamedTuple):
    module: str
    binary: str


# The smallest build for each back end that runs in every browser.
BUILDS = {
    "wasm": Build("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"),
    "webgpu": Build("ort.webgpu.bundle.min.mjs", "ort-wasm-simd-threaded.asyncify.wasm"),
}
PACKAGE = Package(
    "onnxruntime-web",
    "1.31.1",
    "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    ("package.json", *(f"dist/{name}" for build in BUILDS.values() for name in build)),
)
LICENCES = ("LICENSE", "ThirdPartyNotices.txt")


def find_engine(fallback: object) -> Path | None:
    """The folder of the package, for the `fallback` argument of `export_js`."""
    if isinstance(fallback, bool) or fallback is None:
        return fetch(PACKAGE) if fallback else None
    if not isinstance(fallback, str | os.PathLike):
        raise ValidationError(f"fallback must be True, False or the folder of {PACKAGE.name}, not {brief(fallback)}")
    folder = parse_path("fallback", fallback)
    advice = f"`npm install {PACKAGE.name}@{PACKAGE.version}` puts one in node_modules/{PACKAGE.name}"
    if missing := [name for name in PACKAGE.files if not (folder / name).is_file()]:
        raise ValidationError(f"{folder} is not a copy of {PACKAGE.name}: it has no {missing[0]}. {advice}")
    try:
        version = str(json.loads((folder / "package.json").read_bytes())["version"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValidationError(f"{folder / 'package.json'} gives no version: {error}") from None
    if _release(version) < _release(PACKAGE.version):
        raise ValidationError(f"{folder} has {PACKAGE.name} {version}, which is too old. {advice}")
    return folder


def licence_files() -> list[Path]:
    """The npm package names its licence but lacks the text. The same project's Python package has it."""
    spec = importlib.util.find_spec("onnxruntime")
    assert spec
    assert spec.origin
    return [Path(spec.origin).with_name(name) for name in LICENCES]


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
