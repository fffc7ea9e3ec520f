"""Operators as functions. Given tensors or arrays one runs now; given an operand it adds a node.

The spec's take the arguments of the `MLGraphBuilder` method of the same name, with negative axes and PyTorch's aliases
too. The other functions, the data types and `Tensor` have PyTorch's names, so that this module can stand for `torch`.
"""

from ._functional.table import DATA_TYPES as _DATA_TYPES
from ._functional.table import FUNCTIONS as _FUNCTIONS
from ._operators.definition import OPERATORS as _OPERATORS
from ._runtime.tensor import MLTensor as _MLTensor

# `import *` gives only the spec's operators. The other names would hide Python's and NumPy's, such as `sum` and `var`.
__all__ = [name for name, op in _OPERATORS.items() if op.in_spec]
globals().update(_FUNCTIONS, **_DATA_TYPES, Tensor=_MLTensor)
