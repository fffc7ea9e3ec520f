"""What we assume of CPython's internals. It needs only pytest, so it can run on a new Python before any engine does."""

import concurrent.futures
import contextlib
import copyreg
import cProfile
import gc
import re
import sys
import threading
import weakref
from pathlib import Path

import pytest

from webnn import _cpython


def test_no_other_module_uses_the_internals():
    internals = r"_getframe|currentframe|set(profile|trace)\(|\.f_[a-z]+\b|import (dis|gc|_thread)\b"
    internals += r"|pythonapi|__flags__|getrefcount|_at_fork_reinit|_done_callbacks"
    own = Path(_cpython.__file__)
    assert [path for path in own.parent.rglob("*.py") if re.search(internals, path.read_text("utf-8"))] == [own]


def test_the_users_line_skips_our_frames():
    ours = eval("lambda: users_line()", {"__name__": "webnn.nn", "users_line": _cpython.users_line})
    found, number = ours(), sys._getframe().f_lineno
    assert found == f"{__file__}:{number} (`found, number = ours(), sys._getframe().f_lineno`)"


def test_each_function_is_reported_once_before_it_runs():
    def work():
        events.append("ran")

    def report(code, package, namespace):
        if code is work.__code__:
            events.append((package, namespace is globals()))

    events = []
    with _cpython.observing_calls(report, lambda: events.append("missed")):
        work()
        work()
    assert (events, sys.getprofile()) == ([(__name__, True), "ran", "ran"], None)


@pytest.mark.parametrize("starts_first", [True, False])
def test_another_profiler_is_left_running_and_reported(starts_first):
    missed, profiler = [], lambda *_: None
    try:
        sys.setprofile(profiler if starts_first else None)
        with _cpython.observing_calls(lambda *_: None, lambda: missed.append(True)):
            sys.setprofile(profiler)
        assert (any(missed), sys.getprofile()) == (True, profiler)
    finally:
        sys.setprofile(None)


def test_calls_are_seen_or_reported_as_missed_under_cprofile():
    events = []
    with cProfile.Profile(), _cpython.observing_calls(lambda code, *_: events.append(code), lambda: events.append(0)):
        Plain().method()
    assert Plain.method.__code__ in events or 0 in events


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(x): return x.a.b", False),
        ("def f(x): return getattr(x, 'a')", False),
        ("def f(x, y): return hasattr(x.b, 'a') and getattr(x, 'c', y.d)", False),
        ("def f(x): return getattr(x, 'a', None) or getattr(x, 'a', 0)", False),
        ("def __getattr__(self, name): return getattr(self.inner, name)", False),
        ("def __getattr__(self, name): return getattr(self, name)", False),
        ("def __getattr__(self, name): name += '_'; return getattr(self.inner, name)", True),
        ("def f(x, name): return getattr(x, name)", True),
        ("def f(x, name): return getattr(x, name, 'a')", True),
        ("def f(x, name): return getattr(x, name if x else 'a')", True),
        ("def f(x, names): return map(getattr, x, names)", True),
        ("def f(x):\n match x:\n  case Point(a): return a", True),
    ],
)
def test_bytecode_shows_whether_attributes_are_named(source, expected):
    namespace = {}
    exec(source, {}, namespace)
    assert [_cpython.reads_unnamed_attributes(function.__code__) for function in namespace.values()] == [expected]


class Plain:
    def method(self):
        pass


def test_only_built_in_types_are_immutable():
    assert [_cpython.is_immutable_type(kind) for kind in (dict, re.Pattern, Plain)] == [True, True, False]


def test_inspecting_a_class_adds_only_bookkeeping():
    before = set(vars(kind := type("Fresh", (), {})))
    assert (kind.__annotations__, copyreg._slotnames(kind)) == ({}, [])
    assert set(vars(kind)) - before <= _cpython.CLASS_BOOKKEEPING


@pytest.mark.parametrize("weaken", [weakref.ref, weakref.proxy])
@pytest.mark.parametrize("make", [Plain, lambda: type("Fresh", (), {}), lambda: lambda: None])
def test_weak_references_and_proxies_lead_to_their_object(weaken, make):
    weak = weaken(target := make())
    assert _cpython.referent(weak) is target
    del target
    gc.collect()
    assert _cpython.referent(weak) is None


def test_an_object_is_never_freed():
    reference = weakref.ref(thing := Plain())
    _cpython.never_free(thing)
    del thing
    assert reference() is not None


def orphan(lock):
    """Leave the lock held by a thread that has ended, as the child of a fork finds it."""
    thread = threading.Thread(target=lock.acquire)
    thread.start()
    thread.join()


def test_a_lock_is_reset_only_if_another_thread_holds_it():
    orphan(lock := threading.RLock())
    _cpython.reset_lock_after_fork(lock)
    assert lock.acquire(False)
    _cpython.reset_lock_after_fork(lock)
    lock.release()  # It raises if the lock was reset.


@pytest.fixture
def future():
    _cpython.make_interrupt_safe(made := concurrent.futures.Future())
    return made


def test_an_interrupt_safe_future_works_as_any_other(future):
    with pytest.raises(TimeoutError):
        future.result(timeout=0.001)
    threading.Timer(0.01, future.set_result, [3]).start()
    assert (future.result(timeout=10), concurrent.futures.wait([future]).done) == (3, {future})


def test_an_interrupt_safe_future_runs_no_python_to_take_its_lock(future):
    called = []
    with _cpython.observing_calls(lambda code, *_: called.append(code.co_qualname), contextlib.nullcontext):
        future.done()
    assert "Future.done" in called
    assert not [name for name in called if "Condition" in name]


def test_a_callback_can_be_removed(future):
    kept, removed = [], []
    future.add_done_callback(kept.append)
    future.add_done_callback(callback := removed.append)
    _cpython.remove_done_callback(future, callback)
    future.set_result(None)
    assert (kept, removed) == ([future], [])


def test_after_a_fork_a_future_can_be_settled_without_the_parents_callbacks(future):
    called = []
    future.add_done_callback(called.append)
    orphan(future._condition)
    _cpython.reset_future_after_fork(future)
    future.set_result(3)
    assert (future.result(), called) == (3, [])
