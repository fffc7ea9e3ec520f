"""Execution providers as our devices: the context that a list of them asks for, and the list that a context is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..._backends.devices import CPU, REFERENCE, Device
from ..._backends.ort import plugins
from ..._backends.ort.providers import CPU_PROVIDER, DEVICES, OPENVINO_PROVIDER, providers
from ..._contexts import Recipe, context_from, default_context, recipe
from ..._cpython import warn_user
from ..._errors import NotSupportedError, ValidationError, brief, suggestion
from ..._runtime.context import MLContext, backend_of
from ..._runtime.device_choice import choose_device

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
Requests: TypeAlias = dict[str, dict[str, str]]  # The options of each provider, best first.

# Every build has this one. It takes only the operators that call remote services, so it asks for no device.
_AZURE = "AzureExecutionProvider"
_OFF = ("0", "false", "")
# The options that would change the results, each with the values that do not. Any other option is ignored.
_HARMLESS_VALUES = {
    **dict.fromkeys("trt_fp16_enable trt_bf16_enable trt_int8_enable trt_dla_enable use_tf32".split(), _OFF),
    **dict.fromkeys(["user_compute_stream", "AllowLowPrecisionAccumulationOnGPU"], _OFF),
    "precision": ("fp32", "accuracy"),
}

# A program for onnxruntime holds no context, and work that it has started must outlive its session.
_contexts: dict[Recipe, MLContext] = {}


def parse_providers(given: object, options: object) -> Requests:
    """Each is a name, or a name and its options. `options` may have those instead, in the same order."""
    items = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(items, Sequence):
        raise ValidationError(f"providers must be a list, not {brief(given)}")
    if items and options:
        if not isinstance(options, Sequence) or len(options) != len(items):
            raise ValidationError(f"provider_options must be a list as long as providers, not {brief(options)}")
        items = list(zip(items, options, strict=True))
    requests: Requests = {}
    for item in items:
        match (item, {}) if isinstance(item, str) else item:
            case (str(name), Mapping()) if name in requests:
                warn_user(f"Duplicate provider {name!r} encountered, ignoring.")
            case (str(name), Mapping() as entries):
                requests[name] = {str(key): str(value) for key, value in entries.items()}
            case _:
                raise ValidationError(f"a provider must be a name, or a pair of a name and a dict, not {brief(item)}")
    return requests


def context_for(requests: Requests, wishes: Mapping[str, Any]) -> MLContext:
    """The default context, or one like it that has the first usable provider and these options of `create_context`."""
    default = default_context()
    device = _first_usable(requests, default) if requests else default.device
    if device == REFERENCE:  # It has no threads, and always gives the same bits.
        return default
    changes = dict(wishes)
    if device.kind != "cpu" and changes.pop("compute_policy", None) == "fallback":
        raise NotSupportedError(f"use_deterministic_compute is honoured on the CPU alone, and not on {device.name}")
    if device != default.device:
        policy = "default" if default.compute_policy == "fallback" else default.compute_policy
        changes = {"compute_policy": policy, **changes, "device": device.name, "accelerated": True}
    if not changes:
        return default
    options = {"device": device.name} | dict(recipe(default) or ()) | changes
    key = tuple(sorted(options.items()))
    context = _contexts[key] = context_from(key)
    return context


def providers_of(device: Device) -> Requests:
    """The providers of a session on this device. The CPU's is always there, as in onnxruntime."""
    if device in (CPU, REFERENCE):
        return {CPU_PROVIDER.name: {}}
    name = next((plugins.provider_name(x.name) for x in providers() if x.device == device), OPENVINO_PROVIDER)
    return {name: {"device_id": "0"} if device.kind == "gpu" else {}, CPU_PROVIDER.name: {}}


def _first_usable(requests: Requests, default: MLContext) -> Device:
    processor = default.device if default.device.kind == "cpu" else CPU
    for name, options in requests.items():
        if name == CPU_PROVIDER.name:
            break
        if name == _AZURE:
            continue
        try:
            device = choose_device(_device_name(name, options), "default", backend_of(default).settings.precision)
        except NotSupportedError as reason:
            warn_user(f"Specified provider {name!r} is not in available provider names, and is passed over: {reason}")
        else:
            _check_options(name, options)
            return device
    return processor


def _device_name(name: str, options: Mapping[str, str]) -> str:
    if name == OPENVINO_PROVIDER:
        kind = options.get("device_type", "CPU").lower()
        return next((f"openvino-{x}" for x in ("gpu", "npu") if kind.startswith(x)), "openvino")
    known = DEVICES | {plugins.provider_name(x.name): x.device for x in reversed(providers())}
    if name not in known:
        raise NotSupportedError(f"webnn has no device for it{suggestion(name, known)}")
    return known[name].name


def _check_options(name: str, options: Mapping[str, str]) -> None:
    for key, value in options.items():
        if key == "device_id" and value != "0":
            advice = "; choose it with CUDA_VISIBLE_DEVICES" if "CUDA" in name or "Tensor" in name else ""
            raise NotSupportedError(f"{name} has device_id={value}, but webnn uses only its first device{advice}")
        if key in _HARMLESS_VALUES and value.lower() not in _HARMLESS_VALUES[key]:
            raise NotSupportedError(f"{name} has {key}={value}, which would change the results and cannot be honoured")
