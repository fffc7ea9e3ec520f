"""Operators as functions. Given tensors or arrays one runs now; given an operand it adds a node.

The spec's take the arguments of the `MLGraphBuilder` method of the same name, with negative axes and PyTorch's aliases
too. The others have the names and arguments of PyTorch's.
"""

import builtins as _builtins

from ._functional.table import FUNCTIONS as _FUNCTIONS
from ._operators.definition import OPERATORS as _OPERATORS

# `import *` gives the spec's operators, and leaves Python's `sum`, `any` and `all` alone.
__all__ = [name for name in _FUNCTIONS if name in _OPERATORS or name not in vars(_builtins)]
globals().update(_FUNCTIONS)
