"""Which field names the code that ran during a trace can have read.

Plain objects and classes cannot report a read. But code can only read a field that it names, unless it uses reflection.
"""

from __future__ import annotations

import concurrent.futures
import functools
import operator
import queue
import re
import sys
import threading
from collections.abc import Callable, Mapping, Set
from contextlib import AbstractContextManager
from types import CodeType
from typing import TypeAlias

import numpy as np

from .._cpython import observing_calls, reads_unnamed_attributes

Names: TypeAlias = Set[str] | None  # None stands for every name.

# Python looks up these special methods even though no code names them.
SPECIAL_NAMES = frozenset(
    {name for kind in (int, list, property, np.ndarray) for name in dir(kind) if name.startswith("__")} - {"__doc__"}
    | {"__call__", "__getattr__", "__missing__", "__next__", "__enter__", "__exit__", "__post_init__", "__wrapped__"}
)

_REFLECTIVE_FUNCTIONS = {"asdict", "astuple", "getmembers", "getattr_static", "dumps", "pformat", "vformat"}
_REFLECTIVE_NAMES = _REFLECTIVE_FUNCTIONS | {
    *("vars", "dir", "eval", "exec", "attrgetter", "methodcaller"),
    *("__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"),
}
# These libraries reflect on their own objects, and on the user's only in `_REFLECTIVE_FUNCTIONS`.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "onnxruntime"}
# These functions take results from another thread, whose calls are not observed.
_THREAD_CODE = {
    function.__code__
    for function in (threading.Thread.join, threading.Event.wait, queue.Queue.get, concurrent.futures.Future.result)
}


def reporting_names(report: Callable[[Names], None]) -> AbstractContextManager[None]:
    """Report the names in each function that this thread calls, before that function first runs."""

    def on_first_call(code: CodeType, package: str, namespace: Mapping[str, object]) -> None:
        if package != "webnn":
            report(None if _may_read_anything(code, package, namespace) else _names_in(code))

    return observing_calls(on_first_call, on_missed_calls=lambda: report(None))


def is_reflective(value: object) -> bool:
    """Whether this is a built-in callable that reads fields on behalf of its caller."""
    return type(value) in (operator.attrgetter, operator.methodcaller) or value is getattr or value is vars


def _may_read_anything(code: CodeType, package: str, namespace: Mapping[str, object]) -> bool:
    if package in _LIBRARIES:
        return code.co_name in _REFLECTIVE_FUNCTIONS or code in _THREAD_CODE
    return _uses_reflection(code) or any(is_reflective(namespace.get(name)) for name in code.co_names)


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """Strings count as names too, because of `getattr(x, "name")` and `"{0.name}".format(x)`."""
    strings = [constant for constant in code.co_consts if isinstance(constant, str)]
    return frozenset([*code.co_names, *strings, *re.findall(r"\.(\w+)", " ".join(strings))])


@functools.lru_cache(1024)
def _uses_reflection(code: CodeType) -> bool:
    return not _REFLECTIVE_NAMES.isdisjoint(code.co_names) or reads_unnamed_attributes(code)
