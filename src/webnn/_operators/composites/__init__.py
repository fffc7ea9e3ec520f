"""Composites: operators that the spec lacks, each defined by its decomposition.

A front end may record one, and fusion may find one. A target that has no kernel for it gets the decomposition.
They are methods of `Builder` only, but any recorder can call one through `OPERATORS`. So a rule may use helpers and
other composites inside its decomposition, but not in its validation.
"""

from ..arguments import Operand
from .einsum import Einsum
from .filtered_resize import FilteredResize
from .fourier import Fourier
from .grid_sample import GridSample
from .group_query_attention import GroupQueryAttention
from .layers import Layers
from .quantized import Quantized
from .remainders import Remainders
from .requantizing import Requantizing
from .scatter import Scatter
from .sequences import Sequences
from .trigonometry import Trigonometry


class Composites(
    Einsum[Operand],
    FilteredResize[Operand],
    Fourier[Operand],
    GridSample[Operand],
    GroupQueryAttention[Operand],
    Layers[Operand],
    Quantized[Operand],
    Remainders[Operand],
    Requantizing[Operand],
    Scatter[Operand],
    Sequences[Operand],
    Trigonometry[Operand],
):
    """Every family of composites."""
