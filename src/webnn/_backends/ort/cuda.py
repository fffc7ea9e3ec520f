"""What NVIDIA's providers need: loading their libraries, and telling a broken installation or a dead device."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import re
import sys
from pathlib import Path

import onnxruntime

CUDA = "CUDAExecutionProvider"
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# The two packages write the same files, and webnn requires the first, so pip installs it again unless told not to.
INSTALL = 'run `pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install "onnxruntime-gpu[cuda,cudnn]"`'

# After these errors CUDA refuses all work until the process ends. The engine gives an error's number, name or text.
_FATAL_ERRORS = {
    214: ("ECCUncorrectable", "uncorrectable ECC error"),
    220: ("NvlinkUncorrectable", "uncorrectable NVLink error"),
    226: ("Contained", "invalid access of peer GPU memory"),
    700: ("IllegalAddress", "illegal memory access"),
    702: ("LaunchTimeout", "launch timed out"),
    710: ("Assert", "device-side assert"),
    714: ("HardwareStackError", "hardware stack error"),
    715: ("IllegalInstruction", "illegal instruction"),
    716: ("MisalignedAddress", "misaligned address"),
    717: ("InvalidAddressSpace", "not supported on global/shared address space"),
    718: ("InvalidPc", "invalid program counter"),
    719: ("LaunchFailure", "unspecified launch failure"),
    721: ("TensorMemoryLeak", "tensor memory not completely freed"),
    810: ("MpsClientTerminated", "MPS client has been terminated"),
    911: ("ExternalDevice", "external entity outside of CUDA"),
    999: ("Unknown", "unknown error"),
}


def is_fatal(message: str) -> bool:
    forms = "|".join(rf"{number}\b|cudaError{name}\b|[\w ]*{text}" for number, (name, text) in _FATAL_ERRORS.items())
    return re.search(rf"CUDA (?:failure|error):? (?:{forms})", message, re.IGNORECASE) is not None


@functools.cache
def preload_libraries() -> list[str]:
    """Load CUDA and cuDNN from pip's packages, where the system's loader does not look. Returns those that failed."""
    if CUDA not in onnxruntime.get_available_providers() and not _has_library():
        return []
    with contextlib.redirect_stdout(io.StringIO()) as report:  # It only prints its failures.
        onnxruntime.preload_dlls()
    return re.findall(r"Failed to load (.+?): ", report.getvalue())


def installation_fault() -> str:
    """What is wrong with the installation, as far as that can be seen, or ""."""
    if missing := preload_libraries():
        return f"{', '.join(missing)} cannot be loaded; to get them, {INSTALL}"
    if not _has_library():
        return ""
    if onnxruntime.package_name == "onnxruntime":
        return f"the package onnxruntime has overwritten onnxruntime-gpu; {INSTALL}"
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return f"NVIDIA's driver ({_DRIVER}) cannot be loaded; install it, or give a container access to the GPU"
    return ""


def _has_library() -> bool:
    return any(Path(onnxruntime.__file__).with_name("capi").glob("*onnxruntime_providers_cuda.*"))
