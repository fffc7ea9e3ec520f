"""Serving an export's folder to a browser on this computer."""

from __future__ import annotations

import contextlib
import http.server
import os
import re
import socketserver
from collections.abc import Callable
from typing import Any

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|\[::1\]|([\w-]+\.)*localhost)(:\d+)?", re.IGNORECASE)


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Port 0 stands for any free port."""

    allow_reuse_address = os.name != "nt"  # On Windows it would let two servers share a port.
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, handler: Callable[..., FolderHandler]) -> None:
        super().__init__(("127.0.0.1", port), handler)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"


class FolderHandler(http.server.SimpleHTTPRequestHandler):
    # The system's own table may lack these or have them wrong, and browsers insist on them.
    extensions_map = {  # noqa: RUF012
        ".css": "text/css",
        ".html": "text/html",
        ".js": "text/javascript",
        ".json": "application/json",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }

    def __init__(self, *args: Any, directory: str) -> None:
        with contextlib.suppress(ConnectionError):  # The page was closed in mid-download.
            super().__init__(*args, directory=directory)

    def parse_request(self) -> bool:
        """Refuse other host names. A site could otherwise read the folder by DNS rebinding."""
        if not super().parse_request():
            return False
        if not (is_ours := bool(_LOOPBACK_HOST.fullmatch(self.headers.get("Host", "localhost")))):
            self.send_error(403, explain="This server answers only to the names localhost and 127.0.0.1")
        return is_ours

    def end_headers(self) -> None:
        """With these the page is cross-origin isolated, which WebAssembly needs for its threads."""
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet."""
