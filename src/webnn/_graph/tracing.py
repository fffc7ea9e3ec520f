"""What the lower layers need to know of a trace."""

from __future__ import annotations

import contextvars
import sys
from typing import Any

# The builder of the trace in progress.
recording: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.trace", default=None)


def asked_by_traced_code() -> bool:
    """For a special method: whether its caller is a user's code that is being traced, rather than ours."""
    return recording.get() is not None and sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] != "webnn"
