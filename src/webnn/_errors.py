"""The exceptions of the API, and helpers for wording them."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterable, Sequence

import numpy as np

_FILE_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint, or an exported program, whose name must end in .pt2",
    b"GGUF": "a GGUF file",
    b"<": "a web page",
    b"\x08": "an ONNX model, which webnn.onnx opens",
}


class Error(Exception):
    """The base of every exception that webnn raises."""


class ValidationError(Error, TypeError):
    """An argument is wrong. Raised wherever the spec throws a TypeError."""


class InvalidStateError(Error):
    """The context is lost, the graph or tensor is destroyed, or the builder has already built."""


class NotSupportedError(Error):
    """The request is valid, but this installation or device cannot serve it."""


class OperationError(Error):
    """A graph failed to compile or to run."""


class UnknownError(Error):
    """Memory could not be allocated or copied."""


for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "webnn"  # Tracebacks and pickles then use the public name.


def printable(text: str) -> str:
    """Escape control and bidirectional characters, so that a label cannot forge the message around it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def subject(name: str, label: str) -> str:
    """Name an operator call: `conv2d [stem]`."""
    return f"{name} [{printable(label)}]" if label else name


def brief(value: object) -> str:
    """Quote a caller's value, however large it is."""
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of shape {list(value.shape)}"
    return _BRIEF.repr(value)


def listed(names: Iterable[object]) -> str:
    """Quote names as a list for a message."""
    return ", ".join(map(repr, names)) or "none"


def abridged(items: Sequence[object], limit: int) -> list[str]:
    """The first `limit` items of a list for a message, and "and N more" in place of the rest."""
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return [*map(str, items[:limit]), *rest]


def looks_like(start: bytes) -> str:
    """For a message about a file of the wrong kind, a guess at its kind from its first bytes. It may be empty."""
    return next((f"; it looks like {kind}" for magic, kind in _FILE_SIGNATURES.items() if start.startswith(magic)), "")


def suggestion(name: object, known: Iterable[str]) -> str:
    """Offer the known name that is nearest to a misspelt one, if any is near."""
    import difflib

    close = difflib.get_close_matches(name if isinstance(name, str) else brief(name), list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def check_dimension_names(what: str, given: Iterable[object], known: Collection[str]) -> None:
    """Refuse a name that is not one of a model's dimensions."""
    for name in given:
        if name not in known:
            asked = f"{what} names {brief(name)}{suggestion(name, known)}"
            raise ValidationError(f"{asked}, which the model lacks; its dimensions are: {listed(known)}")


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to convert a very long integer to text."""
        return f"an integer of {x.bit_length()} bits" if x.bit_length() > 256 else super().repr_int(x, level)


_BRIEF = _Brief()
_BRIEF.maxstring = _BRIEF.maxother = 80
_BRIEF.maxlist = _BRIEF.maxtuple = 10
