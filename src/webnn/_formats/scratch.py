"""Room on disk for weights that need not stay in memory."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
import weakref
from pathlib import Path
from typing import BinaryIO

LEAST_BYTES = 32 << 20  # Fewer weights than this are not worth a file.

_PREFIX, _LOCK = "webnn-weights-", "lock"
_START_SECONDS = 60  # A folder that holds nothing yet, and is younger than this, may be about to be locked.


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


class ScratchFolder:
    """A folder that is removed with this object.

    Its lock file is held until then. If the process is killed, or Windows refuses to delete a file that is still
    mapped, the next such folder to be made finds the lock free, and removes what was left.
    """

    def __init__(self, needed: int) -> None:
        import tempfile

        if (parent := scratch_folder(needed)) is None:
            raise OSError("there is no folder with room for them")
        for other in Path(parent).glob(f"{_PREFIX}*"):
            _remove_if_abandoned(other)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        lock = (self.path / _LOCK).open("wb")
        weakref.finalize(self, _release, self.path, lock, os.getpid())
        with contextlib.suppress(OSError):  # A file system without locks refuses those who would remove it, too.
            _take(lock)

    def outlive(self, user: object) -> None:
        """Stay until something that maps its files is gone."""
        weakref.finalize(user, lambda _: None, self)


def _take(lock: BinaryIO) -> None:
    """On Windows it is enough to have the file open, since nobody can then delete it."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _release(folder: Path, lock: BinaryIO, owner: int) -> None:
    import shutil

    lock.close()
    if os.getpid() == owner:  # Not the child of a fork.
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    import shutil

    with contextlib.suppress(OSError):
        is_new = set(os.listdir(folder)) <= {_LOCK} and time.time() - folder.stat().st_mtime < _START_SECONDS
        if not is_new and not folder.is_symlink():
            with contextlib.suppress(FileNotFoundError):
                with (folder / _LOCK).open("r+b") as lock:
                    _take(lock)
                (folder / _LOCK).unlink()
            shutil.rmtree(folder)


def trim_heap() -> None:
    """glibc keeps freed blocks of up to 32 MiB for itself."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
