"""Making `onnxruntime.IOBinding(session)` work for our sessions. It is the one change that we make to onnxruntime.

Some packages, such as optimum, call that constructor rather than `session.io_binding()`. It reaches into the C++
session beneath its argument, and offers no hook by which another class of session could give its own binding.
"""

from __future__ import annotations

from typing import Any

from onnxruntime import IOBinding as IOBinding


def redirect_io_binding(session_class: type[Any]) -> None:
    """For any other session, and for a subclass of `IOBinding`, the constructor works as before."""

    def new(kind: type[Any], session: Any = None, *args: object, **keywords: object) -> Any:
        is_ours = kind is IOBinding and isinstance(session, session_class)
        return session_class.io_binding(session) if is_ours else object.__new__(kind)

    IOBinding.__new__ = staticmethod(new)
