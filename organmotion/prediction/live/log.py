"""What a session keeps as it goes: the samples that it used, and each state that it sent. It needs no extra.

Both files only grow, and nothing waits in a buffer, so a session that is killed leaves them readable.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from organmotion.signals.flags import FLAGS

SENT, FRAMES, STOP = "sent.jsonl", "recording.igtl", "stop"
STREAM_FLAGS = {
    "waiting": "No sample has come yet",
    "late": "The newest sample is too old",
    "refused": "A sample was malformed, out of order or not the model's",
    "rate": "The samples come at another rate than in training",
    "broken": "The stream broke off, or cannot be read",
    "ended": "The session has ended",
}
"""Why a session shuts the gate, beside the flags of its forecasts."""
LIVE_FLAGS = FLAGS | STREAM_FLAGS


class SessionLog(ExitStack):
    """A full disk must not stop the forecasts, so a failure is told to `on_failure`, and that file ends there."""

    def __init__(self, folder: Path, on_failure: Callable[[str], None]) -> None:
        super().__init__()
        self._folder, self._on_failure = folder, on_failure
        self._files: dict[str, BinaryIO | None] = {}

    def append(self, name: str, data: bytes) -> None:
        try:
            if name not in self._files:
                self._files[name] = self.enter_context((self._folder / name).open("xb", buffering=0))
            rest = memoryview(data)
            while rest and (file := self._files[name]):
                rest = rest[file.write(rest) :]
        except OSError as error:
            self._files[name] = None
            self._on_failure(f"{name} ends early, since it could not be written: {error.strerror}.")


def read_states(file: BinaryIO) -> list[dict[str, Any]]:
    """The states that have been added since the last call. A line that is still being written waits for the next."""
    whole, _, rest = file.read().rpartition(b"\n")
    file.seek(-len(rest), 1)
    return [json.loads(line) for line in whole.splitlines()]
