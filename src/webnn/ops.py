"""The spec's operators as functions. Given tensors or arrays one runs now; given an operand it adds a node.

The arguments are those of the `MLGraphBuilder` method of the same name.
"""

import typing as _typing

from ._contexts import default_context as _default_context
from ._eager.operators import apply as _apply
from ._operators.calls import described as _described
from ._operators.definition import OPERATORS as _OPERATORS


def _function(name: str) -> _typing.Callable[..., _typing.Any]:
    return _described(lambda *args, **options: _apply(name, args, options, _default_context), _OPERATORS[name])


__all__ = [name for name, op in _OPERATORS.items() if op.in_spec]
globals().update({name: _function(name) for name in __all__})
