"""The three kinds of sample: how each is read from a stream, sent to a session, and recorded."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from typing import Any, BinaryIO, NamedTuple

from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.io import openigtlink
from organmotion.io.kspace.options import RawOptions
from organmotion.io.kspace.scan import Encoding, Spoke
from organmotion.prediction.live.log import FRAMES


class StampedSample(NamedTuple):
    stamp_s: float
    """On the sender's clock."""
    value: Any


class Feed(ABC):
    """`opening` and `closing` stand before and after the packed samples of a stream."""

    name: str
    file_name: str
    opening = closing = b""

    @abstractmethod
    def read(self, stream: BinaryIO) -> Iterator[StampedSample | InputError]:
        """Each sample, or why it cannot be used. It raises InputError or EOFError if the stream cannot go on."""

    @abstractmethod
    def pack(self, value: Any, stamp_s: float) -> bytes: ...

    def record(self, value: Any, time_s: float, is_first: bool) -> bytes:
        """What to append to the recording."""
        return self.opening * is_first + self.pack(value, time_s)


class FrameFeed(Feed):
    """Of planes that take turns, the frames of those that the model does not follow are passed over."""

    name, file_name = "frame", FRAMES

    def __init__(self, is_unused: Callable[[Image], bool] = lambda frame: False) -> None:
        self._is_unused = is_unused

    def read(self, stream: BinaryIO) -> Iterator[StampedSample | InputError]:
        for message in (each for each in openigtlink.read_messages(stream) if each.type == "IMAGE"):
            try:
                if not self._is_unused(frame := message.frame()):
                    yield StampedSample(message.stamp_s, frame)
            except InputError as error:
                yield error

    def pack(self, value: Image, stamp_s: float) -> bytes:
        return openigtlink.pack_frame(value, stamp_s)


class TraceFeed(Feed):
    """A trace that is faster than the model's `interval_s` is thinned, as it was in training."""

    name, file_name = "trace value", "recording.csv"

    def __init__(self, interval_s: float = 0.0) -> None:
        self._interval_s = interval_s

    def read(self, stream: BinaryIO) -> Iterator[StampedSample | InputError]:
        steps_s, last_s = deque[float](maxlen=15), None
        messages = (each for each in openigtlink.read_messages(stream) if each.type in ("SENSOR", "STRING"))
        for number, message in enumerate(messages):
            if last_s is not None and message.stamp_s > last_s:
                steps_s.append(message.stamp_s - last_s)
            last_s, stride = message.stamp_s, max(round(self._interval_s / median(steps_s or [float("inf")])), 1)
            try:
                value = message.value()
                if number % stride == 0:
                    yield StampedSample(message.stamp_s, value)
            except InputError as error:
                yield error

    def pack(self, value: float, stamp_s: float) -> bytes:
        return openigtlink.pack_text("Trace", repr(float(value)), stamp_s)

    def record(self, value: float, time_s: float, is_first: bool) -> bytes:
        return b"time_s,value\n" * is_first + f"{time_s:.6f},{value!r}\n".encode()


class SpokeFeed(Feed):
    name, file_name = "spoke", "recording.mrd"

    def __init__(self, encoding: Encoding, interval_s: float, options: RawOptions) -> None:
        from organmotion.io.kspace import stream  # slow to import

        self._encoding, self._options, self._read = encoding, options, stream.read_spokes
        self._writer = stream.SpokeWriter(encoding, interval_s)
        self.opening, self.closing = self._writer.opening, stream.CLOSING

    def read(self, stream: BinaryIO) -> Iterator[StampedSample | InputError]:
        for spoke in self._read(stream, self._encoding, self._options):
            yield spoke if isinstance(spoke, InputError) else StampedSample(spoke.time_s, spoke)

    def pack(self, value: Spoke, stamp_s: float) -> bytes:
        return self._writer.pack(replace(value, time_s=stamp_s))
