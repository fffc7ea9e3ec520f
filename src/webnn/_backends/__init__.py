"""Back ends: each compiles valid graphs for its devices and runs them. It is imported when a context first needs it."""

from __future__ import annotations

import importlib
import typing
from collections.abc import Mapping

from .._errors import NotSupportedError
from .base import Backend
from .devices import CPU, OPENVINO, REFERENCE, Device, has_openvino
from .settings import Settings

# The registry: each back end's module or package, and the devices that it offers on every computer.
_BACKENDS: dict[str, tuple[Device, ...]] = {
    "ort": (CPU,),
    "openvino": (),
    "reference": (REFERENCE,),
}


class BackendModule(typing.Protocol):
    """What a registered module or package provides."""

    def open_backend(self, device: Device, settings: Settings) -> Backend: ...


@typing.runtime_checkable
class AcceleratorModule(BackendModule, typing.Protocol):
    """What it also provides if it has devices that depend on the hardware, or on what is installed."""

    REMEDIES: Mapping[str, str]

    def accelerators(self) -> list[Device]: ...

    def diagnosis(self, wanted: str) -> str: ...


def installed_devices() -> list[Device]:
    """Every device that a back end offers. Some may not work here."""
    always = [device for devices in _BACKENDS.values() for device in devices]
    return always + [device for module in _with_accelerators() for device in module.accelerators()]


def cpu_engines() -> list[Device]:
    """The processor under each engine that is installed, `cpu` first. The others are not loaded, and may not work."""
    return [CPU, OPENVINO] if has_openvino() else [CPU]


def bfloat16_obstacle() -> str:
    """Why `OPENVINO`, the one device that may compute in bfloat16, cannot do so here, or ""."""
    from . import openvino

    return openvino.bfloat16_obstacle()


def remedies() -> dict[str, str]:
    """What to install for a device, by its name or kind."""
    return {wanted: remedy for module in _with_accelerators() for wanted, remedy in module.REMEDIES.items()}


def diagnosis(wanted: str) -> str:
    """What is wrong with the installed packages for a device of this name or kind, or "" if nothing can be seen."""
    return "; ".join(filter(None, (module.diagnosis(wanted) for module in _with_accelerators())))


def open_backend(device: Device, settings: Settings) -> Backend:
    for name, devices in _BACKENDS.items():
        if device in devices:
            return _load(name).open_backend(device, settings)
    if device == OPENVINO:  # It needs no search for accelerators.
        return _load("openvino").open_backend(device, settings)
    return next(x for x in _with_accelerators() if device in x.accelerators()).open_backend(device, settings)


def _with_accelerators() -> list[AcceleratorModule]:
    return [module for module in map(_load, _BACKENDS) if isinstance(module, AcceleratorModule)]


def _load(name: str) -> BackendModule:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise NotSupportedError(f"the engine could not be loaded: {error}") from error
