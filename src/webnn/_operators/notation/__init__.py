"""The methods, indexing and Python operators that operands and tensors share, after PyTorch's and NumPy's."""

from .arithmetic import Arithmetic
from .base import recording
from .conversions import Conversions
from .indexing import Indexing
from .reductions import Reductions

__all__ = ["Notation", "recording"]


class Notation(Arithmetic, Conversions, Indexing, Reductions):
    """Every family of methods. They are written with operators, so they serve both tensors and operands."""

    __slots__ = ()
    __hash__ = object.__hash__
