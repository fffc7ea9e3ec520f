"""`@webnn.function`: tracing once for each signature."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import logging
import os
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from .._builder import capture, context_of_builder
from .._contexts import Recipe, context_from, context_of, default_context, recipe, use
from .._cpython import warn_user
from .._creation import as_tensor
from .._eager.numerics import checking
from .._errors import ValidationError, brief
from .._graph.descriptor import MLOperandDescriptor, is_static
from .._graph.signature import match_shapes
from .._graph.sizes.public import plain_shape
from .._operators.notation import recording
from .._operators.operand import MLOperand, builder_of
from .._runtime import host_data
from .._runtime.cache import PLAIN, Cache, call_key
from .._runtime.graph import MLGraph
from .._runtime.tensor import MLTensor
from .nests import flattened, is_tensor, leaves, mapped
from .pickling import Picklable
from .trace import Trace

_KEPT_TRACES = 32
_RETRACES_IN_A_ROW = 8

_eagerly: contextvars.ContextVar[bool] = contextvars.ContextVar("webnn.run_eagerly", default=False)


@contextlib.contextmanager
def run_eagerly() -> Iterator[None]:
    """Make this thread or task run functions step by step, on tensors, rather than trace them."""
    token = _eagerly.set(True)
    try:
        yield
    finally:
        _eagerly.reset(token)


def function(body: Callable[..., Any]) -> Function:
    """Trace a function or method once for each signature, and run it as one graph."""
    if not callable(body):
        raise ValidationError(f"function: it decorates a function, not {brief(body)}")
    return Function(body)


class _Traces(Cache):
    """The traces of a function, or of a method on one object."""

    def __init__(self) -> None:
        super().__init__(_KEPT_TRACES)
        self.count = self.misses_in_a_row = self.changes_in_a_row = 0
        self.last: dict[str, str] = {}  # The `_summary` of the newest trace, to say what differs in the next.
        self.signature: tuple[object, inspect.Signature] | None = None  # Cached, with the function that it describes.


class Function(Picklable):
    """What `webnn.function` returns. Call it with tensors or arrays, and it returns tensors."""

    _called_fields = ("_body",)  # A trace that calls this function depends on what these hold.

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        super().__init__(body)
        self._traces, self._eager = _Traces(), os.environ.get("WEBNN_EAGER", "") not in ("", "0")
        self._name: str = getattr(body, "__qualname__", type(body).__name__)
        self._owners: dict[int, _Traces] = {}  # For a method, the traces of each object, by its `id`.

    @property
    def _signature(self) -> inspect.Signature:
        """The body's signature. For a module that is the signature of `forward`, which may be replaced."""
        target = getattr(self._body, "forward", self._body)
        unbound, known = getattr(target, "__func__", target), self._traces.signature
        if known is None or known[0] is not unbound:
            known = self._traces.signature = unbound, inspect.signature(target)
        return known[1]

    @property
    def trace_count(self) -> int:
        """How often it has been traced. A method counts for each object separately."""
        return self._traces.count

    def concrete(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        """Trace for one signature. An `MLOperandDescriptor` may stand for a tensor, and have dynamic dimensions."""
        bound, structure, given = self._bind(args, kwargs)
        return ConcreteFunction(self, bound, structure, self._trace(bound, structure, self._read(given)))

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        key, context, tensors = call_key("", args, kwargs)
        key = key and (context or default_context(), key)
        if (known := self._traces.shortcuts.get(key)) and not known[0].outdated and not self._bypasses_trace(()):
            self._traces.misses_in_a_row = 0
            return known[0].run(tensors, {}, known[1])
        bound, structure, given = self._bind(args, kwargs)
        if self._bypasses_trace(given):
            return self._call_body(bound, self._read(given))
        values = self._read(given)
        if any(type(value) is MLOperandDescriptor for value in values):
            raise ValidationError(f"{self._name}: a descriptor holds no data; pass it to concrete()")
        trace = self._trace(bound, structure, values)
        plan = trace.plan(values)
        if key and _is_repeatable(self._signature, kwargs):
            self._traces.remember(key, (trace, plan))
        return trace.run(values, {}, plan)

    def __get__(self, owner: object, kind: type | None = None) -> Function:
        if owner is None or not hasattr(self._body, "__get__"):
            return self
        if id(owner) not in self._owners:
            try:
                weakref.finalize(owner, self._owners.pop, id(owner), None)
            except TypeError:
                raise ValidationError(f"{self._name}: add '__weakref__' to the __slots__ of its class") from None
            self._owners.setdefault(id(owner), _Traces())
        method, body = object.__new__(Function), self._body.__get__(owner, kind)
        method.__dict__.update(self.__dict__, __wrapped__=body, _body=body, _traces=self._owners[id(owner)])
        return method

    def __repr__(self) -> str:
        return f"<webnn.Function {self._name}, traced {self.trace_count} times>"

    def _bind(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[inspect.BoundArguments, Hashable, Any]:
        """The bound arguments, a key for all but the tensors among them, and those tensors in order."""
        given: list[Any] = []
        try:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return bound, tuple([flattened(value, given) for value in bound.arguments.values()]), given
        except (TypeError, ValidationError) as error:
            raise ValidationError(f"{self._name}: {error}") from None

    def _read(self, given: Sequence[object]) -> list[Any]:
        kept = MLTensor | MLOperand | MLOperandDescriptor
        return [x if isinstance(x, kept) else host_data.read(f"{self._name}: an array", x, None, None) for x in given]

    def _trace(self, bound: inspect.BoundArguments, structure: Hashable, values: Sequence[Any]) -> Trace:
        """The trace for these arguments: a cached one, or a new one if there is none or it is outdated."""
        context, traces = context_of(values), self._traces
        count = traces.count

        def make() -> Trace:
            descriptors = [MLOperandDescriptor(x.shape, x.data_type) for x in values]
            made = Trace(self._name, self._body, bound, descriptors, context)
            traces.count += 1
            self._note_miss({**_summary(bound, descriptors), "the context": f"{context!r} at {id(context):#x}"})
            return made

        key = context, structure, *[(x.shape, x.data_type) for x in values]
        trace: Trace = traces.get(key, make)
        if trace.outdated:
            self._note_change(trace.reads.describe_change())
            for stale in [other for other, kept in list(traces.entries.items()) if kept.outdated]:
                traces.entries.pop(stale, None)
            traces.misses_in_a_row = 0
            trace = traces.get(key, make)
        if traces.count == count:
            traces.misses_in_a_row = 0
        return trace

    def _note_miss(self, summary: dict[str, str]) -> None:
        """Count a new trace, and warn if call after call has needed one."""
        traces = self._traces
        last, traces.last = traces.last, summary
        traces.misses_in_a_row += 1
        if traces.misses_in_a_row == _RETRACES_IN_A_ROW:
            warn_user(
                f"{self._name} was traced {_RETRACES_IN_A_ROW} times in a row, which is slow; this time "
                f"{_changes(last, summary)}. Pass a number that varies as an array, and give concrete() a dynamic "
                "dimension for a size that does",
                RuntimeWarning,
            )

    def _note_change(self, attribute: str | None) -> None:
        """Count a trace that a change to a module outdated, and warn if call after call has met one."""
        traces = self._traces
        traces.changes_in_a_row = 1 + (traces.changes_in_a_row if attribute and traces.misses_in_a_row else 0)
        if traces.changes_in_a_row == _RETRACES_IN_A_ROW:
            logging.getLogger("webnn").warning(
                f"{self._name} was traced {_RETRACES_IN_A_ROW} times in a row, which is slow; this time {attribute} "
                "changed. Pass what varies as an argument"
            )

    def _bypasses_trace(self, values: Sequence[object]) -> bool:
        """Whether the call must run eagerly, or be inlined into the graph that is being recorded."""
        asked = self._eager or _eagerly.get() or checking.get() or recording.get() is not None
        return asked or (bool(values) and MLOperand in map(type, values))

    def _call_body(self, bound: inspect.BoundArguments, values: Sequence[Any]) -> Any:
        """Call the body itself: on operands inside a graph, and on tensors otherwise."""
        builder: Any = next((builder_of(x) for x in values if isinstance(x, MLOperand)), recording.get())
        context, remaining = context_of_builder(builder) if builder else context_of(values), iter(values)

        def convert(value: Any) -> Any:
            if builder:
                return capture(builder, f"{self._name}: an argument", value)
            return value if isinstance(value, MLTensor) else as_tensor(value, context)

        arguments = mapped(lambda _, leaf: convert(next(remaining)) if is_tensor(leaf) else leaf, dict(bound.arguments))
        call = inspect.BoundArguments(bound.signature, arguments)
        with use(context):
            result = self._body(*call.args, **call.kwargs)
        return mapped(lambda _, leaf: convert(leaf) if is_tensor(leaf) else leaf, result)


class ConcreteFunction:
    """A function at one signature. It refuses arguments that do not fit, and traces again if a module changes."""

    _called_fields = ("_function", "_fixed")

    def __init__(self, function: Function, bound: inspect.BoundArguments, structure: Hashable, trace: Trace) -> None:
        self._function, self._structure, self._latest = function, structure, trace
        remaining = iter(trace.inputs.values())
        described = mapped(lambda _, x: next(remaining) if _stands_for_tensor(x) else x, dict(bound.arguments))
        self._bound = inspect.BoundArguments(bound.signature, described)
        self._summary = _summary(bound, None)
        self._wanted = [(f"{function._name}: {key}", descriptor) for key, descriptor in trace.inputs.items()]
        self._calls = Cache(0)  # Only its shortcuts are used.
        # An argument that holds no tensor is fixed, so it need not be given again.
        self._fixed = {
            name: mapped(lambda _, leaf: leaf, value)
            for name, value in bound.arguments.items()
            if not any(_stands_for_tensor(x) for _, x in leaves(value))
        }

    @property
    def _trace(self) -> Trace:
        if (trace := self._latest).outdated:
            with use(trace.context):
                trace = self._latest = self._function._trace(self._bound, self._structure, [*trace.inputs.values()])
            self._calls.destroy()
        else:
            self._function._traces.misses_in_a_row = 0
        return trace

    @property
    def graph(self) -> MLGraph:
        """The compiled graph. Its inputs and outputs are named by their place, such as "x" or "batch.0"."""
        return self._trace.graph

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        trace, (key, _, tensors) = self._trace, call_key("", args, kwargs)
        if (known := self._calls.shortcuts.get(key)) and not self._function._bypasses_trace(()):
            return trace.run(tensors, *known)
        function = self._function
        bound, given = self._bind(args, kwargs)
        values, sizes = self._read(given)
        if function._bypasses_trace(values):
            return function._call_body(bound, values)
        plan = trace.plan(values)
        unconverted = key and [x.data_type for x in function._read(tensors)] == [x.data_type for x in values]
        if unconverted and _is_repeatable(function._signature, kwargs):
            self._calls.remember(key, (sizes, plan))
        return trace.run(values, sizes, plan)

    def _bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[inspect.BoundArguments, list[Any]]:
        """Add the fixed arguments, and check that all are as they were traced. Returns them, and their tensors."""
        function, name = self._function, self._function._name
        try:
            partial = function._signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise ValidationError(f"{name}: {error}") from None
        partial.arguments = {**self._fixed, **partial.arguments}
        for parameter in function._signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD and (named := partial.arguments.get(parameter.name)):
                order = [word for word in self._bound.arguments[parameter.name] if word in named]
                partial.arguments[parameter.name] = dict.fromkeys(order) | named
        bound, structure, given = function._bind(partial.args, partial.kwargs)
        if structure != self._structure:
            changes = _changes(self._summary, _summary(bound, None))
            hint = ". Pass data as arrays, not lists" * (len(given) < len(self._wanted))
            raise ValidationError(f"{name}: the arguments do not fit the concrete function: {changes}{hint}")
        return bound, given

    def _read(self, given: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
        """Check each tensor against its descriptor. Returns them, and the size of each dynamic dimension."""
        values: list[Any] = []
        shapes: list[Any] = []
        for item, (what, wanted) in zip(given, self._wanted, strict=True):
            is_host_data = type(item) is not MLTensor and not isinstance(item, MLOperand)
            value = host_data.read(what, item, None, wanted.data_type) if is_host_data else item
            if value.data_type != wanted.data_type:
                raise ValidationError(f"{what} is {value.data_type}, but must be {wanted.data_type}")
            values.append(value)
            if type(value) is not MLOperand or is_static(value.shape):  # Operators check the dynamic ones.
                shapes.append((what, plain_shape(wanted.shape), value.shape))
        return values, match_shapes(shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _traced_again, (self._function, self._bound.args, self._bound.kwargs, recipe(self._latest.context))

    def __repr__(self) -> str:
        return f"<webnn.ConcreteFunction {self._function._name}: {self.graph!r}>"


def signature_of(function: Function) -> inspect.Signature:
    return function._signature


def interface_of(function: ConcreteFunction) -> tuple[str, inspect.BoundArguments, Trace]:
    """Its name, its arguments with a descriptor for each tensor, and its present trace."""
    return function._function._name, function._bound, function._trace


def _traced_again(function: Function, args: Sequence[object], kwargs: Any, context: Recipe) -> ConcreteFunction:
    with use(context_from(context)):
        return function.concrete(*args, **kwargs)


def _is_repeatable(signature: inspect.Signature, kwargs: Mapping[str, object]) -> bool:
    """Whether a later call with the same `call_key` may skip binding its arguments.

    The key leaves out the defaults, so those must be immutable. And only positional tensors are in the graph's order.
    """
    defaults = [parameter.default for parameter in signature.parameters.values()]
    immutable = all(x is inspect.Parameter.empty or type(x) in PLAIN for x in defaults)
    return immutable and not any(map(is_tensor, kwargs.values()))


def _stands_for_tensor(value: object) -> bool:
    return is_tensor(value) or isinstance(value, MLOperandDescriptor)


def _summary(bound: inspect.BoundArguments, descriptors: Sequence[MLOperandDescriptor] | None) -> dict[str, str]:
    """A short description of each leaf of the arguments, by its path."""
    remaining = iter(descriptors or ())
    return {
        path: str(next(remaining, "a tensor")) if _stands_for_tensor(x) else brief(x)
        for path, x in leaves(dict(bound.arguments))
    }


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    said = [f"{key} is {new.get(key, 'absent')}, and was {old.get(key, 'absent')}" for key in changed]
    return "; ".join(said) or "the containers, or the order of their keys, differ"
