"""Reading the conformance tests of a WPT checkout, which are JavaScript, through Node."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

from .._errors import NotSupportedError, OperationError
from .cases import Case, Note, Suite, case_problem
from .graphs import descriptors
from .values import Json

_FOLDER = "conformance_tests"
_RENAMED_OPTIONS = {"roundingType": "outputShapeRounding"}  # Older checkouts use the spec's former name.


def find(path: Path) -> list[Path]:
    """The test scripts under `path`: a checkout, its `webnn` or `conformance_tests` folder, or a single script."""
    path = path.resolve()
    if path.is_file():
        return [path] if path.suffix == ".js" else []
    for folder in (path / "webnn" / _FOLDER, path / _FOLDER, path):
        if folder.name == _FOLDER and (scripts := sorted(folder.glob("*.js"))):
            return scripts
    return []


def read(scripts: list[Path]) -> Suite:
    """Read the cases of some scripts, which must all be in one folder."""
    folder = scripts[0].parent
    files = _evaluate(folder, {script.name: [] for script in scripts})
    # Some tolerances depend on the shapes of intermediate operands, which only a builder can compute.
    operands = {
        name: [descriptors(body["graph"]) if _needs_operands(body) else None for body in file["cases"]]
        for name, file in files.items()
        if any(map(_needs_operands, file["cases"]))
    }
    if operands:
        files |= _evaluate(folder, operands)
    suite = Suite()
    for label, file in files.items():
        if "error" in file:
            suite.unread.append(Note(label, file["error"]))
        elif file["scripted"]:
            suite.skipped.append(Note(label, f"{file['scripted']} of its tests are scripts rather than graphs"))
        elif not file["cases"]:
            suite.skipped.append(Note(label, "it declares no graphs"))
        for body in file["cases"]:
            if problem := body.get("error") or case_problem(body):
                suite.unread.append(Note(label, f"{body.get('name')}: {problem}"))
            else:
                suite.cases.append(Case(label, body))
    return suite


def _needs_operands(body: Json) -> bool:
    return bool(body.get("needsOperands")) and not case_problem(body)


def _evaluate(folder: Path, operands: dict[str, list[Json | None]]) -> dict[str, Json]:
    """Node runs in the folder, since its strings cannot hold a path that is not Unicode."""
    if not (node := shutil.which("node")):
        raise NotSupportedError("reading a web-platform-tests checkout needs Node.js, and `node` is not on the PATH")
    command = [os.path.abspath(node), str(Path(__file__).with_name("checkout.mjs"))]
    done = subprocess.run(command, cwd=folder, input=json.dumps(operands), capture_output=True, encoding="utf-8")
    if done.returncode:
        raise OperationError(f"Node.js ended with status {done.returncode}: {done.stderr.strip()[-1000:]}")
    files: dict[str, Json] = json.loads(done.stdout, object_hook=_rename_options)
    return files


def _rename_options(item: Json) -> Json:
    if isinstance(options := item.get("options"), dict):
        item["options"] = {_RENAMED_OPTIONS.get(name, name): value for name, value in options.items()}
    return item
