"""Finding the JSON form of the web-platform-tests."""

import os
from pathlib import Path

import pytest

from webnn._conformance.reading import read_file
from webnn._conformance.values import dtype, snake_case

__all__ = ["DATA", "absent", "cases", "dtype", "snake_case"]

DATA = Path(os.environ.get("WEBNN_TEST_DATA") or Path(__file__).parents[2] / "shared")


def absent(folder):
    return f"no test data in {DATA / folder}; set WEBNN_TEST_DATA to a folder that has {folder}"


def cases(folder):
    files = sorted((DATA / folder).glob("*.json"))
    if not files:
        return [pytest.param(None, marks=pytest.mark.skip(reason=absent(folder)), id=folder)]
    return [
        pytest.param(case.body, id=f"{case.file}: {case.name}") for file in files for case in read_file(file, file.stem)
    ]
