"""Comparing results as WPT does."""

from __future__ import annotations

import numpy as np

from .._graph.data_types import Array
from .results import CaseFailure, Mismatch, WrongValue
from .values import Json, array, json_number

MAX_VALUES = 50


def ulp_distance(actual: Array, expected: Array) -> Array:
    """WPT's distance in ULPs, as exact integers. Any two NaNs are 0 apart."""
    if actual.dtype.kind != "f":
        return np.asarray(abs(actual.astype(object) - expected.astype(object)), object)
    return np.where(actual == expected, 0, np.abs(_bit_pattern(actual) - _bit_pattern(expected)))


def _bit_pattern(values: Array) -> Array:
    values = np.where(np.isnan(values), np.nan, values).astype(values.dtype)
    if values.dtype == np.float16:  # WPT leaves the sign bit in, so values of opposite sign are always far apart.
        return values.view(np.uint16).astype(np.int64)
    return np.asarray(np.abs(values).view(np.int32).astype(np.int64) * np.where(np.signbit(values), -1, 1))


def compare(actual: Array, tensor: Json, tolerance: Json, *, output: str, call: str) -> Mismatch | None:
    """Check every element against the tolerance. A wrong shape or data type raises `CaseFailure`."""
    expected, shape = array(tensor), actual.shape
    if (shape, actual.dtype) != (expected.shape, expected.dtype):
        raise CaseFailure(f"{output!r} is {actual.dtype} {list(shape)}, not {expected.dtype} {list(expected.shape)}")
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    if absolute := tolerance["metric"] == "ATOL":
        unrounded = array(tensor, "float64").reshape(-1)
        with np.errstate(invalid="ignore"):
            errors = np.abs(actual.astype(np.float64) - unrounded)
    else:
        errors = ulp_distance(actual, expected)
    wrong = np.flatnonzero(~np.asarray(errors <= tolerance["value"], bool))
    if not wrong.size:
        return None
    shown = wrong[:MAX_VALUES]
    columns = (
        actual[shown],
        (unrounded if absolute else expected)[shown],
        ulp_distance(actual[shown], expected[shown]),
    )
    values = tuple(
        WrongValue(tuple(map(int, np.unravel_index(at, shape))), *map(json_number, (got, want, ulp, abs(got - want))))
        for at, got, want, ulp in zip(shown, *(column.tolist() for column in columns), strict=True)
    )
    worst = json_number(errors[wrong].max(keepdims=True).item())
    return Mismatch(output, call, tolerance["metric"], tolerance["value"], actual.size, wrong.size, worst, values)
