"""Finding the JSON form of the web-platform-tests."""

import os
from pathlib import Path

import pytest
from support import unavailable

from webnn._conformance.reading import read_file
from webnn._conformance.values import snake_case
from webnn._graph.data_types import numpy_type as dtype

__all__ = ["DATA", "cases", "dtype", "require", "snake_case"]

DATA = Path(os.environ.get("WEBNN_TEST_DATA") or Path(__file__).parents[2] / "shared")


def require(folder):
    """Skip the calling test, or in CI fail it, unless this folder of the test data has files."""
    if not any((DATA / folder).glob("*.json")):
        unavailable(f"no test data in {DATA / folder}; set WEBNN_TEST_DATA to a folder that has {folder}")


def cases(folder):
    """A parameter for each case. Without the data there is one, which `conftest` stops through `require`."""
    files = sorted((DATA / folder).glob("*.json"))
    if not files:
        return [pytest.param(None, marks=pytest.mark.test_data(folder), id=folder)]
    return [
        pytest.param(case.body, id=f"{case.file}: {case.name}") for file in files for case in read_file(file, file.stem)
    ]
