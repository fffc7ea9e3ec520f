"""The context: a device, and the timeline on which its tensors are written, computed and read."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np

from .._backends.base import Backend, HostBuffer
from .._backends.devices import ComputePolicy, Device
from .._errors import Error, UnknownError, ValidationError, brief
from .._forking import keep_after_fork
from .._graph.data_types import FOUR_BIT, Array, DataTypeLike, numpy_type
from .._graph.descriptor import MLOperandDescriptor, SizeLike
from .._graph.sizes import DynamicSize
from .._graph.sizes.public import plain_shape
from .._operators.arguments import parse_boolean
from .._operators.support import support_limits
from . import host_data
from .cache import Cache
from .executable import Executable, check_names
from .executor import Destination, place_all, run_on_tensors
from .graph import MLGraph, executable_of, new_graph
from .pool import BufferPool
from .promise import Promise, promising
from .resource import Resource
from .results import Results
from .tensor import MLTensor, Storage, check_destination, live_storage, new_tensor, readable_storage, run_storage
from .timeline import MLContextLostInfo, Timeline

if TYPE_CHECKING:
    from pathlib import Path

    from .graph_cache import GraphCache

Out = TypeVar("Out", bound="Array | bytearray | memoryview")
RunOperator: TypeAlias = Callable[[str, Sequence[Any], Mapping[str, Any]], Any]  # Takes a name and the arguments.

# About the cost of waking another thread and hearing back from it. A dispatch that has been seen to take less runs on
# the caller's thread.
_HAND_OVER_SECONDS = 30e-6
_KEPT_KERNELS = 128  # For eager operators. Each may hold a session of the engine.


class MLContext(Resource):
    """A device and its timeline, made by `webnn.create_context`. Threads may share it."""

    _policy: ComputePolicy
    _backend: Backend
    _cache_dir: Path | None
    _timeline: Timeline
    _pool: BufferPool
    _run_operator: RunOperator
    _kernels: Cache
    _weights: weakref.WeakKeyDictionary[object, Storage]  # The uploaded value of each parameter, for eager calls.

    def __init__(self) -> None:
        raise ValidationError("an MLContext is made by webnn.create_context()")

    @property
    def device(self) -> Device:
        """The device that graphs run on."""
        return self._backend.device

    @property
    def accelerated(self) -> bool:
        """Whether that device is a real GPU or NPU."""
        return self.device.kind != "cpu" and not self.device.software

    @property
    def compute_policy(self) -> ComputePolicy:
        """The policy that the context was made with."""
        return self._policy

    @property
    def lost(self) -> Promise[MLContextLostInfo]:
        """Resolves, with the cause, when the context can no longer be used."""
        return self._timeline.lost

    def op_support_limits(self) -> dict[str, Any]:
        """The data types and ranks of every operand of every operator, under the spec's camelCase keys."""
        return support_limits(self._backend.preferred_layout)

    def destroy(self) -> None:
        """Lose the context: stop its work, reject what is pending, and destroy its graphs and tensors."""
        self._timeline.lose("destroy() was called on it")

    def __repr__(self) -> str:
        return f"<MLContext on {self.device.name}{'' if self._timeline.loss is None else ', lost'}>"

    # Making tensors.

    def create_tensor(
        self,
        shape: Sequence[SizeLike],
        data_type: DataTypeLike = "float32",
        *,
        readable: bool = False,
        writable: bool = False,
    ) -> MLTensor:
        """Make a tensor of zeros. Dynamic dimensions need a `max_size`, and start at their `min_size`."""
        return self._tensor_maker(shape, data_type, readable, writable)()

    @promising
    def create_tensor_async(
        self,
        shape: Sequence[SizeLike],
        data_type: DataTypeLike = "float32",
        *,
        readable: bool = False,
        writable: bool = False,
    ) -> Promise[MLTensor]:
        """Start `create_tensor`."""
        return self._timeline.start("create_tensor", self._tensor_maker(shape, data_type, readable, writable))

    def create_constant_tensor(
        self, value: object, data_type: DataTypeLike | None = None, shape: Sequence[int] | None = None
    ) -> MLTensor:
        """Make a tensor for `MLGraphBuilder.constant`. Graphs share its data, and keep it if it is destroyed."""
        return self._constant_maker(value, data_type, shape)()

    @promising
    def create_constant_tensor_async(
        self, value: object, data_type: DataTypeLike | None = None, shape: Sequence[int] | None = None
    ) -> Promise[MLTensor]:
        """Start `create_constant_tensor`. The data is captured before this returns."""
        return self._timeline.start("create_constant_tensor", self._constant_maker(value, data_type, shape))

    def _tensor_maker(self, shape: Any, data_type: Any, readable: object, writable: object) -> Callable[[], MLTensor]:
        self._timeline.check("create_tensor")
        try:
            descriptor = MLOperandDescriptor(shape, data_type)
            usage = {"readable": parse_boolean(readable, "readable"), "writable": parse_boolean(writable, "writable")}
            for size in descriptor.shape:
                if isinstance(size, DynamicSize) and size.max_size is None:
                    raise ValidationError(f"{size} has no max_size, so there is no size to allocate")
        except ValidationError as error:
            raise ValidationError(f"create_tensor: {error}") from None

        def make() -> MLTensor:
            try:
                storage = Storage.allocate(descriptor, self._backend)
            finally:
                self._timeline.check("create_tensor")
            return new_tensor(self, storage, plain_shape(descriptor.shape), **usage)

        return make

    def _constant_maker(self, value: object, data_type: object, shape: object) -> Callable[[], MLTensor]:
        self._timeline.check("create_constant_tensor")
        stored, descriptor = host_data.read_constant("create_constant_tensor", value, data_type, shape)
        sizes: Any = descriptor.shape
        storage = Storage(HostBuffer.around(stored, sizes, descriptor.data_type))
        return lambda: new_tensor(self, storage, readable=False, writable=False, constant=True)

    # Moving data.

    def write_tensor(self, tensor: MLTensor, data: object) -> None:
        """Replace a tensor's contents, after all earlier work. The data is captured before this returns."""
        storage = live_storage("write_tensor: the tensor", tensor, self)
        if not tensor._writable:
            remedy = "a constant tensor never is" if tensor._constant else "create it with writable=True"
            raise ValidationError(f"write_tensor: the tensor is not writable; {remedy}")
        buffer, data_type = storage.buffer, tensor._data_type
        ready = type(data) is np.ndarray and data.shape == buffer.shape and data.dtype is numpy_type(data_type)
        if ready and buffer.on_host and data_type not in FOUR_BIT and self._timeline.now(storage.write, buffer, data):
            return
        given = host_data.read("write_tensor: data", data, tensor._declared, data_type)
        tensor._check_fits(given.what, given.shape)
        stored = given.stored(copy=True)
        buffer = tensor._resize(storage, given.shape)
        if not (buffer.on_host and self._timeline.now(storage.write, buffer, stored)):
            self._timeline.post(functools.partial(storage.write, buffer, stored), stored.nbytes)

    @overload
    def read_tensor(self, tensor: MLTensor, out: None = None) -> Array: ...
    @overload
    def read_tensor(self, tensor: MLTensor, out: Out) -> Out: ...
    def read_tensor(self, tensor: MLTensor, out: Any = None) -> Any:
        """Wait for earlier work, and return the tensor's contents: in a new array, or in `out`.

        `out` is an array of the tensor's type and shape (or flat), or a writable buffer of its byte length.
        """
        read = self._reader(tensor, out)
        try:
            return self._timeline.call("read_tensor", read, tensor)
        except UnknownError:
            self._timeline.check("read_tensor")  # The copy may have found the device gone.
            raise

    @overload
    def read_tensor_async(self, tensor: MLTensor, out: None = None) -> Promise[Array]: ...
    @overload
    def read_tensor_async(self, tensor: MLTensor, out: Out) -> Promise[Out]: ...
    @promising
    def read_tensor_async(self, tensor: MLTensor, out: Any = None) -> Promise[Any]:
        """Start `read_tensor`. Leave `out` alone until the promise is settled."""
        return self._timeline.start("read_tensor", self._reader(tensor, out), tensor)

    def _reader(self, tensor: MLTensor, out: object) -> Callable[[], Any]:
        storage = readable_storage("read_tensor", tensor, self)
        buffer = storage.buffer
        if out is not None:
            check_destination(out, buffer)
        return functools.partial(storage.read, buffer, out)

    # Running graphs.

    def dispatch(self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        """Run a graph from tensors into tensors, after all earlier work, without waiting for it.

        If the run fails, reading its outputs raises `OperationError` until they are overwritten.
        """
        executable = self._executable("dispatch", graph)
        seen: dict[Storage, str] = {}
        sources = self._storages("input", inputs, executable, seen)
        targets = self._storages("output", outputs, executable, seen)
        given = [storage.buffer for storage in sources]
        plan = executable.plan("dispatch", tuple([buffer.shape for buffer in given]))
        filled = [storage.buffer for storage in targets]
        if [buffer.shape for buffer in filled] != plan.output_shapes:
            destinations = [
                Destination(f"dispatch: {role}", self, data_type, outputs[name])
                for name, role, data_type in executable.roles["output"]
            ]
            filled = place_all(list(zip(destinations, plan.output_shapes, strict=True)))
        work = functools.partial(run_on_tensors, "dispatch", sources, targets, executable.dispatch, given, filled, plan)
        if plan.seconds > _HAND_OVER_SECONDS or not self._timeline.now(work):
            self._timeline.post(work)

    def compute(self, graph: MLGraph, inputs: Mapping[str, object]) -> Results[Array]:
        """Run a graph on host data, and return its outputs as new arrays.

        It touches no tensor, so it runs on the calling thread without waiting its turn, and threads overlap.
        """
        executable = self._executable("compute", graph)
        arrays, plan = executable.read_inputs(inputs, copy=False)
        try:
            results = executable.compute("compute", arrays, plan)
        except Error:  # Not `finally`, where a loss would take the place of a KeyboardInterrupt.
            self._timeline.check("compute")
            raise
        self._timeline.check("compute")
        return Results(executable.positions, results)

    @promising
    def compute_async(self, graph: MLGraph, inputs: Mapping[str, object]) -> Promise[Results[Array]]:
        """Start `compute` on the timeline. The inputs are captured before this returns."""
        executable = self._executable("compute", graph)
        arrays, plan = executable.read_inputs(inputs, copy=True)
        return self._timeline.start(
            "compute",
            lambda: Results(executable.positions, executable.compute("compute", arrays, plan)),
            holding=sum(array.nbytes for array in arrays),
        )

    # The cache of compiled graphs.

    def save_graph(self, key: str, graph: MLGraph) -> None:
        """Keep a graph, with its compiled form, under any string. It replaces one that had the key."""
        self._cache("save_graph").save(key, self._executable("save_graph", graph).graph)

    def load_graph(self, key: str) -> MLGraph:
        """The graph that `save_graph` kept. It is compiled again only if the engine, processor or device differs."""
        return new_graph("load_graph", self, self._cache("load_graph").load(key))

    def list_graphs(self) -> list[str]:
        """The keys in the cache, sorted."""
        return self._cache("list_graphs").keys()

    def delete_graph(self, key: str) -> None:
        """Remove a key from the cache, if it is there. Graphs that were loaded from it live on."""
        self._cache("delete_graph").delete(key)

    def _cache(self, what: str) -> GraphCache:
        from .graph_cache import GraphCache  # Its imports are slow, and few programs use the cache.

        self._timeline.check(what)
        return GraphCache(self._cache_dir, self._backend)

    def _executable(self, what: str, graph: MLGraph) -> Executable:
        if not isinstance(graph, MLGraph):
            raise ValidationError(f"{what}: graph must be an MLGraph, not {brief(graph)}")
        if graph._context is not self:
            raise ValidationError(f"{what}: the graph belongs to another context")
        return executable_of(what, graph)

    def _storages(
        self, kind: str, tensors: Mapping[str, MLTensor], executable: Executable, seen: dict[Storage, str]
    ) -> list[Storage]:
        check_names("dispatch", kind, tensors, executable.inputs if kind == "input" else executable.outputs)
        storages = []
        for name, role, data_type in executable.roles[kind]:
            tensor = tensors[name]
            storage = run_storage("dispatch: " + role, tensor, self)
            if storage in seen:
                raise ValidationError(f"dispatch: {role} is the same tensor as {seen[storage]}; each needs its own")
            if storage.buffer.data_type != data_type:
                raise ValidationError(f"dispatch: {role} is {tensor.data_type}, but the graph's is {data_type}")
            seen[storage] = role
            storages.append(storage)
        return storages


def new_context(
    policy: ComputePolicy, backend: Backend, cache_dir: Path | None, run_operator: RunOperator
) -> MLContext:
    """Eager mode is a layer above the runtime, so `x + y` on the context's tensors calls the given `run_operator`."""
    context = object.__new__(MLContext)
    context._policy, context._backend = policy, backend
    context._cache_dir, context._run_operator = cache_dir, run_operator
    timeline = context._timeline = Timeline(backend.interrupt)
    context._pool = timeline.adopt("create_context", BufferPool(backend))
    context._kernels = timeline.adopt("create_context", Cache(_KEPT_KERNELS))
    weights = context._weights = weakref.WeakKeyDictionary()
    timeline.lost.add_done_callback(lambda _: weights.clear())
    backend.on_loss = timeline.lose
    weakref.finalize(context, timeline.lose, "its last reference was dropped").atexit = False
    return keep_after_fork(context)  # In a forked child the timeline ends itself, once its locks are free.


def backend_of(context: MLContext) -> Backend:
    return context._backend


def timeline_of(context: MLContext) -> Timeline:
    return context._timeline


def kernels_of(context: MLContext) -> Cache:
    """The compiled operators of eager mode, which go when the context is lost."""
    return context._kernels
