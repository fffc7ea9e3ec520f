"""The devices that OpenVINO has here."""

from __future__ import annotations

import functools
import glob
import os
import sys
from pathlib import Path

from ..._errors import NotSupportedError
from ..devices import OPENVINO, Device, Kind, has_openvino
from . import library

_INSTALL = "install the extra `openvino`"
REMEDIES = {
    "openvino": _INSTALL,
    "openvino-gpu": f"{_INSTALL}, and the OpenCL driver of an Intel GPU",
    "openvino-npu": f"{_INSTALL}, and the driver of an Intel NPU",
}

_KINDS: dict[str, Kind] = {"GPU": "gpu", "NPU": "npu"}
_INTEL = "0x8086"  # Its PCI vendor ID.
_WSL_GPU = "/dev/dxg"  # Only a driver can tell what lies behind it.
_VENDOR_FILES = ("/sys/class/drm/renderD*/device/vendor", "/sys/class/accel/accel*/device/vendor")


def accelerators() -> list[Device]:
    return [OPENVINO, *_search()[0]] if has_openvino() else []


def bfloat16_obstacle() -> str:
    """Why the processor cannot compute in bfloat16, or ""."""
    if not has_openvino():
        return f"that takes OpenVINO; {_INSTALL}"
    try:
        return "" if library.has_bfloat16() else "the processor has no instructions for it"
    except (NotSupportedError, RuntimeError) as error:
        return str(library.explained(error, {}))


def engine_name(device: Device) -> str:
    """What OpenVINO calls a device."""
    return "CPU" if device == OPENVINO else _search()[0][device]


def diagnosis(wanted: str) -> str:
    return _search()[1] if has_openvino() and wanted in ("gpu", "npu", *REMEDIES) else ""


@functools.cache
def _search() -> tuple[dict[Device, str], str]:
    """The best GPU and NPU, each with OpenVINO's name for it, and the error if they could not be listed."""
    if not _may_have_accelerator():
        return {}, ""
    try:
        found = {device: name for name in library.core().available_devices if (device := _describe(name))}
    except (NotSupportedError, RuntimeError) as error:
        return {}, str(library.explained(error, {}))
    best: dict[Kind, Device] = {}
    for device in sorted(found, key=lambda device: (device.kind, not device.discrete)):
        best.setdefault(device.kind, device)
    return {device: found[device] for device in best.values()}, ""


def _describe(name: str) -> Device | None:
    if (kind := _KINDS.get(name.partition(".")[0])) is None:
        return None
    hardware = str(library.core().get_property(name, "FULL_DEVICE_NAME"))
    if kind == "gpu" and "intel" not in hardware.lower():  # It lists any OpenCL device, but supports only Intel's.
        return None
    discrete = kind == "gpu" and library.core().get_property(name, "DEVICE_TYPE").name == "DISCRETE"
    return Device(f"openvino-{kind}", kind, f"OpenVINO on {hardware}", discrete=discrete)


def _may_have_accelerator() -> bool:
    """Loading OpenVINO takes about a tenth of a second, which a default context should not spend in vain."""
    if sys.platform != "linux":
        return sys.platform == "win32"
    if os.path.exists(_WSL_GPU):
        return True
    try:
        return any(Path(path).read_text().strip() == _INTEL for pattern in _VENDOR_FILES for path in glob.glob(pattern))
    except OSError:
        return True
