"""The devices that a context can run on, and the choice among them."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._errors import NotSupportedError, ValidationError, brief, listed, suggestion

ComputePolicy: TypeAlias = Literal["default", "high-performance", "low-power", "fallback"]
PowerPreference: TypeAlias = Literal["default", "high-performance", "low-power"]


@dataclass(frozen=True, slots=True)
class Device:
    """Something that runs graphs. `software` marks one that stands in for hardware, and is never chosen unasked."""

    name: str
    kind: Literal["cpu", "gpu", "npu"]
    description: str
    software: bool


def devices() -> list[Device]:
    """The devices that can be used on this computer."""
    return [
        Device("cpu", "cpu", f"ONNX Runtime on the {platform.machine() or 'host'} processor", software=False),
        Device("reference", "cpu", "NumPy in double precision: exact and slow", software=True),
    ]


def choose_device(wanted: object) -> Device:
    """Find a device by itself, its name or its kind. None stands for `WEBNN_DEVICE`, or else the CPU."""
    source = "device"
    if wanted is None:
        source, wanted = "WEBNN_DEVICE", os.environ.get("WEBNN_DEVICE", "").strip() or "cpu"
    if not isinstance(wanted, str | Device):
        raise ValidationError(f"device must be a webnn.Device, a name or a kind, not {brief(wanted)}")
    found = devices()
    for device in found:
        if wanted in (device, device.name) or (wanted == device.kind and not device.software):
            return device
    names = [device.name for device in found]
    asked = f"{source} is {brief(wanted)}{suggestion(wanted, names)}"
    raise NotSupportedError(f"{asked}, which is not available; the devices are {listed(names)}")
