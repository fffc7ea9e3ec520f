"""Messages between a context and its child."""

from __future__ import annotations

import contextlib
import socket
import struct
from typing import Self

_LENGTH = struct.Struct("<Q")


class Channel(socket.socket):
    """One end of a pair of sockets. It is closed by its last user, since other threads may be waiting in it."""

    @classmethod
    def pair(cls, kind: int = socket.SOCK_STREAM) -> tuple[Self, Self]:
        first, second = socket.socketpair(socket.AF_UNIX, kind)
        return cls.around(first.detach()), cls.around(second.detach())

    @classmethod
    def around(cls, descriptor: int) -> Self:
        channel = cls(fileno=descriptor)
        channel.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        return channel

    def put(self, message: bytes) -> None:
        self.sendall(_LENGTH.pack(len(message)) + message, socket.MSG_NOSIGNAL)

    def get(self) -> bytearray:
        return self._exactly(*_LENGTH.unpack(self._exactly(_LENGTH.size)))

    def hang_up(self) -> None:
        """Close the connection for both sides, even if a forked process holds a copy of either."""
        with contextlib.suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)

    def drain(self) -> None:
        """Stop sending, and wait until the other side has hung up."""
        with contextlib.suppress(ConnectionError):
            self.shutdown(socket.SHUT_WR)
            while self.recv(1 << 12):
                pass

    def _exactly(self, length: int) -> bytearray:
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            if not (count := self.recv_into(rest)):
                raise ConnectionResetError("the other side hung up")
            rest = rest[count:]
        return data

    def __del__(self) -> None:
        self.close()
