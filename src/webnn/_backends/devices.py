"""Devices, and the order in which each compute policy prefers them."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

ComputePolicy: TypeAlias = Literal["default", "high-performance", "low-power", "fallback"]
Kind: TypeAlias = Literal["cpu", "gpu", "npu"]


@dataclass(frozen=True, slots=True)
class Device:
    """Something that runs graphs.

    A `software` device stands in for hardware, and no policy chooses it. A `discrete` GPU has memory of its own.
    """

    name: str
    kind: Kind
    description: str
    software: bool = False
    discrete: bool = False


CPU = Device("cpu", "cpu", "ONNX Runtime on the processor")
REFERENCE = Device("reference", "cpu", "NumPy in double precision: exact and slow", software=True)
OPENVINO = Device("openvino", "cpu", "OpenVINO on the processor")


def has_openvino() -> bool:
    """Whether OpenVINO is installed. A mere folder of that name has no origin."""
    if "openvino" in sys.modules:
        return getattr(sys.modules["openvino"], "__file__", None) is not None
    return (spec := importlib.util.find_spec("openvino")) is not None and spec.origin is not None


@dataclass(frozen=True, slots=True)
class Trial:
    """The result of probing a device with a small graph. Each field is a reason for the user, or ""."""

    fault: str = ""  # Why it cannot be used.
    rounding: str = ""  # Why it cannot be used at full precision.


# The devices that have been tried. A back end that loses one replaces or drops its entry.
trials: dict[Device, Trial] = {}

# What each policy takes, best first. It never takes anything else.
_PREFERENCES: dict[ComputePolicy, tuple[str, ...]] = {
    "default": ("discrete gpu", "gpu", "cpu"),
    "high-performance": ("discrete gpu", "gpu", "cpu"),
    "low-power": ("npu", "gpu", "cpu"),
    "fallback": ("cpu",),
}


def preferred(devices: Iterable[Device], policy: ComputePolicy) -> list[Device]:
    """The devices that a policy would take, best first. Equally good devices keep their order."""
    wanted = _PREFERENCES[policy]
    classes = {
        device: "discrete gpu" if device.kind == "gpu" and device.discrete else device.kind
        for device in devices
        if not device.software and (device.kind != "cpu" or device.name == "cpu")
    }
    return sorted((device for device in classes if classes[device] in wanted), key=lambda d: wanted.index(classes[d]))
