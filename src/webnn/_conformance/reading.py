"""Finding the cases under a path."""

from __future__ import annotations

import json
from pathlib import Path

from .._errors import ValidationError
from . import checkout
from .cases import Case, Suite, case_problem


def read(path: Path) -> Suite:
    """Read a JSON file, a folder of them, or a WPT checkout."""
    if scripts := checkout.find(path):
        return checkout.read(scripts)
    if not path.is_dir():
        return Suite(read_file(path, path.name))
    files = sorted(file for file in path.rglob("*.json") if file.is_file())
    return Suite([case for file in files for case in read_file(file, file.relative_to(path).as_posix())])


def read_file(path: Path, label: str) -> list[Case]:
    """The cases of a JSON file. A file without a "cases" key is some other kind of data, and is skipped."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict) or "cases" not in content:
        return []
    if not isinstance(content["cases"], list):
        raise ValidationError(f'{path}: "cases" is not a list')
    for position, body in enumerate(content["cases"], 1):
        if problem := case_problem(body):
            raise ValidationError(f"{path}: case {position} is malformed: {problem}")
    return [Case(label, body) for body in content["cases"]]
