"""onnxruntime's form of `run_async`, which reports to a callback."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias

Callback: TypeAlias = Callable[[list[Any], Any, str], object]  # It takes the results, the user's data and the error.


def report_to(callback: Callback, user_data: object, promise: Future[list[Any]], session: object) -> None:
    """The session is kept alive until then.

    The callback gets a thread of its own. On the caller's it could wait for a lock that the caller holds, and on the
    timeline's it would hold up the other runs. What it raises goes to `threading.excepthook`.
    """

    def start(_: object, kept: object = session) -> None:
        error = promise.exception()
        arguments = (promise.result(), user_data, "") if error is None else ([], user_data, str(error))
        threading.Thread(target=callback, args=arguments, name="webnn-callback", daemon=False).start()

    promise.add_done_callback(start)
