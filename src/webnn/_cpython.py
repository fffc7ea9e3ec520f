"""Everything that depends on CPython's internals: frames, bytecode, reference counts and private attributes.

A new version of Python can break only this module, and `tests/test_cpython.py` shows whether it has.
"""

from __future__ import annotations

import _thread
import contextlib
import dis
import linecache
import re
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Future
from types import CodeType, FrameType
from typing import Any

# The attributes that Python itself adds to a class, some of them as late as when it is pickled or inspected.
CLASS_BOOKKEEPING = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__slotnames__"}
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def users_line() -> str:
    """The file, number and text of the innermost running line that is neither ours nor NumPy's."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if _package(frame) not in ("webnn", "numpy"):
            text = linecache.getline(path := frame.f_code.co_filename, number).strip()
            return f"{path}:{number}" + (f" (`{text}`)" if text else "")
    return "an unknown line"


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost running line that is not ours."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((level for level, frame in enumerate(frames, 1) if _package(frame) != "webnn"), 1)
    warnings.warn(message, category, stacklevel=level)


def values_in_traceback(error: BaseException, name: str) -> list[object]:
    """What a local variable held in each frame that the error passed through, the innermost last."""
    return [frame.f_locals.get(name) for frame, _ in traceback.walk_tb(error.__traceback__)]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@contextlib.contextmanager
def observing_calls(
    on_first_call: Callable[[CodeType, str, Mapping[str, object]], None], on_missed_calls: Callable[[], None]
) -> Iterator[None]:
    """Report each Python function that this thread calls, before its first run: its code, package and globals.

    A thread has only one profile function, so calls are missed while a profiler is running.
    """
    seen: dict[int, CodeType] = {}

    def profile(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(code := frame.f_code) not in seen:
            seen[id(code)] = code
            on_first_call(code, _package(frame), frame.f_globals)

    if sys.getprofile() is None:  # A profiler's own function could not be put back after being replaced.
        sys.setprofile(profile)
    else:
        on_missed_calls()
    try:
        yield
    finally:
        if sys.getprofile() is profile:
            sys.setprofile(None)
        else:
            on_missed_calls()


def reads_unnamed_attributes(code: CodeType) -> bool:
    """Whether the code has a class pattern, or uses `getattr` or `hasattr` with anything but a literal name."""
    instructions = list(dis.get_instructions(code))
    if any(x.opname == "MATCH_CLASS" for x in instructions):
        return True
    # The name that `__getattr__` receives was written in its caller, so passing it on is as good as a literal.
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


def is_immutable_type(kind: type) -> bool:
    """Whether the attributes of a class cannot be assigned, which is so for the built-in classes."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def referent(weak: Any) -> object:
    """The object of a weak reference or a weak proxy, or None if it is gone."""
    if issubclass(type(weak), weakref.ref):
        return weakref.ref.__call__(weak)
    try:  # A proxy has no accessor for its object, but the methods that it forwards are bound to that object.
        return getattr(weak, "mro" if isinstance(weak, type) else "__sizeof__").__self__
    except ReferenceError:
        return None


def never_free(thing: object) -> None:
    """Leak a reference, so that the object outlives even the interpreter's shutdown."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def reset_lock_after_fork(lock: Any) -> None:
    """Unlock a reentrant lock if its owner is a thread that the child does not have."""
    if lock.acquire(False):  # The thread that forked may hold the lock, and will release it.
        lock.release()
    else:
        lock._at_fork_reinit()


class _Condition(_thread.RLock):  # type: ignore[misc]  # The stubs call it final, which it is not.
    """As much of `threading.Condition` as a future needs, with `__enter__` and `__exit__` implemented in C."""

    def __init__(self) -> None:
        self._sleepers: list[threading.Lock] = []

    def wait(self, timeout: float | None = None) -> None:
        sleeper = threading.Lock()
        sleeper.acquire()
        self._sleepers.append(sleeper)
        try:
            self.release()
            sleeper.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._sleepers.remove(sleeper)

    def notify_all(self) -> None:
        for sleeper in self._sleepers:
            sleeper.release()


def make_interrupt_safe(future: Future[Any]) -> None:
    """Replace a new future's lock. Ctrl-C can leave the usual lock held, and the future could then never be settled."""
    future._condition = _Condition()  # type: ignore[assignment]


def remove_done_callback(future: Future[Any], callback: object) -> None:
    with future._condition:
        if not future.done():
            callbacks = vars(future)["_done_callbacks"]  # The stubs lack this attribute.
            callbacks[:] = [other for other in callbacks if other is not callback]


def reset_future_after_fork(future: Future[Any]) -> None:
    """Unlock a future, and drop its callbacks and waiters, which belong to the parent."""
    reset_lock_after_fork(future._condition)
    vars(future).update(_done_callbacks=[], _waiters=[])
