"""Pickling a decorated function. Its traces are not pickled.

`pickle` sends a function by its name, but that name now leads to the decorator's result. Dask and Ray use cloudpickle,
which sends the code itself where the worker could not import it. To serve both, we pickle a copy of the undecorated
function, `_twin`, whose qualified name is the path to that attribute, such as `f._twin`.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

_SUFFIX = "._twin"


class Picklable:
    _body: Any

    def __init__(self, body: Callable[..., Any]) -> None:
        self._body = body

    @functools.cached_property
    def _twin(self) -> Callable[..., Any]:
        return _renamed(self._body, self._body.__qualname__ + _SUFFIX)

    def __reduce__(self) -> tuple[Any, ...]:
        body = self._body
        if isinstance(body, types.MethodType):
            if isinstance(getattr(type(body.__self__), body.__name__, None), Picklable):
                return getattr, (body.__self__, body.__name__)
        elif isinstance(body, types.FunctionType) and _look_up(body.__module__, body.__qualname__) is self:
            return _restored, (type(self), self._twin)
        return type(self), (body,)


def _restored(kind: type[Picklable], twin: Any) -> Picklable:
    """The decorated function, with its traces, if this process already has it. Otherwise decorate the copy."""
    name = twin.__qualname__.removesuffix(_SUFFIX)
    found = _look_up(twin.__module__, name)
    if isinstance(found, Picklable) and found._twin is twin:
        return found
    twin.__qualname__ = name
    return kind(twin)


def _look_up(module: str, name: str) -> object:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _renamed(body: Any, name: str) -> Callable[..., Any]:
    twin = types.FunctionType(body.__code__, body.__globals__, None, body.__defaults__, body.__closure__)
    functools.update_wrapper(twin, body)
    del twin.__dict__["__wrapped__"]
    twin.__dict__.update(body.__dict__)
    twin.__kwdefaults__, twin.__qualname__ = body.__kwdefaults__, name
    return twin
