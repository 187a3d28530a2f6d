"""Send a recording to a session at the pace at which it was acquired."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import SettingError
from organmotion.prediction.live.feeds import Feed, SpokeFeed
from organmotion.prediction.live.settings import PlaySettings

_WAIT_FOR_SESSION_S = 20


class Playlist(NamedTuple):
    feed: Feed
    times_s: Array
    sample: Callable[[int], Any]
    its_hash: str
    """By which a model knows the recording that it was trained on."""

    def chosen(self, settings: PlaySettings) -> range:
        times_s, (from_s, until_s) = self.times_s, (settings.from_s, settings.until_s)
        ends_s = -np.inf if from_s is None else from_s, np.inf if until_s is None else until_s
        if not (chosen := range(*np.searchsorted(times_s, np.subtract(ends_s, 1e-6)))):
            raise SettingError(
                f"The recording runs from {times_s[0]:.1f} to {times_s[-1]:.1f} s, and has no {self.feed.name} in the "
                "time to play. Change `from_s` or `until_s`."
            )
        return chosen


def play(
    playlist: Playlist,
    settings: PlaySettings,
    stop: threading.Event,
    on_sent: Callable[[float], None] = lambda share: None,
) -> int:
    """Returns how many samples were sent before the recording or the session ended. `on_sent` gets the share done."""
    feed, chosen, n_sent = playlist.feed, playlist.chosen(settings), 0
    times_s, is_spokes = playlist.times_s - playlist.times_s[chosen[0]], isinstance(feed, SpokeFeed)
    with _connect(settings.host, settings.mrd_port if is_spokes else settings.port) as session:
        reader = threading.Thread(target=_discard, args=(session,), daemon=True)
        reader.start()
        start_s, epoch_s = None, 0 if is_spokes else int(time.time())
        with suppress(ConnectionError):
            session.sendall(feed.opening)
            for index in chosen:
                packed = feed.pack(playlist.sample(index), epoch_s + times_s[index])
                start_s = start_s or time.perf_counter()
                if stop.wait(max(start_s + times_s[index] / settings.pace - time.perf_counter(), 0)):
                    break
                session.sendall(packed)
                n_sent += 1
                on_sent(n_sent / len(chosen))
            session.sendall(feed.closing)
        with suppress(OSError):
            session.shutdown(socket.SHUT_WR)
        reader.join()  # closing on unread forecasts would discard the samples still on their way
    return n_sent


def _connect(host: str, port: int) -> socket.socket:
    """A session that was started at the same time needs some seconds to read its model."""
    deadline_s = time.monotonic() + _WAIT_FOR_SESSION_S
    while True:
        try:
            session = socket.create_connection((host, port), _WAIT_FOR_SESSION_S)
        except (OSError, UnicodeError) as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline_s:
                message = f"No session listens on {host}, port {port}. Start one with predict live, or change `host`."
                raise SettingError(message) from error
            time.sleep(0.2)
        else:
            session.settimeout(None)
            session.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return session


def _discard(session: socket.socket) -> None:
    with suppress(OSError):
        while session.recv(1 << 16):
            pass
