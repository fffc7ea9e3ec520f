"""Errors that the `except` clauses of a program for onnxruntime catch too."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

from onnxruntime.capi import onnxruntime_pybind11_state as engine

from ..._errors import Error, NotSupportedError, OperationError, ValidationError

Counterparts: TypeAlias = dict[type[Error], tuple[type[Exception], ...]]

# onnxruntime chooses among these by the place in its code where it failed, which has no equivalent here.
_OPENING: Counterparts = {
    ValidationError: (engine.InvalidProtobuf, engine.InvalidGraph, engine.InvalidArgument, engine.Fail),
    NotSupportedError: (engine.NotImplemented, engine.InvalidGraph, engine.Fail),
    OperationError: (engine.Fail, engine.RuntimeException),
}
_RUNNING: Counterparts = {
    ValidationError: (engine.InvalidArgument, engine.Fail, ValueError, RuntimeError),
    NotSupportedError: (engine.InvalidArgument, engine.Fail, RuntimeError),
    OperationError: (engine.Fail, engine.RuntimeException, RuntimeError),
}


def opening_error(error: Exception) -> Exception:
    """The same error from the opening of a model, which is now also of the classes that onnxruntime raises there."""
    if type(error) is ValidationError and isinstance(error.__context__, FileNotFoundError):
        return _widened(error, {ValidationError: (engine.NoSuchFile, engine.Fail)})
    return _widened(error, _OPENING)


def running_error(error: Exception) -> Exception:
    """As `opening_error`, for a run."""
    return _widened(error, _RUNNING)


def _widened(error: Exception, counterparts: Counterparts) -> Exception:
    if isinstance(error, Error) and type(error) in counterparts:
        bases: Any = type(error), *counterparts[type(error)]
        error.__class__ = _subclass(*bases)
    return error


@functools.cache
def _subclass(ours: type[Error], *theirs: type[Exception]) -> Any:
    """A traceback shows it under our name, and a pickle makes it again from its bases."""

    def reduce(error: Exception) -> tuple[Any, ...]:
        return _unpickled, ((ours, *theirs), error.args), vars(error)

    return type(ours.__name__, (ours, *theirs), {"__module__": ours.__module__, "__reduce__": reduce})


def _unpickled(bases: tuple[Any, ...], args: tuple[object, ...]) -> Any:
    return _subclass(*bases)(*args)
