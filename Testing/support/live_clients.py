"""A session in a thread, and a client that knows only pyigtl's messages and a socket."""

import json
import queue
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pyigtl

import organmotion


def ports_in(status):
    """Those for samples and for listeners, from what a session says when it starts."""
    ports = re.findall(r"port (\d+)", status)
    return int(ports[0]), int(ports[-1])


@contextmanager
def live_session(model, out=None, **keywords):
    """`result()` waits for its end."""
    statuses, stop = queue.SimpleQueue(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        chosen = {"port": 0, "mrd_port": 0, "on_status": statuses.put, "stop": stop} | keywords
        running = thread.submit(organmotion.predict_live, model, out, **chosen)
        running.add_done_callback(lambda done: statuses.put(str(done.exception())))
        try:
            status = statuses.get()
            assert status.startswith("Listening on 127.0.0.1 "), status
            port, listeners = ports_in(status)
            yield SimpleNamespace(port=port, listeners=listeners, stop=stop.set, result=running.result)
        finally:
            stop.set()


class Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=200)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream, self.send = self.socket.makefile("rb"), self.socket.sendall
        self.latest = {}
        """The last message of each device."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def states(self):
        """Each "Forecast" until the session closes."""
        while packed := self._stream.read(58):
            header = pyigtl.MessageBase.parse_header(packed)
            message = self.latest[header["device_name"]] = pyigtl.MessageBase.create_message(header["message_type"])
            message.unpack(header, self._stream.read(header["body_size"]))
            if message.device_name == "Forecast":
                yield json.loads(message.string)

    def next_with(self, wanted):
        """The next state that has this flag or this key."""
        return next(state for state in self.states() if wanted in state or wanted in state["flags"])
