"""Opening a session of the engine's under the `SessionOptions` that a program made."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from onnxruntime import GraphOptimizationLevel
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from ..._forking import keep_after_fork
from .engine import FATAL_ONLY, new_session


def open_with_options(model: str | bytes, options: Any) -> Any:
    """Only the options themselves have the providers and the custom operators that were added to them."""
    session = new_session(model, options, enable_fallback=False, read_config_from_model=False)
    _discard_profile(keep_after_fork(session._sess))
    return session


def open_with_copy(model: bytes, options: Any, config: Mapping[str, str]) -> Any:
    """A session that only applies the options' overrides and initializers: it optimizes nothing and writes no file."""
    unopened = bindings.InferenceSession(options, model, False, False)  # Nothing else can copy options.
    _discard_profile(unopened)
    copy = unopened.session_options
    copy.enable_profiling, copy.optimized_model_filepath, copy.log_severity_level = False, "", FATAL_ONLY
    copy.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    if copy.use_per_session_threads:
        copy.intra_op_num_threads = 1
    for key, value in config.items():
        copy.add_session_config_entry(key, value)
    return open_with_options(model, copy)


def _discard_profile(session: Any) -> None:
    if (path := session.end_profiling()) and os.path.exists(path):
        os.remove(path)
