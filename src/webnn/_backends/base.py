"""What the runtime asks of a back end. Order, validation and lifetimes are the runtime's business."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._graph.data_types import Array, DataType, byte_length, view_bytes
from .._graph.nodes import Graph

_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class Settings:
    threads: int | None
    spin: bool
    deterministic: bool


@dataclass(slots=True)
class Plan:
    """A graph at one set of input shapes."""

    sizes: dict[str, int]
    output_shapes: Sequence[tuple[int, ...]]
    seconds: float = math.inf  # The quickest dispatch so far.


class Buffer:
    """A tensor's memory, seen at one shape. Engines on the CPU read and write it in place."""

    __slots__ = ("_memory", "array", "data_type", "identity", "shape")

    def __init__(self, memory: Array, shape: tuple[int, ...], data_type: DataType) -> None:
        self._memory = memory
        self.shape = shape
        self.data_type = data_type
        self.array = view_bytes(memory, shape, data_type)
        self.identity: tuple[int, tuple[int, ...]] = memory.ctypes.data, shape

    @classmethod
    def zeros(cls, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        memory = np.zeros(byte_length(math.prod(shape), data_type) + 2 * _ALIGNMENT, np.uint8)
        return cls(memory[-memory.ctypes.data % _ALIGNMENT :], shape, data_type)

    @classmethod
    def around(cls, stored: Array, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        """A buffer that shares the memory of an array in stored form, unless the array has gaps."""
        return cls(np.require(stored, requirements=["C", "A"]).reshape(-1).view(np.uint8), shape, data_type)

    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        """The same memory at another shape, which must fit in it."""
        return self if shape == self.shape else Buffer(self._memory, shape, self.data_type)


class EngineError(Exception):
    """A failure to compile or run, worded for the user. The runtime adds what it was doing."""


class Program(abc.ABC):
    """A compiled graph. Inputs and outputs are in the graph's order, and arrays in stored form."""

    @abc.abstractmethod
    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """Return new arrays. Several threads may call this at once."""

    @abc.abstractmethod
    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        """Fill the outputs. One thread calls this at a time."""


class Backend(abc.ABC):
    """One context's hold on an engine."""

    preferred_layout = "nchw"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abc.abstractmethod
    def compile(self, graph: Graph, *, chained: bool = False) -> Program:
        """`chained` says that other programs run right after this one, so it should leave no thread spinning."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """Make every run, present or future, stop at its next node. Any thread may call this."""
