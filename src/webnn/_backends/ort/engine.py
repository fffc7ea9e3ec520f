"""Opening ONNX Runtime sessions, and wording their failures."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnxruntime

from ..._graph.data_types import Array
from ..base import EngineError, Settings

_FATAL_ONLY = 4  # Failures reach the user as exceptions; the engine need not print them too.


def run_options() -> Any:
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def open_session(
    model: onnx.ModelProto,
    weights: Mapping[str, Array],
    settings: Settings,
    *,
    chained: bool,
    config: Mapping[str, str],
    disabled_optimizers: Sequence[str] = (),
) -> Any:
    """A session on the CPU. It reads `weights`, which are bytes by external location, in place: keep them alive."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = settings.threads or 0
    options.use_deterministic_compute = settings.deterministic
    for key, value in {
        "session.use_external_initializer_file_buffers_directly": "1",
        "session.intra_op.allow_spinning": str(int(settings.spin)),
        "session.force_spinning_stop": str(int(chained)),
        **config,
    }.items():
        options.add_session_config_entry(key, value)
    if weights:
        lengths = [array.nbytes for array in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), lengths)
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=disabled_optimizers,
        enable_fallback=False,
        read_config_from_model=False,
    )


def explained(error: Exception, origins: Mapping[str, str]) -> EngineError:
    """Name the user's operator in place of the engine's node, and drop the engine's codes and source paths."""
    text = " ".join(str(error).split())
    node = re.search(r"(?:Name:'|[Nn]ode \(|Node:)(v\d+)", text)
    origin = origins.get(node[1]) if node else None
    if isinstance(error, MemoryError) or re.search("Failed to allocate|bad_alloc|bad allocation", text):
        size = re.search(r"of size (\d+)", text)
        cause = f"out of memory (allocating {size[1]} bytes)" if size else "out of memory"
    else:
        text = re.sub(r"^.*Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        source = r"\S+\.(?:cc|cpp|h):\d+ (?:.*? was false\. |.*onnxruntime::[^)]*\)(?: const)? )?"
        cause = "ONNX Runtime reports: " + re.sub(source, "", text)
    return EngineError(f"{origin}: {cause}" if origin else cause)
