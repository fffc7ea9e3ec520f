"""Padding as PyTorch gives it: a pair of amounts for each axis, from the last one backwards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import ValidationError, brief
from .._graph.descriptor import parse_sequence
from .._graph.sizes import DynamicSize, Size, maximum, whole_number
from .._graph.sizes.public import plain_size
from .._operators.arguments import parse_choice
from .._operators.recorder import replaced
from .calling import call, tensors

MODES = {"constant": "constant", "reflect": "reflection", "replicate": "edge", "circular": None}


def pad_last_axes(input: Any, pad: Sequence[Size], mode: str = "constant", value: float | None = None) -> Any:
    """Pad as `torch.nn.functional.pad` does. A negative amount crops."""
    (x,), spec_mode = tensors(input), MODES[parse_choice(mode, "pad: mode", list(MODES))]
    amounts = [
        plain_size(item) if isinstance(item, DynamicSize) else whole_number(item, "pad: an amount", -(2**31), 2**31)
        for item in parse_sequence(pad, "pad: pad")
    ]
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ValidationError(f"pad: {brief(pad)} must be a pair of amounts for each of up to {x.ndim} last axes")
    amounts += [0] * (2 * x.ndim - len(amounts))
    before, after = amounts[-2::-2], amounts[::-2]
    grown = [[maximum(amount, 0) for amount in side] for side in (before, after)]
    if spec_mode is None:  # PyTorch crops before it wraps, but after it pads in any other mode.
        return _wrapped(_cropped(x, before, after), *grown)
    return _cropped(x.pad(*grown, mode=spec_mode, value=value or 0), before, after)


def _cropped(x: Any, before: Sequence[Size], after: Sequence[Size]) -> Any:
    """Cut off what the negative amounts say."""
    starts, ends = ([maximum(-amount, 0) for amount in side] for side in (before, after))
    if all(amount == 0 for amount in starts + ends):
        return x
    return x.slice(starts, [size - start - end for start, size, end in zip(starts, x.shape, ends, strict=True)])


def _wrapped(x: Any, before: Sequence[Size], after: Sequence[Size]) -> Any:
    """Circular padding. `slice` refuses an amount that is larger than its axis."""
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        size = plain_size(x.shape[axis])
        if any(isinstance(size, int) and isinstance(amount, int) and amount > size for amount in (first, last)):
            raise ValidationError(f"pad: circular padding of {first} and {last} is more than the size {size}")
        head = [_narrowed(x, axis, size - first, first)] if first != 0 else []
        tail = [_narrowed(x, axis, 0, last)] if last != 0 else []
        if head or tail:
            x = call("concat", [*head, x, *tail], axis)
    return x


def _narrowed(x: Any, axis: int, start: Size, size: Size) -> Any:
    return x.slice(replaced((0,) * x.ndim, axis, start), replaced(x.shape, axis, size))
