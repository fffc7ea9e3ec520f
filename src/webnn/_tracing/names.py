"""Which field names the code that ran during a trace can have read.

Plain objects and classes cannot report a read. But code can only read a field that it names, unless it uses reflection.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dis
import functools
import operator
import queue
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator, Set
from typing import TypeAlias

import numpy as np

Names: TypeAlias = Set[str] | None  # None stands for every name.

# Python uses these without code naming them.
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
# These take results from another thread, whose code we do not see.
_THREAD_CODE = {
    function.__code__
    for function in (threading.Thread.join, threading.Event.wait, queue.Queue.get, concurrent.futures.Future.result)
}


@contextlib.contextmanager
def reporting_names(report: Callable[[Names], None]) -> Iterator[None]:
    """Report the names in each function that this thread calls, before that function first runs."""
    seen: dict[int, types.CodeType] = {}

    def profile(frame: types.FrameType, event: str, _: object) -> None:
        if event == "call" and id(code := frame.f_code) not in seen:
            seen[id(code)] = code
            if (package := str(frame.f_globals.get("__name__")).partition(".")[0]) != "webnn":
                report(None if _may_read_anything(frame, package) else _names_in(code))

    if sys.getprofile() is None:  # A thread has one profile function, and a profiler's cannot be put back.
        sys.setprofile(profile)
    else:
        report(None)
    try:
        yield
    finally:
        if sys.getprofile() is profile:
            sys.setprofile(None)
        else:
            report(None)


def is_reflective(value: object) -> bool:
    """Whether this is a built-in callable that reads fields on behalf of its caller."""
    return type(value) in (operator.attrgetter, operator.methodcaller) or value is getattr or value is vars


def _may_read_anything(frame: types.FrameType, package: str) -> bool:
    code = frame.f_code
    if package in _LIBRARIES:
        return code.co_name in _REFLECTIVE_FUNCTIONS or code in _THREAD_CODE
    return _uses_reflection(code) or any(is_reflective(frame.f_globals.get(name)) for name in code.co_names)


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Strings count too, for `getattr(x, "name")` and `"{0.name}".format(x)`."""
    strings = [constant for constant in code.co_consts if isinstance(constant, str)]
    return frozenset([*code.co_names, *strings, *re.findall(r"\.(\w+)", " ".join(strings))])


@functools.lru_cache(1024)
def _uses_reflection(code: types.CodeType) -> bool:
    instructions = list(dis.get_instructions(code))
    if _REFLECTIVE_NAMES.intersection(code.co_names) or any(x.opname == "MATCH_CLASS" for x in instructions):
        return True
    # The name that `__getattr__` is given was named by its caller, so passing it on is not reflection.
    stored = {x.argval for x in instructions if x.opname.startswith("STORE")}
    given = set(code.co_varnames[1:2]) - stored if code.co_name == "__getattr__" else set()
    outline = "".join(_symbol(instruction, given) for instruction in instructions)
    return "G" in re.sub(r"Gv\.*n(2|[vn]\.*3)", "", outline)  # That is `getattr(x.y, "name")`, or with a default.


def _symbol(instruction: dis.Instruction, given: Set[str]) -> str:
    """`G` is getattr or hasattr, `n` a known name, `v` another value, `.` an attribute, and a digit a call's arity."""
    operation, argument = instruction.opname, instruction.argval
    if operation in ("PRECALL", "PUSH_NULL", "EXTENDED_ARG"):
        return ""
    if instruction.is_jump_target and operation != "LOAD_GLOBAL":
        return "?"
    if operation in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "n" if isinstance(argument, str) else "v"
    if argument in ("getattr", "hasattr"):
        return "G"
    if operation.startswith("LOAD_FAST"):  # From Python 3.13, one instruction may load two variables.
        return "".join("n" if x in given else "v" for x in (argument if isinstance(argument, tuple) else [argument]))
    return {"LOAD_GLOBAL": "v", "LOAD_DEREF": "v", "LOAD_ATTR": ".", "CALL": str(argument)}.get(operation, "?")
