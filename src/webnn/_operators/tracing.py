"""What operator calls need to know of a trace."""

import contextvars
from typing import Any

# The builder of the trace in progress. An operator on a tensor and a dynamic size is recorded there.
recording: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.trace", default=None)
