"""Sockets on which sending never waits, and reading can be stopped from another thread."""

import io
import select
import socket
from contextlib import suppress
from typing import Any

from organmotion.core.errors import SettingError

POLL_S = 0.05
_READ_BUFFER_BYTES = 1 << 18


def listen(host: str, port: int, setting: str) -> socket.socket:
    if not host.strip():  # the system would take it for every address
        raise SettingError("`host` is empty. Give 127.0.0.1, or the address of this computer on the scanner's network.")
    try:
        server = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise SettingError(f"Cannot listen on {host}, port {port}: {reason}. Change `host` or `{setting}`.") from error
    server.setblocking(False)
    return server


class Connection(io.RawIOBase):
    """A client. One thread reads its `stream`, which ends when the client goes or `is_ending` is set."""

    def __init__(self, client: socket.socket) -> None:
        client.setblocking(False)
        with suppress(OSError):  # it may have gone already
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self.is_ending = client, False
        self._unsent = self._newest = b""
        self.stream = io.BufferedReader(self, _READ_BUFFER_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.is_ending:
            try:
                return self._socket.recv_into(buffer)
            except BlockingIOError:
                select.select([self._socket], [], [], POLL_S)
            except OSError:
                break
        return 0

    def send(self, messages: bytes = b"") -> None:
        """Send what the network takes now. For a client that has fallen behind, only the newest messages wait."""
        self._newest = messages or self._newest
        with suppress(OSError):  # it is full, or has gone
            while self._unsent or self._newest:
                if not self._unsent:
                    self._unsent, self._newest = self._newest, b""
                self._unsent = self._unsent[self._socket.send(self._unsent) :]

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)  # so that the last message is delivered
        self._socket.close()
        super().close()
