"""The operators, each defined once, in families. A family inherits from those that it decomposes into."""

from .arguments import Operand
from .calls import add_methods
from .convolution import Convolution
from .normalization import Normalization
from .pooling import Pooling
from .quantization import Quantization
from .recurrent import Recurrent
from .resampling import Resampling


class Operators(
    Convolution[Operand],
    Normalization[Operand],
    Pooling[Operand],
    Quantization[Operand],
    Recurrent[Operand],
    Resampling[Operand],
):
    """Every operator, as a method that records a node."""


add_methods()
