"""Workarounds for the calls that Chromium 158's CPU back end gets wrong or refuses, though its limits list them.

Nothing tells a page which back end it has, so every export gets these forms. They are right in any browser, and at
every size of a dynamic dimension.
"""

from __future__ import annotations

from ..._passes.driver import first_of
from ..._passes.pipeline import Pass
from . import convolution, movement, pooling, special_values
from .barriers import separate_wrong_fusions
from .clamps import separate_clamps
from .quantization import isolate_quantized_tensors
from .refusals import avoid_refusals, step_limits

__all__ = ["AFTER_LEGALIZATION", "avoid_chromium_faults", "step_limits"]

# The target's workaround, which runs once, before legalization.
avoid_chromium_faults = first_of(
    convolution.quantized_filter,
    convolution.transposed_convolution,
    movement.indexing,
    movement.edge_padding,
    movement.nearest_neighbor,
    movement.triangular,
    pooling.average_pool,
    pooling.decompose_l2_pool,
    pooling.max_pool,
    special_values.exponentials,
    special_values.extremum,
    special_values.gemm,
    special_values.power,
    special_values.prelu,
    special_values.reduced_extremum,
    special_values.sign,
    special_values.softplus,
    special_values.square_root,
    special_values.wide_quantization,
)

# These passes depend on the very calls that the browser gets, and on which of them are neighbours.
AFTER_LEGALIZATION: list[Pass] = [isolate_quantized_tensors, avoid_refusals, separate_clamps, separate_wrong_fusions]
