"""Messages of bytes between two processes that take turns."""

from __future__ import annotations

import select
import socket
import struct
import time
from collections.abc import Callable

# Waking a process that sleeps can cost more than a cheap simulator's step. So a reader polls
# for this long first. Where that keeps failing, as on a busy machine, it tries ever more rarely.
POLL_SECONDS, MAX_SKIPPED = 2e-3, 255
_LENGTH, _FIRST_READ = struct.Struct("<Q"), 2**16


class HungUp(BaseException):
    """The other end has closed the connection."""


class Channel:
    def __init__(self, connection: socket.socket, polls: bool) -> None:
        self._socket, self._polls = connection, polls
        self._skipped, self._to_skip = 0, 0
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def send(self, content: bytes) -> None:
        """If the other end has hung up, the next `receive` says so."""
        try:  # noqa: SIM105
            self._socket.sendall(_LENGTH.pack(len(content)) + content)
        except ConnectionError:
            pass

    def receive(self, on_timeout: Callable[[], None] = lambda: None) -> bytes:
        """The ends take turns, so no read reaches into the next message."""
        if self._polls:
            self._poll()
        start = b""
        while len(start) < _LENGTH.size:
            start += self._read(_FIRST_READ, on_timeout)
        parts = [start[_LENGTH.size :]]
        missing = _LENGTH.unpack_from(start)[0] - len(parts[0])
        while missing:
            parts.append(self._read(missing, on_timeout))
            missing -= len(parts[-1])
        return b"".join(parts)

    def _poll(self) -> None:
        if self._to_skip:
            self._to_skip -= 1
            return
        end, is_ready = time.perf_counter() + POLL_SECONDS, self._poller.poll
        while time.perf_counter() < end:
            if is_ready(0):
                self._skipped //= 2
                return
        self._to_skip, self._skipped = self._skipped, min(2 * self._skipped + 1, MAX_SKIPPED)

    def _read(self, most: int, on_timeout: Callable[[], None]) -> bytes:
        while True:
            try:
                part = self._socket.recv(most)
            except BlockingIOError:
                on_timeout()
                continue
            except ConnectionError:
                raise HungUp from None
            if not part:
                raise HungUp
            return part
