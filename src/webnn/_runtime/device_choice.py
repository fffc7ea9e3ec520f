"""Finding the devices that really work, and choosing one for a context."""

from __future__ import annotations

import functools
import os

import numpy as np

from .._backends import installed_devices, open_backend
from .._backends.base import Plan, cause
from .._backends.devices import CPU, REFERENCE, ComputePolicy, Device, preferred
from .._backends.settings import Settings
from .._errors import NotSupportedError, ValidationError, brief, listed, suggestion
from .._graph.nodes import Graph, Node, Value

_WEBGPU = "install the extra `webgpu` (onnxruntime-ep-webgpu), a GPU driver and, on Linux, the Vulkan loader"
_REMEDIES = {
    "gpu": _WEBGPU,
    "webgpu": _WEBGPU,
    "npu": "install the build of onnxruntime for your NPU, such as onnxruntime-qnn",
    "cuda": "install onnxruntime-gpu in place of onnxruntime, with CUDA and cuDNN",
    "tensorrt": "install onnxruntime-gpu in place of onnxruntime, with CUDA and TensorRT",
    "directml": "install onnxruntime-directml in place of onnxruntime, on Windows",
    "openvino": "install onnxruntime-openvino in place of onnxruntime",
    "qnn": "install onnxruntime-qnn",
    "coreml": "it comes with onnxruntime on macOS",
}


def devices() -> list[Device]:
    """The devices that can be used on this computer. The first call tries a small graph on each accelerator."""
    return [device for device in installed_devices() if not _fault(device)]


def choose_device(wanted: Device | str | None, policy: ComputePolicy) -> Device:
    """Find a device by itself, its name or its kind. With None, `WEBNN_DEVICE` decides, or else the policy."""
    source = "device"
    if wanted is None:
        source, wanted = "WEBNN_DEVICE", os.environ.get("WEBNN_DEVICE", "").strip()
        if policy == "fallback" and wanted != REFERENCE.name:
            return CPU
        if not wanted:
            return next(device for device in preferred(installed_devices(), policy) if not _fault(device))
    for device in (CPU, REFERENCE):  # Neither needs a search, and the reference needs no engine.
        if wanted in (device, device.name):
            return device
    installed = installed_devices()
    matches = [d for d in installed if wanted in (d, d.name) or (wanted == d.kind and not d.software)]
    for device in sorted(matches, key=lambda device: not device.discrete):
        if not _fault(device):
            if policy == "fallback" and device.kind != "cpu":
                raise ValidationError(
                    f"the fallback policy and accelerated=False are for the CPU alone, but {source} is {device.name!r}"
                )
            return device
    names = [device.name for device in devices()]
    asked = f"{source} is {brief(wanted)}{suggestion(wanted, {*names, *_REMEDIES} - {wanted})}, which is not available"
    remedy = _REMEDIES.get(wanted if isinstance(wanted, str) else wanted.name)
    if software := [device.name for device in installed if wanted == device.kind and device.software]:
        remedy = f"{software[0]!r} has only a software driver here, so it is taken only by name"
    why = f"it is installed, but {_fault(matches[0])}" if matches else remedy
    raise NotSupportedError(f"{asked}{f': {why}' if why else ''}. The devices are {listed(names)}")


@functools.cache
def _fault(device: Device) -> str:
    """Why an installed device cannot be used, or "" if a small graph runs on it and gives the right answer."""
    if device in (CPU, REFERENCE):
        return ""
    x, y = Value((4,), "float32"), Value((4,), "float32")
    graph, numbers = Graph({"x": x}, {}, [Node("add", {"a": x, "b": x}, {}, (y,))], {"y": y}), np.arange(4, dtype="f")
    try:
        backend = open_backend(device, Settings(threads=1, spin=False, deterministic=False))
        program, target = backend.compile(graph), backend.allocate((4,), "float32")
        program.dispatch([backend.upload(numbers, (4,), "float32")], [target], Plan({}, [(4,)]))
        return "" if np.array_equal(target.read(), 2 * numbers) else "it gives wrong results"
    except Exception as error:
        return f"it does not work: {cause(error)}"
