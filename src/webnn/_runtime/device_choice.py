"""Finding the devices that really work, and choosing one for a context."""

from __future__ import annotations

import functools
import logging
import os

import numpy as np

from .._backends import bfloat16_obstacle, diagnosis, installed_devices, open_backend, remedies
from .._backends.base import Plan, cause
from .._backends.devices import CPU, OPENVINO, REFERENCE, ComputePolicy, Device, Trial, preferred, trials
from .._backends.settings import Precision, Settings
from .._errors import Error, NotSupportedError, ValidationError, brief, listed, suggestion
from .._graph.nodes import Graph, Node, Value

_SIDE = 64  # Of the trial's matrices. Libraries keep much smaller products off their low-precision units.


def devices() -> list[Device]:
    """The devices that can be used on this computer. The first call tries a small graph on each accelerator."""
    return [device for device in installed_devices() if not _trial(device).fault]


def choose_device(wanted: Device | str | None, policy: ComputePolicy, precision: Precision = "full") -> Device:
    """Find a device by itself, its name or its kind. With None, `WEBNN_DEVICE` decides, or else the policy.

    A device that lowers the precision of float32 is taken only if the user allows reduced `precision`.
    """
    source, reduced = "device", precision != "full"
    if wanted is None:
        source, wanted = "WEBNN_DEVICE", os.environ.get("WEBNN_DEVICE", "").strip()
        if policy == "fallback" and wanted != REFERENCE.name:
            return CPU if wanted == CPU.name else _processor(precision)
        if not wanted:
            return _processor(precision) if (best := _best_for(policy, reduced)) == CPU else best
    for device in (CPU, REFERENCE):  # Neither needs a search, and the reference needs no engine.
        if wanted in (device, device.name):
            return device
    installed = installed_devices()
    matches = [d for d in installed if wanted in (d, d.name) or (wanted == d.kind and not d.software)]
    matches.sort(key=lambda device: not device.discrete)
    for device in matches:
        if policy == "fallback" and device.kind != "cpu" and not _trial(device).fault:
            raise ValidationError(
                f"the fallback policy and accelerated=False are for the CPU alone, but {source} is {device.name!r}"
            )
        if not _obstacle(device, reduced):
            return device
    name = wanted if isinstance(wanted, str) else wanted.name
    names, advice = [device.name for device in devices()], remedies()
    known = {*names, *advice, *(device.name for device in installed)}
    asked = f"{source} is {brief(wanted)}{'' if name in known else suggestion(name, known)}, which is not available"
    if matches:
        nearest = min(matches, key=lambda device: bool(_trial(device).fault))  # Prefer a device that only rounds.
        why = f"it is installed, but {_obstacle(nearest, reduced)}"
    elif software := [device.name for device in installed if wanted == device.kind and device.software]:
        why = f"{software[0]!r} has only a software driver here, so it is taken only by name"
    else:
        why = diagnosis(name) or advice.get(name, "")
    raise NotSupportedError(f"{asked}{f': {why}' if why else ''}. The devices are {listed(names)}")


def _best_for(policy: ComputePolicy, reduced: bool) -> Device:
    """The first device that the policy can use. The log says why each accelerator before it was passed over."""
    candidates = preferred(installed_devices(), policy)
    chosen = next(device for device in candidates if not _obstacle(device, reduced))
    for device in candidates[: candidates.index(chosen)]:
        _warn_once(f"{chosen.name} is used rather than {device.name}, because {_obstacle(device, reduced)}")
    if len(candidates) == 1 and (fault := diagnosis("gpu")):
        _warn_once(f"{chosen.name} is used rather than a GPU, because {fault}")
    return chosen


def _processor(precision: Precision) -> Device:
    """The engine for a context on the processor, if the user names none."""
    if precision != "bfloat16":
        return CPU
    if obstacle := bfloat16_obstacle() or _trial(OPENVINO).fault:
        _warn_once(f"cpu computes in float32 rather than bfloat16, because {obstacle}")
    return CPU if obstacle else OPENVINO


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("webnn").warning("%s", message)


def _obstacle(device: Device, reduced: bool) -> str:
    """Why a context cannot have this device, or ""."""
    trial = _trial(device)
    if trial.fault or reduced or not trial.rounding:
        return trial.fault
    return f'{trial.rounding}; precision="reduced" allows that'


def _trial(device: Device) -> Trial:
    if device in (CPU, REFERENCE):
        return Trial()
    if (trial := trials.get(device)) is None:
        try:
            trial = _try(device)
        except Exception as error:
            reason = error if isinstance(error, Error) else cause(error)
            trial = Trial(diagnosis(device.name) or f"it does not work: {reason}")
        trial = trials.setdefault(device, trial)
    return trial


def _try(device: Device) -> Trial:
    """Multiply numbers of 20 significant bits by the identity. In float16, bfloat16 or TF32 they are rounded."""
    shape = (_SIDE, _SIDE)
    a, b, y = (Value(shape, "float32") for _ in range(3))
    graph = Graph({"a": a, "b": b}, {}, [Node("matmul", {"a": a, "b": b}, {}, (y,))], {"y": y})
    numbers = 1 + np.arange(_SIDE * _SIDE, dtype=np.float32).reshape(shape) * np.float32(127 / 2**19)
    backend = open_backend(device, Settings(threads=1, spin=False, deterministic=False))
    program, target = backend.compile(graph), backend.allocate(shape, "float32")
    if not program.on_device:
        return Trial("it leaves even a matrix product to the CPU")
    sources = [backend.upload(array, shape, "float32") for array in (numbers, np.eye(_SIDE, dtype=np.float32))]
    program.dispatch(sources, [target], Plan({}, [shape]))
    error = np.abs(target.read() - numbers).max()
    if not error < 0.02:
        return Trial("it gives wrong results")
    return Trial(rounding=backend.rounding or ("it computes float32 with fewer bits" if error > 1e-6 else ""))
