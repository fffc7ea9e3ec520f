"""The execution providers that this installation of ONNX Runtime has, as devices."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime

from ..._forking import new_lock
from ..devices import CPU, Device, Kind

WEBGPU = "WebGpuExecutionProvider"
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"

# The providers that are compiled into some build of the engine. Of two that a policy likes equally, the first wins.
_BUILT_IN: dict[str, tuple[Device, dict[str, str]]] = {
    # Its default would round the inputs of float32 matrix products to 10 bits.
    _CUDA: (Device("cuda", "gpu", "ONNX Runtime on CUDA", discrete=True), {"use_tf32": "0"}),
    "TensorrtExecutionProvider": (Device("tensorrt", "gpu", "ONNX Runtime on TensorRT", discrete=True), {}),
    "DmlExecutionProvider": (Device("directml", "gpu", "ONNX Runtime on DirectML"), {}),
    WEBGPU: (Device("webgpu", "gpu", "ONNX Runtime on WebGPU"), {}),
    "CoreMLExecutionProvider": (Device("coreml", "npu", "ONNX Runtime on Core ML"), {"ModelFormat": "MLProgram"}),
    "QNNExecutionProvider": (Device("qnn", "npu", "ONNX Runtime on Qualcomm's NPU"), {"backend_type": "htp"}),
    "OpenVINOExecutionProvider": (Device("openvino", "cpu", "ONNX Runtime on OpenVINO"), {}),
}
_registering = new_lock()


@dataclass(frozen=True)
class Provider:
    device: Device
    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    plugin: Any = None  # The engine's OrtEpDevice, for a provider that is not compiled in.


CPU_PROVIDER = Provider(CPU, _CPU)


def providers() -> list[Provider]:
    """Every provider that is installed, whether or not it works here."""
    with _registering:
        _register_webgpu()
    plugins = [item for item in onnxruntime.get_ep_devices() if "library_path" in item.ep_metadata]
    compiled_in = set(onnxruntime.get_available_providers()) - {item.ep_name for item in plugins}
    found = [Provider(device, name, options) for name, (device, options) in _BUILT_IN.items() if name in compiled_in]
    for item in sorted(plugins, key=lambda item: (item.ep_name == WEBGPU, not _is_discrete(item))):
        provider = _from_plugin(item)
        taken = [other for other in found if other.device.name == provider.device.name]
        if not taken:
            found.append(provider)
        elif item.ep_name != WEBGPU and all(other.device.kind != provider.device.kind for other in taken):
            found.append(_from_plugin(item, suffix=f"-{provider.device.kind}"))
    return [CPU_PROVIDER, *found]


@functools.cache
def _register_webgpu() -> None:
    """Other plugins are found once the program has registered them."""
    with contextlib.suppress(Exception):  # It is not installed, cannot load here, or was registered already.
        plugin = importlib.import_module("onnxruntime_ep_webgpu")
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())


def _is_discrete(item: Any) -> bool:
    return bool(item.device.metadata.get("Discrete", "1" if item.device.vendor == "NVIDIA" else "0") == "1")


def _from_plugin(item: Any, suffix: str = "") -> Provider:
    known, options = _BUILT_IN.get(item.ep_name, (None, {}))
    name = known.name if known else item.ep_name.removesuffix("ExecutionProvider").lower()
    kinds: dict[str, Kind] = {"GPU": "gpu", "NPU": "npu"}
    kind = kinds.get(item.device.type.name, "cpu")
    software = item.ep_name == WEBGPU and kind == "cpu"
    hardware = "a software driver" if software else item.device.metadata.get("Description") or item.device.vendor
    description = f"{known.description if known else f'ONNX Runtime on {name}'}, with {hardware}"
    device = Device(
        name + suffix, "gpu" if software else kind, description, software, kind == "gpu" and _is_discrete(item)
    )
    return Provider(device, item.ep_name, options, item)
