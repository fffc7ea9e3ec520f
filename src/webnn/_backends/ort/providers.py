"""The execution providers that this installation of ONNX Runtime has, as devices."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnxruntime

from ..._forking import new_lock
from ..devices import CPU, Device, Kind, has_openvino
from . import cuda, plugins
from .cuda import CUDA

WEBGPU = "WebGpuExecutionProvider"
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
_CPU = "CPUExecutionProvider"
_COREML = "CoreMLExecutionProvider"
_QNN = "QNNExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
ON_CUDA = (CUDA, _TENSORRT, _TENSORRT_RTX)

# The device of each provider that is compiled in; a plugin lists its own. A policy takes the first of two equals.
DEVICES = {
    CUDA: Device("cuda", "gpu", "ONNX Runtime on CUDA", discrete=True),
    _TENSORRT: Device("tensorrt", "gpu", "ONNX Runtime on TensorRT", discrete=True),
    "DmlExecutionProvider": Device("directml", "gpu", "ONNX Runtime on DirectML"),
    WEBGPU: Device("webgpu", "gpu", "ONNX Runtime on WebGPU"),
    _COREML: Device("coreml", "npu", "ONNX Runtime on Core ML"),
    _QNN: Device("qnn", "npu", "ONNX Runtime on QNN"),
    OPENVINO_PROVIDER: Device("openvino", "cpu", "ONNX Runtime on OpenVINO"),
}
_KINDS: dict[str, Kind] = {"GPU": "gpu", "NPU": "npu"}
_registering = new_lock()


@dataclass(frozen=True)
class Provider:
    device: Device
    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    plugin: Any = None  # The engine's OrtEpDevice, for a provider that is not compiled in.

    @property
    def rounding(self) -> str:
        """How it lowers the precision of float32 where no option of ours can prevent that, or ""."""
        if self.name in (_TENSORRT, _TENSORRT_RTX) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            # We do not set the variable, since it would slow every other user of CUDA in the process.
            return "it multiplies float32 in TF32, unless the environment has NVIDIA_TF32_OVERRIDE=0"
        # Core ML keeps a float32 program off the Neural Engine.
        return "it computes float32 in float16" if self.device.kind == "npu" and self.name != _COREML else ""


CPU_PROVIDER = Provider(CPU, _CPU)


def providers() -> list[Provider]:
    """Every provider that is installed, whether or not it works here."""
    with _registering:
        cuda.preload_libraries()  # This comes first, since CUDA's provider may be a plugin that needs them to register.
        plugins.register_installed()
    listed = plugins.registered_devices()
    compiled_in = set(onnxruntime.get_available_providers()) - {item.ep_name for item in listed}
    found = [Provider(x, name, _options(name, x.kind)) for name, x in DEVICES.items() if name in compiled_in]
    for item in sorted(filter(_is_usable, listed), key=_order):
        provider = _from_plugin(item)
        taken = [other for other in found if other.name == provider.name]
        if not taken:
            found.append(provider)
        elif provider.name != WEBGPU and all(other.device.kind != provider.device.kind for other in taken):
            found.append(_from_plugin(item, suffix=f"-{provider.device.kind}"))
    if has_openvino():  # OpenVINO itself then has the plain names.
        found = [_renamed(x, f"ort-{x.device.name}") if x.name == OPENVINO_PROVIDER else x for x in found]
    return [CPU_PROVIDER, *found]


def _renamed(provider: Provider, name: str) -> Provider:
    return replace(provider, device=replace(provider.device, name=name))


def _options(name: str, kind: Kind) -> dict[str, str]:
    """The options that select a provider's device of this kind, and keep float32 as it is."""
    if name == CUDA:
        return {"use_tf32": "0"}
    if name == _COREML:
        return {"ModelFormat": "MLProgram"}  # The other format runs in float16.
    if name == _QNN:
        return {"backend_type": "htp" if kind == "npu" else "gpu"}
    if name == OPENVINO_PROVIDER and kind != "npu":
        # Its defaults are float16 on a GPU, and bfloat16 on some processors.
        return {"load_config": json.dumps({kind.upper(): {"INFERENCE_PRECISION_HINT": "f32"}})}
    return {}


def _name(item: Any) -> str:
    return plugins.provider_name(item.ep_name)


def _kind(item: Any) -> Kind:
    return _KINDS.get(item.device.type.name, "cpu")


def _is_discrete(item: Any) -> bool:
    return bool(item.device.metadata.get("Discrete", "1" if item.device.vendor == "NVIDIA" else "0") == "1")


def _is_usable(item: Any) -> bool:
    """OpenVINO's AUTO picks a device by itself. QNN lists every processor, but has no library to run on one."""
    return "ov_meta_device" not in item.ep_metadata and (_name(item), _kind(item)) != (_QNN, "cpu")


def _order(item: Any) -> tuple[bool, ...]:
    """A provider's first device gets its plain name, and "qnn" means the NPU. WebGPU comes after vendors' providers."""
    return _name(item) == WEBGPU, (_name(item), _kind(item)) == (_QNN, "gpu"), not _is_discrete(item)


def _from_plugin(item: Any, suffix: str = "") -> Provider:
    provider, kind = _name(item), _kind(item)
    known = DEVICES.get(provider)
    name = known.name if known else provider.removesuffix("ExecutionProvider").lower()
    software = provider == WEBGPU and kind == "cpu"
    hardware = "a software driver" if software else item.device.metadata.get("Description") or item.device.vendor
    description = f"{known.description if known else f'ONNX Runtime on {name}'}, with {hardware}"
    device = Device(
        name + suffix, "gpu" if software else kind, description, software, kind == "gpu" and _is_discrete(item)
    )
    return Provider(device, provider, _options(provider, kind), item)
