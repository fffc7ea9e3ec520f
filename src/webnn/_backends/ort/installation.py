"""Whether the installed engine is one that we support, and what to install for each device."""

from __future__ import annotations

import re

import onnxruntime

from ..._errors import NotSupportedError
from . import cuda, plugins

_OLDEST_VERSION = (1, 32)
_WEBGPU = "install the extra `webgpu` (onnxruntime-ep-webgpu), a GPU driver and, on Linux, the Vulkan loader"
_QNN = "install onnxruntime-qnn beside onnxruntime, on a Snapdragon"
REMEDIES = {
    "gpu": _WEBGPU,
    "webgpu": _WEBGPU,
    "npu": f"{_QNN}; or the extra `openvino`, with the driver of an Intel NPU",
    "cuda": f"with NVIDIA's driver installed, {cuda.INSTALL}",
    "tensorrt": f"with NVIDIA's driver and TensorRT installed, {cuda.INSTALL}",
    "directml": f"the builds with DirectML are too old, and WebGPU runs on the same GPUs; {_WEBGPU}",
    "ort-openvino": "install onnxruntime-ep-openvino beside onnxruntime and openvino, on Intel's hardware",
    "qnn": _QNN,
    "coreml": "it comes with onnxruntime on macOS",
}


def check_engine() -> None:
    """Other packages install themselves as `onnxruntime`, so the version that pip was asked for proves nothing."""
    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2])) < _OLDEST_VERSION:
        package, oldest = onnxruntime.package_name or "onnxruntime", ".".join(map(str, _OLDEST_VERSION))
        installed = " ".join(dict.fromkeys([package, "onnxruntime"]))
        wanted = package if package == "onnxruntime-gpu" else "onnxruntime"
        raise NotSupportedError(
            f"the engine is {package} {onnxruntime.__version__}, and one older than {oldest} gives wrong results; "
            f'run `pip uninstall -y {installed}`, then `pip install "{wanted}>={oldest}"`'
        )


def diagnosis(wanted: str) -> str:
    """What is wrong with the packages for a device of this name or kind, as far as that can be seen, or ""."""
    faults = [cuda.installation_fault()] if wanted in ("cuda", "tensorrt", "gpu") else []
    for package, error in plugins.register_installed().items():
        if wanted in ("gpu", "npu") or wanted.removeprefix("ort-").partition("-")[0] in package.replace("_", ""):
            faults.append(f"the plugin {package} cannot be loaded: {error}")
    return "; ".join(filter(None, faults))
