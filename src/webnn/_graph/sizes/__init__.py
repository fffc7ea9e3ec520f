"""Symbolic sizes. These are the plain ones that internal code works with; `public` has those that users hold."""

from .polynomials import (
    MAX_DIMENSION, QUICK, Dimension, DynamicSize, Factor, Shape, Size, applied, bounds, broadcast, ceil_div, dimensions,
    evaluate, greatest_sample, maximum, minimum, nested_factors, never_negative, normal_form, product, substitute,
    terms, total, whole_number,
)  # fmt: skip
from .proofs import Bounds
from .public import unpickled as _normal  # The pickles of earlier releases call it by this name.
