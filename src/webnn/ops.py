"""The spec's operators as functions. Given tensors or arrays one runs now; given an operand it adds a node.

The arguments are those of the `MLGraphBuilder` method of the same name.
"""

import typing as _typing

from ._operators.calls import described as _described
from ._operators.definition import OPERATORS as _OPERATORS
from ._operators.definition import Operator as _Operator
from ._runtime.eager import apply as _apply


def _function(op: _Operator) -> _typing.Callable[..., _typing.Any]:
    return _described(lambda *args, **options: _apply(op, args, options), op)


_FUNCTIONS = {name: _function(op) for name, op in _OPERATORS.items() if op.in_spec}
globals().update(_FUNCTIONS)

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Callable[..., _typing.Any]: ...

else:
    __all__ = [*_FUNCTIONS]
