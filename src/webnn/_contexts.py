"""Making contexts, finding the default one, and making one again when something that used it is unpickled."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from ._backends import open_backend
from ._backends.devices import ComputePolicy, Device
from ._backends.isolated import open_isolated
from ._backends.settings import Precision, Settings, Tuning
from ._backends.tuning import with_tuning
from ._eager.operators import apply
from ._errors import NotSupportedError, UnknownError, ValidationError, brief
from ._forking import new_lock
from ._graph.sizes import whole_number
from ._operators.arguments import parse_boolean, parse_choice
from ._runtime.context import MLContext, backend_of, new_context, timeline_of
from ._runtime.device_choice import choose_device
from ._runtime.promise import Promise
from ._runtime.tensor import context_among

if TYPE_CHECKING:
    from pathlib import Path

PowerPreference: TypeAlias = Literal["default", "high-performance", "low-power"]

_MAX_THREADS = 1024
_TUNING_SECONDS = 10


def create_context(
    compute_policy: ComputePolicy = "default",
    *,
    device: Device | str | None = None,
    threads: int | None = None,
    precision: Precision = "full",
    isolated: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    power_preference: PowerPreference = "default",
    accelerated: bool = True,
) -> MLContext:
    """Make a context.

    Args:
        compute_policy: "default" and "high-performance" take a GPU if there is one, and the second also times the
            engines and variants on each graph. "low-power" takes an NPU, an integrated GPU, or the CPU with no spinning
            threads. "fallback" is the CPU, with the same bits on every run.
        device: A `Device`, or its name or kind. By default `WEBNN_DEVICE`, or else the policy's choice.
        threads: How many threads one graph may use. By default, one for each physical core.
        precision: With "reduced", what is multiplied by quantized weights may itself be rounded to 8 bits,
            and a device that cannot keep float32, such as an NPU, may be used. "bfloat16" also lets float32
            arithmetic be done in bfloat16, where the device is faster that way.
        isolated: Run the engine in a child process, so that a crash there only loses the context. It needs Linux.
        cache_dir: Where `save_graph` keeps graphs, and "high-performance" its choices. By default, the platform's.
        power_preference: The spec's name for the first three policies.
        accelerated: The spec's option. False means the CPU, and "fallback" unless another policy is asked for.
    """
    try:
        parse_choice(compute_policy, "compute_policy", get_args(ComputePolicy))
        parse_choice(power_preference, "power_preference", get_args(PowerPreference))
        if "default" not in (compute_policy, power_preference) and compute_policy != power_preference:
            raise ValidationError(
                f"compute_policy={compute_policy!r} contradicts power_preference={power_preference!r}"
            )
        policy = power_preference if compute_policy == "default" else compute_policy
        accelerated = parse_boolean(accelerated, "accelerated")
        if not accelerated and policy == "default":
            policy = "fallback"
        parse_choice(precision, "precision", get_args(Precision))
        if threads is not None:
            threads = whole_number(threads, "threads", 1, _MAX_THREADS)
        isolated = parse_boolean(isolated, "isolated")
        if not isinstance(device, Device | str | None):
            raise ValidationError(f"device must be a webnn.Device, a name or a kind, not {brief(device)}")
        folder = None
        if cache_dir is not None:
            from ._formats.atomic import parse_path

            folder = parse_path("cache_dir", cache_dir).expanduser().absolute()
        choose = functools.partial(choose_device, device, policy if accelerated else "fallback", precision)
        is_named = device is not None or bool(os.environ.get("WEBNN_DEVICE", "").strip())
        tuning = _tuning(folder, is_named) if policy == "high-performance" else None
        either_engine = precision == "bfloat16" and not is_named and not tuning
        settings = Settings(threads, policy != "low-power", policy == "fallback", precision, tuning, either_engine)
        backend = open_isolated(choose, settings) if isolated else with_tuning(open_backend(choose(), settings))
        return new_context(policy, backend, folder, apply)
    except (ValidationError, NotSupportedError) as error:
        raise type(error)(f"create_context: {error}") from error.__cause__


def _tuning(cache_dir: Path | None, is_named: bool) -> Tuning:
    """The settings of the tuner. If the user named a device, it tries no other engine."""
    from ._runtime.graph_cache import cache_folder

    text = os.environ.get("WEBNN_TUNING_SECONDS", "").strip() or str(_TUNING_SECONDS)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise ValidationError(f"WEBNN_TUNING_SECONDS must be a number of seconds, not {brief(text)}")
    return Tuning(cache_folder(cache_dir) / "tuning", float(text), other_engines=not is_named)


def create_context_async(
    compute_policy: ComputePolicy = "default",
    *,
    device: Device | str | None = None,
    threads: int | None = None,
    precision: Precision = "full",
    isolated: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    power_preference: PowerPreference = "default",
    accelerated: bool = True,
) -> Promise[MLContext]:
    """Start `create_context` on another thread, since the first one loads the engine."""
    options = dict(locals())  # The arguments, which are those of `create_context`.
    promise: Promise[MLContext] = Promise()

    def create() -> None:
        try:
            context = create_context(**options)
        except Exception as error:
            promise.set_exception(error)
        else:
            promise.set_result(context)

    try:
        threading.Thread(target=create, name="webnn-create-context").start()
    except RuntimeError as error:
        promise.set_exception(UnknownError(f"create_context: its thread could not start: {error}"))
    return promise


_in_use: contextvars.ContextVar[MLContext | None] = contextvars.ContextVar("webnn.use", default=None)
inputs_context: contextvars.ContextVar[MLContext | None] = contextvars.ContextVar("webnn.inputs", default=None)
_shared: MLContext | None = None
_shared_lock = new_lock()


def default_context() -> MLContext:
    """The context of the innermost `use` block, or else one for the whole process, which is replaced if it is lost."""
    global _shared
    if (context := _in_use.get()) is not None:
        return context
    if (context := _shared) is not None and timeline_of(context).loss is None:
        return context
    with _shared_lock:
        if _shared is None or timeline_of(_shared).loss is not None:
            _shared = create_context()
        return _shared


def working_context() -> MLContext:
    """Where an operator with no tensor runs: with the input of the module being called, or on the default context."""
    return inputs_context.get() or default_context()


def context_or_default(what: str, context: object) -> MLContext:
    """Check an optional `context` argument."""
    if not isinstance(context, MLContext | None):
        raise ValidationError(f"{what}: context must be an MLContext, not {brief(context)}")
    return context or default_context()


def context_of(values: Iterable[object]) -> MLContext:
    """The context of the first tensor among the values, or else the default one."""
    return context_among(values) or default_context()


@contextlib.contextmanager
def use(context: MLContext) -> Iterator[MLContext]:
    """Make `context` the default inside a `with` block, for this thread or task. Leaving does not destroy it."""
    if not isinstance(context, MLContext):
        raise ValidationError(f"use: context must be an MLContext, not {brief(context)}")
    token, outer = _in_use.set(context), inputs_context.set(None)
    try:
        yield context
    finally:
        inputs_context.reset(outer)
        _in_use.reset(token)


Recipe: TypeAlias = tuple[tuple[str, Any], ...] | None
_made_from: weakref.WeakValueDictionary[Recipe, MLContext] = weakref.WeakValueDictionary()


def recipe(context: MLContext) -> Recipe:
    """What is pickled in a context's place: its options, or None for the process-wide default context."""
    if context is _shared:
        return None
    settings = backend_of(context).settings
    options = {"compute_policy": context.compute_policy, "device": context.device.name, "threads": settings.threads}
    options |= {"precision": settings.precision, "isolated": backend_of(context).isolated}
    if settings.tuning and settings.tuning.other_engines and context.device.kind == "cpu":
        options |= {"device": None, "accelerated": False}  # Naming it would keep the tuner from other engines.
    elif backend_of(context).defers_to_cpu:
        options |= {"device": None}
    return tuple(options.items())


def context_from(recipe: Recipe) -> MLContext:
    """Equal recipes share a context, so that what was pickled together can pass tensors."""
    if recipe is None:
        return default_context()
    with _shared_lock:
        context = _made_from.get(recipe)
        if context is None or timeline_of(context).loss is not None:
            context = _made_from[recipe] = create_context(**dict(recipe))
        return context
