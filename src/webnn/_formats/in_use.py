"""Files that are in use.

POSIX lets a file be renamed, replaced or deleted whoever has it open. Windows refuses all three while a handle without
FILE_SHARE_DELETE is open, and neither `open` nor ONNX Runtime asks for that. `mmap` keeps such a handle, and a mapped
file cannot be deleted even once its handles are closed.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_PAUSES = (0.001, 0.01, 0.05, 0.15, 0.3)  # In seconds.


def is_locked(path: Path) -> bool:
    """Whether the file cannot be replaced just now. Renaming a file to itself asks that, and changes nothing."""
    try:
        os.replace(target := os.path.realpath(path), target)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def retrying(action: Callable[[], T]) -> T:
    """Try again while another process, such as a virus scanner, has the file open for a moment."""
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()
