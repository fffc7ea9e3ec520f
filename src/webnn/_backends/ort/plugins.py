"""Finding the plugin execution providers that are installed, and registering them with the engine."""

from __future__ import annotations

import functools
import glob
import importlib
import importlib.util
import os
import sys
from typing import Any

import onnxruntime

# QNN's provider takes the name that it was registered under. Ours leaves the usual name free for the program.
_SUFFIX = ".webnn"
_PREFIX = "onnxruntime_ep_"
_KNOWN_PACKAGES = ("onnxruntime_qnn", f"{_PREFIX}webgpu", f"{_PREFIX}openvino")


@functools.cache
def register_installed() -> dict[str, str]:
    """Register each plugin that the program has not. Returns the error of each that fails, by its package's name."""
    failures = {}
    for package in _packages():
        try:
            _register(package)
        except Exception as error:
            failures[package] = str(error).rpartition(" with error: ")[2]
    return failures


def registered_devices() -> list[Any]:
    """The engine's OrtEpDevice for each device of each plugin, whoever registered it."""
    return [item for item in onnxruntime.get_ep_devices() if "library_path" in item.ep_metadata]


def provider_name(registered: str) -> str:
    """The usual name of a provider, given the one that the engine knows it by."""
    return registered.removesuffix(_SUFFIX)


def _packages() -> list[str]:
    """Plugins declare no entry point, so they are found by the convention for their packages' names."""
    pattern = os.path.join(f"{_PREFIX}*", "__init__.py")
    # The working folder and the script's are on the path too, but what lies there was not installed.
    folders = set(map(os.path.abspath, sys.path)) - {os.getcwd(), os.path.dirname(os.path.abspath(sys.argv[0]))}
    found = {os.path.dirname(path) for folder in folders for path in glob.glob(pattern, root_dir=folder)}
    known = {name for name in _KNOWN_PACKAGES if name in sys.modules or importlib.util.find_spec(name)}
    return sorted(found | known)


def _register(package: str) -> None:
    plugin = importlib.import_module(package)
    # Microsoft's, Qualcomm's, Intel's and NVIDIA's packages have the first of each pair, and MLX's has the second.
    name = (getattr(plugin, "get_ep_name", None) or plugin.ep_name)()
    path = (getattr(plugin, "get_library_path", None) or plugin.library_path)()
    if not any(item.ep_name == name or item.ep_metadata["library_path"] == path for item in registered_devices()):
        onnxruntime.register_execution_provider_library(name + _SUFFIX, path)
