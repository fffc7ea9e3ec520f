"""Writes, dispatches, reads and destroys from several threads, against a model in which every call runs at once.

It is seeded and quick, unless WEBNN_FUZZ is set.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from budget import LONG
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support import PATIENCE

import webnn
from webnn._backends.base import EngineError

THREADS, TENSORS = 3, 6
LENGTH = webnn.MLDynamicDimension("n", 1, 3)

threads = st.integers(0, THREADS - 1)
slots = st.integers(0, TENSORS - 1)
contents = st.lists(st.integers(-99, 99), min_size=1, max_size=3)
graphs = st.sampled_from(["step", "step", "step", "broken"])


def step(values):
    """What the graph of that name computes."""
    return [1 - value * 3 % 1009 for value in values]


@dataclass
class Modelled:
    """A tensor, and what it should hold."""

    real: webnn.MLTensor
    values: list = field(default_factory=lambda: [0])
    failed: bool = False
    destroyed: bool = False

    @property
    def reading(self):
        return webnn.OperationError if self.failed else self.values


@dataclass
class Read:
    promise: webnn.Promise
    tensor: Modelled
    allowed: list  # Its values or its error; and a rejection, if that raced with it.
    stalled: bool  # Whether it cannot have run yet.


def outcome(call, *args):
    try:
        result = call(*args)
    except webnn.Error as error:
        return type(error)
    return result.tolist() if isinstance(result, np.ndarray) else result


def fail(*args):
    raise EngineError("on purpose")


class Timeline(RuleBasedStateMachine):
    def __init__(self, open_context, workers):
        super().__init__()
        self.context, self.workers = open_context(), workers
        self.tensors = [self.new_tensor() for _ in range(TENSORS)]
        self.graphs, self.destroyed_graphs = {name: self.new_graph(name) for name in ("step", "broken")}, set()
        self.reads, self.gate, self.lost = [], None, False

    def new_tensor(self):
        return Modelled(self.context.create_tensor([LENGTH], "int32", readable=True, writable=True))

    def new_graph(self, name):
        b = webnn.MLGraphBuilder(self.context)
        x = b.input("x", [LENGTH], "int32") * 3 + 1009 * 1009  # Positive, so that division rounds as Python's does.
        graph = b.build({"y": 1 - (x - b.div(x, b.constant(1009, "int32")) * 1009)})
        if name == "broken":
            graph._executable.program = type("Broken", (), {"dispatch": fail})()
        return graph

    def on(self, thread, call, *args):
        return self.workers[thread].submit(outcome, call, *args).result(PATIENCE)

    def together(self, *calls):
        start = threading.Barrier(len(calls))
        running = [
            worker.submit(lambda call: (start.wait(), outcome(call))[1], call)
            for worker, call in zip(self.workers, calls, strict=False)
        ]
        return [future.result(PATIENCE) for future in running]

    def dispatching(self, name, source, target):
        """Apply a dispatch to the model. Returns the real call, and what it should raise."""
        graph, error = self.graphs[name], None
        if self.lost or name in self.destroyed_graphs:
            error = webnn.InvalidStateError
        elif source.destroyed or target.destroyed or source is target:
            error = webnn.ValidationError
        else:
            target.values, target.failed = step(source.values), source.failed or name == "broken"
        return lambda: self.context.dispatch(graph, {"x": source.real}, {"y": target.real}), error

    def note_destroyed(self, tensor):
        tensor.destroyed = True
        for read in self.reads:
            if read.tensor is tensor:
                assert read.promise.done() or not read.stalled
                read.allowed = [webnn.InvalidStateError, *([] if read.stalled else read.allowed)]

    @rule(thread=threads, slot=slots, values=contents, as_array=st.booleans())
    def write(self, thread, slot, values, as_array):
        tensor, data = self.tensors[slot], np.array(values, np.int32) if as_array else list(values)
        error = self.on(thread, self.context.write_tensor, tensor.real, data)
        data[0] = 1000  # It was captured.
        assert error is (webnn.ValidationError if tensor.destroyed else None)
        if not error:
            tensor.values, tensor.failed = values, False

    @rule(thread=threads, name=graphs, source=slots, into=slots, cheap=st.booleans())
    def dispatch(self, thread, name, source, into, cheap):
        """One that is known to be cheap runs on its caller's thread, if nothing is ahead of it."""
        for plan in getattr(self.graphs[name]._executable, "_plans", {}).values():
            plan.seconds = 0 if cheap else 1
        call, error = self.dispatching(name, self.tensors[source], self.tensors[into])
        assert self.on(thread, call) is error

    @rule(thread=threads, slot=slots)
    def start_reading(self, thread, slot):
        tensor = self.tensors[slot]
        promise = self.on(thread, self.context.read_tensor_async, tensor.real)
        if tensor.destroyed:
            assert outcome(promise.result, 0) is webnn.ValidationError
        else:
            self.reads.append(Read(promise, tensor, [tensor.reading], stalled=self.gate is not None))

    @precondition(lambda self: self.gate is None)
    @rule(thread=threads, slot=slots)
    def read(self, thread, slot):
        tensor = self.tensors[slot]
        assert self.on(thread, tensor.real.numpy) == (webnn.ValidationError if tensor.destroyed else tensor.reading)

    @rule(thread=threads, slot=slots, replace=st.booleans())
    def destroy_tensor(self, thread, slot, replace):
        self.on(thread, self.tensors[slot].real.destroy)
        if not self.tensors[slot].destroyed:
            self.note_destroyed(self.tensors[slot])
        if replace and not self.lost:
            self.tensors[slot] = self.new_tensor()

    @rule(thread=threads, name=graphs)
    def destroy_graph(self, thread, name):
        self.on(thread, self.graphs[name].destroy)
        self.destroyed_graphs.add(name)
        if self.gate is None and not self.lost:  # A build waits its turn.
            self.graphs[name] = self.new_graph(name)
            self.destroyed_graphs.remove(name)

    @precondition(lambda self: len(self.reads) >= 3)
    @rule(thread=threads)
    def destroy_context(self, thread):
        self.on(thread, self.context.destroy)
        self.lost = True
        for tensor in self.tensors:
            if not tensor.destroyed:
                self.note_destroyed(tensor)

    @rule()
    def stall_or_resume(self):
        if self.gate is None:
            self.gate = threading.Event()
            self.context._timeline.post(self.gate.wait)
        else:
            self.resume()

    def resume(self):
        self.gate.set()
        self.gate = None
        for read in self.reads:
            read.stalled = False

    @rule(order=st.permutations(range(TENSORS)), rounds=st.integers(1, 8))
    def race_on_separate_tensors(self, order, rounds):
        """Each thread's calls keep their order, however they interleave with the others'."""
        scripts = []
        for thread in range(THREADS):
            pair = [self.tensors[slot] for slot in order[2 * thread : 2 * thread + 2]]
            scripts.append([self.dispatching("step", pair[turn % 2], pair[1 - turn % 2]) for turn in range(rounds)])
        errors = self.together(*(lambda script=script: [outcome(call) for call, _ in script] for script in scripts))
        assert errors == [[error for _, error in script] for script in scripts]

    @precondition(lambda self: self.gate is None)
    @rule(slot=slots, then_destroy=st.booleans())
    def race_on_one_tensor(self, slot, then_destroy):
        """A read sees all of a write or none of it. With a destroy in the race, it may be refused instead."""
        if (tensor := self.tensors[slot]).destroyed:
            return
        before, values = tensor.reading, step(tensor.values)
        written, read, _ = self.together(
            lambda: self.context.write_tensor(tensor.real, values),
            tensor.real.numpy,
            tensor.real.destroy if then_destroy else lambda: None,
        )
        refusals = [webnn.ValidationError, webnn.InvalidStateError] if then_destroy else []
        assert written in [None, *refusals]
        assert read in [before, values, *refusals]
        tensor.values, tensor.failed = values, False
        if then_destroy:
            self.note_destroyed(tensor)
            self.tensors[slot] = self.new_tensor()

    @invariant()
    def handles_agree(self):
        assert self.context.lost.done() == self.lost
        for tensor in self.tensors:
            assert tensor.real.destroyed == tensor.destroyed
            assert tensor.destroyed or tensor.real.shape == (len(tensor.values),)
        assert not any(read.promise.done() for read in self.reads if read.stalled and not read.tensor.destroyed)

    def teardown(self):
        if self.gate is not None:
            self.resume()
        for read in self.reads:
            assert outcome(read.promise.result, PATIENCE) in read.allowed
        for slot in range(TENSORS):
            self.read(0, slot)


@pytest.mark.timeout(0 if LONG else None)
def test_the_timeline_agrees_with_its_model(context, isolated_on):
    isolated = context._backend.isolated
    workers, interval = [ThreadPoolExecutor(1) for _ in range(THREADS)], sys.getswitchinterval()

    def open_context():
        return isolated_on(context.device.name) if isolated else webnn.create_context(device=context.device, threads=1)

    sys.setswitchinterval(1e-5)  # So that threads change places in the middle of calls.
    try:
        run_state_machine_as_test(
            lambda: Timeline(open_context, workers),
            settings=settings(
                max_examples=2000 if LONG else 15 if isolated else 60,
                stateful_step_count=60,
                derandomize=not LONG,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
    finally:
        sys.setswitchinterval(interval)
        for worker in workers:
            worker.shutdown(wait=False)
