"""Keeping quantized graphs in integers, for a target that has kernels on bytes.

| module | job |
| --- | --- |
| `operands` | the bytes behind a float tensor, through operators that only select or move them |
| `regions` | the bytes of a `quantize_linear`, from those of the operands before it |
| `convolution`, `resampling`, `products`, `arithmetic` | the operators that compute them |
| `normalization` | a scale and a shift that a convolution can absorb |
| `tables` | chains of element-wise operators on one tensor, as one lookup |
| `dynamic` | dynamic quantization, as the ONNX importer and saved graphs spell it out |
| `channels_last`, `filters` | forms that are quicker between integer convolutions |
"""

from __future__ import annotations

from ...._graph.nodes import Graph
from ...driver import sweep
from ...simplification import simplify
from ...target import Target
from .channels_last import suit_channels_last
from .dynamic import fuse_integer_operators
from .operands import LONGEST_SUM, Operands, has_quantized_activations
from .products import absorb_bias, float_product_rule
from .regions import compute_on_bytes, drop_sign_flips
from .tables import chains_to_tabulate

__all__ = ["LONGEST_SUM", "absorb_bias", "fuse_integer_operators", "keep_integers"]


def keep_integers(graph: Graph, target: Target) -> Graph:
    """Compute on bytes what lies between `dequantize_linear` and `quantize_linear`."""
    if not target.has("quantized_conv") or not has_quantized_activations(graph):
        return graph
    result = sweep(graph, compute_on_bytes(Operands(target), chains_to_tabulate(graph)))
    result = sweep(result, float_product_rule(Operands(target)))
    result = suit_channels_last(sweep(result, drop_sign_flips), target)
    return graph if result is graph else simplify(result, target)
