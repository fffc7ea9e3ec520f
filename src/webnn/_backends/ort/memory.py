"""Tensors in a GPU's memory."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from ..._errors import NotSupportedError
from ..._forking import keep_after_fork, new_lock
from ..._graph.data_types import Array, DataType, byte_length, view_bytes
from ..base import Buffer
from ..settings import Settings
from .engine import open_session
from .providers import WEBGPU, Provider

_GRAIN = 16  # WebGPU copies whole multiples of this many bytes.
_CHECKED_BYTES = 1 << 20


class Gpu:
    """One device's memory and queue, which every context on it shares.

    The WebGPU provider has one command encoder for the process and no lock around it. So every call into it, releases
    included, goes through `exclusive`.
    """

    def __init__(self, provider: Provider) -> None:
        self._provider, self._process = provider, os.getpid()
        self._is_webgpu = provider.name == WEBGPU
        self.device = onnxruntime.OrtDevice.make(provider.device.name, 0)._get_c_device()
        self._lock = threading.RLock()
        self.released: collections.deque[object] = collections.deque()
        # Only an IO binding can see part of an allocation as a tensor, and a binding needs a session.
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "views", [x], [y])
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        self._viewer = open_session(model, {}, Settings(1, spin=False, deterministic=False), provider=provider)._sess

    def check_process(self) -> None:
        if os.getpid() != self._process:  # The driver's threads are gone, so a call would hang.
            raise NotSupportedError(
                f"{self._provider.device.name} was used before this process was forked; start it with spawn instead"
            )

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        self.check_process()
        with self._lock:
            try:
                yield
            finally:
                self.released.clear()
        self.collect()

    def collect(self) -> None:
        """Free the objects in `released` now if the device is idle. If not, the call that is using it frees them."""
        if self.released and self._lock.acquire(blocking=False):
            try:
                self.released.clear()
            finally:
                self._lock.release()

    def allocate(self, length: int) -> Any:
        """At least `length` bytes of zeros."""
        size, plugin = _rounded(max(length, 1)), self._provider.plugin
        with self.exclusive():
            if plugin is None:
                value = onnxruntime.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, self._provider.device.name)
            else:
                info = plugin.memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
                value = onnxruntime.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, memory_info=info)
            address = value.data_ptr()
            if not self._is_webgpu:
                self.upload(address, np.zeros(size, np.uint8))
            elif size >= _CHECKED_BYTES:  # WebGPU reports a failed allocation only in its log.
                self.upload(address, np.ones(_GRAIN, np.uint8))
                if not self.download(address, _GRAIN).all():
                    raise MemoryError
                self.upload(address, np.zeros(_GRAIN, np.uint8))
            return value

    def upload(self, address: int, data: Array) -> None:
        with self._view(address, data.size) as view:
            if self._provider.plugin is None:
                view.update_inplace(data)
            else:
                _copy(onnxruntime.OrtValue.ortvalue_from_numpy(data)._ortvalue, view)

    def download(self, address: int, length: int) -> Array:
        with self._view(address, _rounded(length)) as view:
            if self._provider.plugin is None:
                return np.array(view.numpy())
            data = np.zeros(_rounded(length), np.uint8)
            _copy(view, onnxruntime.OrtValue.ortvalue_from_numpy(data)._ortvalue)
            return data

    def copy(self, source: int, target: int, length: int) -> None:
        with self._view(source, _rounded(length)) as old, self._view(target, _rounded(length)) as new:
            if self._provider.plugin is None:
                new.update_inplace(old)
            else:
                _copy(old, new)

    @contextlib.contextmanager
    def _view(self, address: int, length: int) -> Iterator[Any]:
        with self.exclusive():
            binding = onnxruntime.SessionIOBinding(self._viewer)
            binding.bind_output("y", self.device, TensorProto.UINT8, [length], address)
            yield binding.get_outputs()[0]


def _copy(source: Any, target: Any) -> None:
    onnxruntime.copy_tensors([onnxruntime.OrtValue(source)], [onnxruntime.OrtValue(target)])


def _rounded(length: int) -> int:
    return -(-length // _GRAIN) * _GRAIN


_gpus: dict[str, Gpu] = {}
_gpus_lock = new_lock()


def gpu_of(provider: Provider) -> Gpu | None:
    """None for a provider whose tensors stay in host memory."""
    if provider.device.name not in ("webgpu", "cuda"):
        return None
    with _gpus_lock:
        if provider.name not in _gpus:
            _gpus[provider.name] = Gpu(provider)
        _gpus[provider.name].check_process()
        return _gpus[provider.name]


class Held:
    """An engine object, which is released through its `Gpu` if it has one."""

    __slots__ = ("__weakref__", "_gpu", "value")

    def __init__(self, gpu: Gpu | None, value: Any) -> None:
        self._gpu, self.value = gpu, value
        if gpu is not None:
            keep_after_fork(self)

    def __del__(self) -> None:
        if self._gpu is not None:
            self._gpu.released.append(self.value)
            del self.value
            self._gpu.collect()


Guard = Callable[[], contextlib.AbstractContextManager[None]]


class DeviceBuffer(Buffer):
    """`guard` wraps each call into the engine, and translates its errors."""

    __slots__ = ("_address", "_gpu", "_guard", "_held")

    on_host = False

    def __init__(self, gpu: Gpu, guard: Guard, held: Held, shape: tuple[int, ...], data_type: DataType) -> None:
        self._gpu, self._guard, self._held = gpu, guard, held
        self.shape, self.data_type = shape, data_type
        self._address: int = held.value.data_ptr()

    @property
    def identity(self) -> tuple[int, tuple[int, ...]]:
        return self._address, self.shape

    @classmethod
    def allocate(cls, gpu: Gpu, guard: Guard, shape: tuple[int, ...], data_type: DataType) -> DeviceBuffer:
        with guard():
            return cls(gpu, guard, Held(gpu, gpu.allocate(byte_length(math.prod(shape), data_type))), shape, data_type)

    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        return self if shape == self.shape else DeviceBuffer(self._gpu, self._guard, self._held, shape, self.data_type)

    def read(self) -> Array:
        with self._guard():
            data = self._gpu.download(self._address, self.nbytes) if self.nbytes else np.empty(0, np.uint8)
        return view_bytes(data, self.shape, self.data_type)

    def write(self, stored: Array) -> None:
        if self.nbytes:
            with self._guard():
                self._gpu.upload(self._address, np.ascontiguousarray(stored).reshape(-1).view(np.uint8))

    def copy_from(self, source: Buffer) -> None:
        if self.nbytes:
            with self._guard():
                self._gpu.copy(source.identity[0], self._address, self.nbytes)
