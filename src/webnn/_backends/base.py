"""What the runtime asks of a back end. Order, validation and lifetimes are the runtime's business."""

from __future__ import annotations

import abc
import contextvars
import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from .._graph.data_types import Array, DataType, byte_length, view_bytes
from .._graph.nodes import Graph, Value
from .._passes.target import Target
from .devices import OPENVINO, Device
from .settings import Settings
from .thread_pools import ThreadPools

T = TypeVar("T")

if TYPE_CHECKING:
    from pathlib import Path

_ALIGNMENT = 64

# The `RunOptions` of a run that its caller can stop alone. ONNX Runtime gets them in place of the back end's own.
stoppable_run: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.stoppable_run")


@dataclass(slots=True)
class Plan:
    """A graph at one set of input shapes."""

    sizes: dict[str, int]
    output_shapes: Sequence[tuple[int, ...]]
    seconds: float = math.inf  # The quickest dispatch so far.
    output_elements: int = field(init=False)

    def __post_init__(self) -> None:
        self.output_elements = sum(map(math.prod, self.output_shapes))


class Buffer(abc.ABC):
    """A tensor's memory, seen at one shape. Arrays that go in and out of it are in stored form."""

    __slots__ = ("data_type", "shape")

    on_host: ClassVar[bool]
    shape: tuple[int, ...]
    data_type: DataType

    @property
    @abc.abstractmethod
    def identity(self) -> tuple[int, tuple[int, ...]]:
        """The buffer's address and shape."""

    @property
    def nbytes(self) -> int:
        return byte_length(math.prod(self.shape), self.data_type)

    @abc.abstractmethod
    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        """The same memory at another shape, which must fit in it."""

    @abc.abstractmethod
    def read(self) -> Array:
        """The memory itself if it is `on_host`, and otherwise a new copy."""

    @abc.abstractmethod
    def write(self, stored: Array) -> None: ...

    def share(self) -> Array:
        """As `read`, for a caller that keeps the array and must see later writes through it."""
        return self.read()

    def copy_from(self, source: Buffer) -> None:
        self.write(source.read())


class HostBuffer(Buffer):
    """A buffer in host memory, which engines on the CPU read and write in place."""

    __slots__ = ("_identity", "_memory", "array")

    on_host = True

    def __init__(self, array: Array, shape: tuple[int, ...], data_type: DataType, memory: Array | None = None) -> None:
        """`array` is contiguous. If the allocation is larger, `memory` is all its bytes, and starts with `array`."""
        self.array, self.shape, self.data_type = array, shape, data_type
        self._memory = memory
        self._identity: tuple[int, tuple[int, ...]] | None = None

    @classmethod
    def zeros(cls, shape: tuple[int, ...], data_type: DataType) -> HostBuffer:
        memory = np.zeros(byte_length(math.prod(shape), data_type) + 2 * _ALIGNMENT, np.uint8)
        address = memory.ctypes.data
        padding = -address % _ALIGNMENT
        memory = memory[padding:]
        buffer = cls(view_bytes(memory, shape, data_type), shape, data_type, memory)
        buffer._identity = address + padding, shape
        return buffer

    @classmethod
    def around(cls, stored: Array, shape: tuple[int, ...], data_type: DataType) -> HostBuffer:
        """A buffer that shares the memory of an array, unless the array is not contiguous or aligned."""
        memory = np.require(stored, requirements=["C", "A"]).reshape(-1).view(np.uint8)
        return cls(view_bytes(memory, shape, data_type), shape, data_type, memory)

    @property
    def identity(self) -> tuple[int, tuple[int, ...]]:
        if self._identity is None:  # Asking NumPy takes longer than a small operator does.
            self._identity = (self.array if self._memory is None else self._memory).ctypes.data, self.shape
        return self._identity

    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        if shape == self.shape:
            return self
        memory = self.array.reshape(-1).view(np.uint8) if self._memory is None else self._memory
        return HostBuffer(view_bytes(memory, shape, self.data_type), shape, self.data_type, memory)

    def read(self) -> Array:
        return self.array

    def write(self, stored: Array) -> None:
        self.array[...] = stored


class EngineError(Exception):
    """A failure to compile or run, worded for the user. The runtime adds what it was doing."""


def cause(error: Exception) -> str:
    """Why a back end failed, in words."""
    if isinstance(error, EngineError):
        return str(error)
    return "out of memory" if isinstance(error, MemoryError) else f"internal error ({type(error).__name__}: {error})"


class Program(abc.ABC):
    """A compiled graph. Inputs and outputs are in the graph's order, and arrays in stored form."""

    engine: Device | None = None  # The device that takes the place of the back end's own, if any does.
    on_device = True  # Whether any of it runs on that device.
    # The first output of each node that the device left to the CPU. None stands for nodes that are not the user's.
    on_cpu: frozenset[Value | None] = frozenset()
    kv_caches: frozenset[int] = frozenset()  # The positions of the outputs that it can append to in place.

    def running(self) -> Program:
        """The program whose `engine`, `on_device` and `on_cpu` hold now, if this one chooses among several."""
        return self

    @abc.abstractmethod
    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """Return new arrays. Several threads may call this at once."""

    @abc.abstractmethod
    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        """Fill the outputs. One thread calls this at a time."""


class Backend(abc.ABC):
    """An engine on one device, as one context uses it."""

    device: Device
    target: Target  # What the engine has kernels for. An isolated back end's proxy has none.
    preferred_layout = "nchw"
    adopts_arrays = True  # Whether any array can be the memory of a tensor.
    rounding = ""  # How the device is known to lower the precision of float32, if it does.
    isolated = False  # Whether the engine is in another process.

    def __init__(self, settings: Settings) -> None:
        self.settings, self.thread_pools = settings, ThreadPools(settings)
        self.on_loss: Callable[[str], None] = lambda message: None  # Called when the device turns out to be gone.

    @property
    def defers_to_cpu(self) -> bool:
        """Whether it was taken only for bfloat16, and so leaves to `cpu` the graphs that run faster there."""
        return self.device == OPENVINO and self.settings.either_engine

    def allocate(self, shape: tuple[int, ...], data_type: DataType, growable: bool = False) -> Buffer:
        """Zeros, in the device's memory. A buffer that may become a KV cache should be `growable`."""
        return HostBuffer.zeros(shape, data_type)

    def upload(self, stored: Array, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        """An array in the device's memory. On the host that is the array's own."""
        return HostBuffer.around(stored, shape, data_type)

    @abc.abstractmethod
    def compile(self, graph: Graph) -> Program:
        """Optimize and legalize a valid graph for the engine, and load it."""

    def variations(self, graph: Graph) -> dict[str, Backend]:
        """Copies of this back end, by name, that compile the graph in a way which is faster for only some graphs."""
        ops = [node.op for node in graph.nodes]
        may_attend = "attention" in ops or ("softmax" in ops and "matmul" in ops[ops.index("softmax") :])
        if not (may_attend and self.target.has("attention")):
            return {}
        unfused = copy.copy(self)
        operators = {op: support for op, support in self.target.operators.items() if op != "attention"}
        unfused.target = replace(self.target, operators=operators)
        return {"unfused attention": unfused}

    def host(self, make: Callable[..., T], *args: object) -> T:
        """Make an object where the engine runs. Use only its methods, by position, on what can be pickled."""
        return make(*args)

    def fingerprint(self) -> str | None:
        """All that a stored compiled form depends on, or None if there is no such form."""
        return None

    def precompile(self, graph: Graph, folder: Path) -> None:
        """Write the compiled form into an empty folder."""
        raise NotImplementedError

    def restore(self, outline: Graph, folder: Path) -> Program:
        raise NotImplementedError

    @abc.abstractmethod
    def interrupt(self) -> None:
        """Make every run, present or future, stop at its next node. Any thread may call this."""
