"""What tensors and parameters share: they hold data, so an operator on them runs at once."""

from __future__ import annotations

from typing import Any

from .._operators.notation import Notation


class Concrete(Notation):
    __slots__ = ()

    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        from .eager import apply  # It builds on this module. Importing it each time would double a small operator.

        Concrete._apply = staticmethod(apply)  # type: ignore[method-assign, assignment]
        return apply(op, args, options)
