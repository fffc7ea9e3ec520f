"""Tensors: memory that belongs to a context and is touched only on its timeline."""

from __future__ import annotations

import contextvars
import functools
import math
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._backends.base import Backend, Buffer, EngineError, HostBuffer, cause
from .._backends.devices import Device
from .._errors import NotSupportedError, OperationError, UnknownError, ValidationError, brief
from .._graph.data_types import FOUR_BIT, Array, DataType, byte_length, unpack
from .._graph.descriptor import MLOperandDescriptor, least_size
from .._graph.signature import match_shapes
from .._graph.sizes import Shape, bounds
from .._operators.notation import Notation
from . import host_data
from .resource import Resource

if TYPE_CHECKING:
    from .context import MLContext

# A scope's tensors, by identity. They are held weakly, so a temporary is still freed as soon as it is dropped.
Members: TypeAlias = "weakref.WeakValueDictionary[int, MLTensor]"
# Each `webnn.scope()` that this thread or task is in, outermost first. A new tensor joins them all.
scopes: contextvars.ContextVar[tuple[Members, ...]] = contextvars.ContextVar("webnn.scopes", default=())

_DLPACK_CPU = (1, 0)
_new, _current_scopes = object.__new__, scopes.get  # Looked up once, since every eager call makes a tensor.


class Storage:
    """A tensor's memory. Queued work holds this rather than the `MLTensor`, so `destroy()` does not disturb it.

    `buffer` changes when a call is made, ahead of the timeline, so each piece of work keeps the buffer of its own call.
    The other two change when the work runs. `failure` says why, if the contents come from a failed run or write.
    `writes` is a version counter, by which a trace tells that the tensor has changed.
    """

    __slots__ = ("buffer", "failure", "writes")

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.failure: str | None = None
        self.writes = 0

    @classmethod
    def allocate(cls, descriptor: MLOperandDescriptor, backend: Backend) -> Storage:
        """Allocate zeros for the largest shape that the descriptor allows, and start at the smallest."""
        largest = tuple(int(bounds(size)[1]) for size in descriptor.shape)
        smallest = tuple(int(max(bounds(size)[0], least_size(size))) for size in descriptor.shape)
        try:
            buffer = backend.allocate(largest, descriptor.data_type, growable=largest != smallest)
            buffer.identity  # noqa: B018  (Asking for the address makes a lack of memory show now.)
            return cls(buffer.reshaped(smallest))
        except (MemoryError, EngineError) as error:
            length = byte_length(math.prod(largest), descriptor.data_type)
            raise UnknownError(f"create_tensor: {cause(error)} ({descriptor} takes {length} bytes)") from error

    def move(self, stored: Array) -> None:
        """Keep the values of a constant tensor in other memory."""
        self.buffer = HostBuffer(stored, self.buffer.shape, self.buffer.data_type)

    def write(self, buffer: Buffer, stored: Array) -> None:
        self.writes += 1
        try:
            buffer.write(stored)
            self.failure = None
        except (MemoryError, EngineError) as error:
            self.failure = f"a write that failed: {cause(error)}"

    def read(self, buffer: Buffer, out: Any = None) -> Any:
        self.check("read_tensor")
        try:
            stored = buffer.read()
            if isinstance(out, host_data.Raw):
                np.frombuffer(out, np.uint8)[...] = stored.reshape(-1).view(np.uint8)
                return out
            values = unpack(stored, buffer.shape, buffer.data_type)
            if out is None:
                return values.copy() if buffer.on_host else values
            out[...] = values.reshape(out.shape)
            return out
        except (MemoryError, EngineError) as error:
            raise UnknownError(f"read_tensor: {cause(error)} (copying {buffer.nbytes} bytes)") from error

    def check(self, what: str) -> None:
        if self.failure is not None:
            raise OperationError(f"{what}: the tensor's contents come from {self.failure}")


class MLTensor(Resource, Notation):
    """An input or output of graphs, in the engine's memory. Make one with `webnn.tensor` or `create_tensor`."""

    __slots__ = ("_constant", "_context", "_data_type", "_declared", "_readable", "_shape", "_storage", "_writable")

    def __init__(self) -> None:
        raise ValidationError("an MLTensor is made by MLContext.create_tensor() or create_constant_tensor()")

    _context: MLContext
    _declared: Shape
    _data_type: DataType
    _storage: Storage | None
    _shape: tuple[int, ...]
    _readable: bool
    _writable: bool
    _constant: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension. With bounded dimensions, that of the last write or dispatch into the tensor."""
        return self._shape

    @property
    def data_type(self) -> DataType:
        """The type of the elements, as the spec's string."""
        return self._data_type

    @property
    def readable(self) -> bool:
        """Whether `read_tensor` accepts it."""
        return self._readable

    @property
    def writable(self) -> bool:
        """Whether `write_tensor` accepts it."""
        return self._writable

    @property
    def constant(self) -> bool:
        """Whether it was made by `create_constant_tensor`."""
        return self._constant

    @property
    def device(self) -> Device:
        """The device of its context."""
        return self._context.device

    @property
    def destroyed(self) -> bool:
        """Whether it, or its context, was destroyed."""
        return self._storage is None

    def numpy(self) -> Array:
        """Wait for earlier work, and return a copy of the contents."""
        return self._context.read_tensor(self)

    def destroy(self) -> None:
        """Reject pending reads, and free the memory once the queued dispatches that use it have run."""
        self._storage = None
        self._context._timeline.reject(self, "the tensor was destroyed while the read was pending")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("reading an MLTensor makes a copy; numpy.from_dlpack() shares its memory")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """Wait for earlier work, and share the memory. Later writes show through it, and it outlives `destroy()`.

        A tensor in a GPU's memory is copied to the host instead.
        """
        storage = readable_storage("__dlpack__", self, self._context)
        if self.data_type in FOUR_BIT:
            raise NotSupportedError(f"__dlpack__: {self.data_type} cannot be shared; use numpy()")
        buffer = storage.buffer
        if not buffer.on_host:
            if options.get("copy") is False:
                raise BufferError(f"a tensor on {self.device.name} can be exported only as a copy")
            return self.numpy().__dlpack__(**options)

        def share() -> Array:
            storage.check("__dlpack__")
            return buffer.share()

        return self._context._timeline.call("__dlpack__", share, self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __bool__(self) -> bool:
        return bool(self._item("a truth value"))

    def __format__(self, spec: str) -> str:
        return format(self._item("a number"), spec) if spec else str(self)

    def __str__(self) -> str:
        """With the values, for which it waits, if they can be read."""
        return f"{self!r}\n{self.numpy()}" if self.readable and not self.destroyed else repr(self)

    def __repr__(self) -> str:
        flags = [flag for flag in ("readable", "writable", "constant", "destroyed") if getattr(self, flag)]
        return f"<MLTensor {', '.join([f'{self.data_type}{list(self.shape)} on {self.device.name}', *flags])}>"

    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        return self._context._run_operator(op, args, options)

    def _check_fits(self, what: str, shape: tuple[int, ...]) -> None:
        if shape != self._shape:
            match_shapes([(what, self._declared, shape)])

    def _resize(self, storage: Storage, shape: tuple[int, ...]) -> Buffer:
        """Give a tensor with bounded dimensions another shape, and return the buffer for it."""
        buffer = storage.buffer = storage.buffer.reshaped(shape)
        self._shape = shape
        return buffer


def new_tensor(
    context: MLContext,
    storage: Storage,
    declared: Shape | None = None,
    readable: bool = True,
    writable: bool = True,
    constant: bool = False,
) -> MLTensor:
    """The user's handle to a storage. `declared` is needed only for bounded dimensions."""
    tensor, buffer = _new(MLTensor), storage.buffer
    tensor._context, tensor._storage = context, storage
    tensor._shape, tensor._data_type, tensor._declared = buffer.shape, buffer.data_type, declared or buffer.shape
    tensor._readable, tensor._writable, tensor._constant = readable, writable, constant
    for members in _current_scopes():
        members[id(tensor)] = tensor
    return context._timeline.adopt("create_constant_tensor" if constant else "create_tensor", tensor)


def context_among(values: Iterable[object]) -> MLContext | None:
    """The context of the first tensor, if any of the values is a tensor."""
    return next((value._context for value in values if isinstance(value, MLTensor)), None)


def live_storage(what: str, tensor: object, context: MLContext) -> Storage:
    """The storage of an argument, which must be a tensor of this context that was not destroyed."""
    if not isinstance(tensor, MLTensor):
        raise ValidationError(f"{what} must be an MLTensor, not {brief(tensor)}")
    if tensor._context is not context:
        raise ValidationError(f"{what} belongs to another context")
    if (storage := tensor._storage) is None:
        loss = context._timeline.loss
        raise ValidationError(f"{what} was destroyed" + (f" with its context: {loss}" if loss else ""))
    return storage


def run_storage(what: str, tensor: MLTensor, context: MLContext) -> Storage:
    """The storage of an input or output of a run."""
    storage = live_storage(what, tensor, context)
    if tensor._constant:
        raise ValidationError(f"{what} is a constant tensor, which only a builder can use")
    return storage


def contents(what: str, tensor: MLTensor) -> Array:
    """A copy of the values for our own use, whether or not the tensor is readable."""
    storage = live_storage(what, tensor, tensor._context)
    values: Array = tensor._context._timeline.call(what, functools.partial(storage.read, storage.buffer), tensor)
    return values


def write_count(tensor: MLTensor) -> int | None:
    """The tensor's version counter, once earlier work is done. None if the tensor was destroyed."""
    if (storage := tensor._storage) is None:
        return None
    return tensor._context._timeline.call("a module's tensor", lambda: storage.writes)


def readable_storage(what: str, tensor: MLTensor, context: MLContext) -> Storage:
    storage = live_storage(f"{what}: the tensor", tensor, context)
    if not tensor._readable:
        remedy = "a constant tensor never is" if tensor._constant else "create it with readable=True"
        raise ValidationError(f"{what}: the tensor is not readable; {remedy}")
    return storage


def check_destination(out: object, buffer: Buffer) -> None:
    """Check the `out` of a read."""
    what = "read_tensor: out"
    if isinstance(out, host_data.Raw):
        view = host_data.raw_view(what, out, buffer.data_type)
        host_data.check_byte_length(what, view, buffer.shape, buffer.data_type)
        if view.readonly or not view.c_contiguous:
            raise ValidationError(f"{what} is read-only" if view.readonly else f"{what} is a buffer with gaps")
    elif not isinstance(out, np.ndarray):
        raise ValidationError(f"{what} must be a NumPy array, a bytearray or a memoryview, not {brief(out)}")
    elif out.dtype.name != buffer.data_type:
        raise ValidationError(f"{what} is an array of {out.dtype}, but the tensor is {buffer.data_type}")
    elif out.shape not in (buffer.shape, (math.prod(buffer.shape),)):
        raise ValidationError(f"{what} has shape {list(out.shape)}, but the tensor has {list(buffer.shape)}")
    elif not out.flags.writeable:
        raise ValidationError(f"{what} is read-only")
