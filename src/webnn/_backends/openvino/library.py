"""Loading OpenVINO without its telemetry, and translating its errors."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ..._errors import Error, NotSupportedError
from ..._forking import keep_after_fork, new_lock
from ..base import EngineError

_OLDEST_VERSION = (2026, 5)
# `import openvino` imports this model converter, which reports the import to Intel. The runtime itself sends nothing.
_CONVERTER = "openvino.tools.ovc"

_loading = new_lock()
_process: int | None = None  # The process that started the engine's threads.


@functools.cache
def openvino() -> Any:
    """The module `openvino`."""
    try:
        with _loading:
            module = _import_without_converter()
    except (ImportError, OSError) as error:
        raise NotSupportedError(f"OpenVINO could not be loaded: {error}") from error
    if tuple(map(int, re.findall(r"\d+", module.__version__)[:2])) < _OLDEST_VERSION:
        found, oldest = module.__version__.partition("-")[0], ".".join(map(str, _OLDEST_VERSION))
        raise NotSupportedError(f'OpenVINO {found} is too old; run `pip install "openvino>={oldest}"`')
    return module


def _import_without_converter() -> Any:
    """The program's own `openvino.convert_model` still works: the converter is imported when that is first used."""
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    modules: dict[str, Any] = sys.modules
    modules[_CONVERTER] = None  # This makes its import fail, which the package allows for.
    try:
        module = importlib.import_module("openvino")
    finally:
        del modules[_CONVERTER]

    def import_converter(name: str) -> Any:
        if name not in ("convert_model", "tools"):
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        vars(module)["convert_model"] = importlib.import_module(_CONVERTER).convert_model
        return vars(module)[name]

    vars(module).setdefault("__getattr__", import_converter)
    return module


@functools.cache
def core() -> Any:
    """The engine. It is not the program's own `Core`, so properties that are set on that do not reach it."""
    return keep_after_fork(openvino().Core())


def has_bfloat16() -> bool:
    """Whether the processor has instructions for bfloat16. On some others OpenVINO would emulate them, slowly."""
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def may_use_threads() -> bool:
    """False in a process that was forked after the engine started threads: it would wait for them for ever."""
    global _process
    _process = _process or os.getpid()
    return _process == os.getpid()


def explained(error: Exception, origins: Mapping[str, str]) -> EngineError:
    """Name the user's operator in place of the engine's node, and drop the engine's checks and source paths."""
    if isinstance(error, EngineError | Error):
        return EngineError(str(error))
    text = " ".join(str(error).split())
    origin = next((origins[name] for name in re.findall(r"\bv\d+\b", text) if name in origins), None)
    if isinstance(error, MemoryError) or re.search(
        "Failed to allocate|bad_alloc|bad allocation|OUT_OF_\\w*MEMORY", text
    ):
        size = re.search(r"allocate (\d+) bytes", text)
        cause = f"out of memory (allocating {size[1]} bytes)" if size else "out of memory"
    else:
        cause = "OpenVINO reports: " + re.sub(r"(?:Exception from|Check '.*?' failed at) \S+:\d+: ?", "", text)
    return EngineError(f"{origin}: {cause}" if origin else cause)
