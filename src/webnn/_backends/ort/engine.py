"""Opening ONNX Runtime sessions, and translating their errors."""

from __future__ import annotations

import contextvars
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import onnx
import onnxruntime

from ..._errors import Error
from ..._forking import keep_after_fork
from ..._graph.data_types import Array
from ..base import EngineError
from ..settings import Settings
from ..thread_pools import PooledSession, ThreadPools
from . import cuda
from .installation import check_engine
from .providers import CPU_PROVIDER, Provider

S = TypeVar("S")

FATAL_ONLY = 4  # Failures reach the user as exceptions; the engine need not print them too.

# By default a session's threads wait for more work by spinning for milliseconds, on the cores that the next graph
# needs. This shorter time still bridges the gaps between one graph's nodes, and between its runs.
_SPIN_MICROSECONDS = 100

# The constructor of sessions. The profiler wraps it.
opener: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.opener", default=onnxruntime.InferenceSession)

_has_global_pool = threading.Event()

_DEVICE_GONE = re.compile(
    r"device\]? (?:is |was |has been )?(?:lost|removed)|DEVICE_(?:LOST|REMOVED|HUNG|RESET)|887A000[567]"
    r"|SSR detected|NPU crashed"  # Qualcomm's subsystem restart.
    r"|CUDA (?:failure|error):? (?:46\b|cudaErrorDevicesUnavailable)",
    re.IGNORECASE,
)


def means_device_loss(error: Exception) -> bool:
    return _DEVICE_GONE.search(str(error)) is not None or cuda.is_fatal(str(error))


def run_options() -> Any:
    options = onnxruntime.RunOptions()
    options.log_severity_level = FATAL_ONLY
    return options


def open_session(
    model: onnx.ModelProto | bytes,
    weights: Mapping[str, Array],
    settings: Settings,
    *,
    provider: Provider = CPU_PROVIDER,
    config: Mapping[str, str] | None = None,
    disabled_optimizers: Sequence[str] = (),
    optimized: Path | None = None,
) -> Any:
    """The session reads `weights`, which are bytes by external location, in place, so the caller must keep them alive.

    The engine writes its optimized model to `optimized`. A `model` given as bytes is such a model, and is not optimized
    again.
    """
    check_engine()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(optimized or "")
    if not isinstance(model, onnx.ModelProto):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = settings.threads or 0
    options.use_deterministic_compute = settings.deterministic
    # Otherwise a tensor waits for another of its shape to take over its memory, which is cold by then. The CPU's arena
    # reuses memory as soon as it is free.
    options.enable_mem_reuse = provider.name != CPU_PROVIDER.name
    for key, value in {
        "session.use_external_initializer_file_buffers_directly": "1",
        "session.prepack.enable_parallel": "1",
        "session.intra_op.allow_spinning": str(int(settings.spin)),
        "session.intra_op.spin_duration_us": str(_SPIN_MICROSECONDS),
        **(config or {}),
    }.items():
        options.add_session_config_entry(key, value)
    if weights:
        lengths = [array.nbytes for array in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), lengths)
    named: list[Any] | None = list({provider.name: dict(provider.options), CPU_PROVIDER.name: {}}.items())
    if provider.plugin is not None:
        options.add_provider_for_devices([provider.plugin], dict(provider.options))
        named = None
    if provider.name == "DmlExecutionProvider":
        options.enable_mem_pattern = False  # DirectML refuses it.
    session = new_session(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model,
        options,
        providers=named,
        disabled_optimizers=disabled_optimizers,
        enable_fallback=False,  # Or after an error it would switch to the CPU, with only a line on stdout.
        read_config_from_model=False,
    )
    keep_after_fork(session._sess)
    # The engine also switches to the CPU if a provider's libraries are missing.
    if (provider.plugin.ep_name if provider.plugin else provider.name) not in session.get_providers():
        raise EngineError(f"{provider.name} could not be loaded")
    return session


def new_session(model: str | bytes, options: Any, **keywords: Any) -> Any:
    """Once the program has made the engine's global thread pool, every session must use it. An error tells us so."""
    if not _has_global_pool.is_set():
        try:
            return opener.get()(model, options, **keywords)
        except RuntimeError as error:
            if "use_per_session_threads must be false" not in str(error):
                raise
            _has_global_pool.set()
    options.use_per_session_threads, options.intra_op_num_threads = False, 0
    return opener.get()(model, options, **keywords)


def pooled_session(pools: ThreadPools, open_with: Callable[[Settings], S], *, pinned: bool = False) -> PooledSession[S]:
    """A session that competes for the context's thread pools, unless all sessions use the global one."""
    session = PooledSession(pools, open_with, pinned=pinned)
    if _has_global_pool.is_set():
        pools.limited = False
    return session


def explained(error: Exception, origins: Mapping[str, str]) -> EngineError:
    """Name the user's operator in place of the engine's node, and drop the engine's codes and source paths."""
    if isinstance(error, EngineError | Error):  # Our own errors need no translation.
        return EngineError(str(error))
    text = " ".join(str(error).split())
    node = re.search(r"(?:Name:'|[Nn]ode \(|Node:)(v\d+)", text)
    origin = origins.get(node[1]) if node else None
    if isinstance(error, MemoryError) or re.search(
        "Failed to allocate|bad_alloc|bad allocation|OUT_OF_DEVICE_MEMORY|out of memory", text
    ):
        size = re.search(r"of size (\d+)", text)
        cause = f"out of memory (allocating {size[1]} bytes)" if size else "out of memory"
    else:
        text = re.sub(r"^.*Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        source = r"\S+\.(?:cc|cpp|h):\d+ (?:.*? was false\. |.*onnxruntime::[^)]*\)(?: const)? )?"
        cause = "ONNX Runtime reports: " + re.sub(source, "", text)
    return EngineError(f"{origin}: {cause}" if origin else cause)
