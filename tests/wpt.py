"""Reading the JSON form of the web-platform-tests, and comparing results as they do."""

import json
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

DATA = Path(os.environ.get("WEBNN_TEST_DATA") or Path(__file__).parents[2] / "shared")


def absent(folder):
    return f"no test data in {DATA / folder}; set WEBNN_TEST_DATA to a folder that has {folder}"


def cases(folder):
    files = sorted((DATA / folder).glob("*.json"))
    if not files:
        return [pytest.param(None, marks=pytest.mark.skip(reason=absent(folder)), id=folder)]
    return [
        pytest.param(case, id=f"{file.stem}: {case['name']}")
        for file in files
        for case in json.loads(file.read_text())["cases"]
    ]


def snake_case(name):
    return re.sub("[A-Z]+", lambda match: "_" + match[0].lower(), name.replace("NaN", "Nan"))


def dtype(name):
    return np.dtype(getattr(ml_dtypes, name) if name in ("int4", "uint4") else name)


def number(item):
    if isinstance(item, str) and re.fullmatch(r"-?\d+", item):
        return int(item)
    return float(item) if item in ("NaN", "Infinity", "-Infinity") else item


def array(tensor, data_type=None):
    shape, data = tensor["descriptor"]["shape"], tensor["data"]
    data_type = data_type or dtype(tensor["descriptor"]["dataType"])
    with np.errstate(over="ignore"):
        if not isinstance(data, list):
            return np.full(shape, number(data), data_type)
        return np.array([number(item) for item in data], data_type).reshape(shape)


def distance(actual, expected):
    """WPT's distance in ULPs, as exact integers. Any two NaNs are 0 apart."""
    if actual.dtype.kind != "f":
        return abs(actual.astype(object) - expected.astype(object))

    def pattern(values):
        values = np.where(np.isnan(values), np.nan, values).astype(values.dtype)
        if values.dtype == np.float16:
            return values.view(np.uint16).astype(np.int64)
        return np.abs(values).view(np.int32).astype(np.int64) * np.where(np.signbit(values), -1, 1)

    return np.where(actual == expected, 0, np.abs(pattern(actual) - pattern(expected)))


def assert_within(actual, tensor, tolerance):
    expected = array(tensor)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if tolerance["metric"] == "ATOL":
        errors = np.abs(actual.astype(np.float64) - array(tensor, np.float64))
    else:
        errors = np.asarray(distance(actual, expected))
    wrong = ~np.asarray(errors <= tolerance["value"], bool)
    assert not wrong.any(), f"{actual[wrong]} is {errors[wrong]} from {expected[wrong]}; {tolerance} is allowed"
