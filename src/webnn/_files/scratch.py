"""Room on disk for weights that need not stay in memory."""

from __future__ import annotations

import contextlib
import ctypes
import os

LEAST_BYTES = 32 << 20  # Fewer weights than this are not worth a file.


def scratch_folder(needed: int) -> str | None:
    """None if the user wants none, or it is short of room. /tmp is often in memory itself, and /var/tmp is not."""
    import shutil  # These take a fifth as long to import as all of webnn.
    import tempfile

    folder = os.environ.get("WEBNN_SCRATCH")
    try:
        if folder is None:
            usual = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
            folder = "/var/tmp" if usual else tempfile.gettempdir()
        return folder if folder and shutil.disk_usage(folder).free > 4 * needed else None
    except OSError:
        return None


def trim_heap() -> None:
    """glibc keeps freed blocks of up to 32 MiB for itself."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
