"""How a long job tells its caller where it is, and remembers its timings and warnings."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """A job's stages, timings and warnings. `listener` is called with the stage and the share of the job done."""

    def __init__(self, listener: Callable[[str, float], None] = lambda stage, done: None) -> None:
        self.timings_s: dict[str, float] = {}
        self.warnings: list[str] = []
        self._listener = listener
        self._stage = ""
        self._start = self._end = 0.0

    @contextmanager
    def stage(self, name: str, until: float) -> Iterator[None]:
        """Time a stage, at whose end the share `until` of the job is done."""
        self._stage, self._start, self._end = name, min(self._end, until), until
        self.advance(0)
        began = time.perf_counter()
        yield
        self.timings_s[name] = round(self.timings_s.get(name, 0) + time.perf_counter() - began, 3)

    def advance(self, share_of_stage: float) -> None:
        self._listener(self._stage, self._start + share_of_stage * (self._end - self._start))

    def steps(self, items: Collection[T]) -> Iterator[T]:
        """Go through `items`, which make up the current stage."""
        for done, item in enumerate(items, start=1):
            yield item
            self.advance(done / len(items))

    def part(self, until: float) -> "Progress":
        """A Progress for a job within this one, with timings and warnings of its own."""
        start, self._end = self._end if self._end < until else 0, until
        return Progress(lambda stage, done: self._listener(stage, start + done * (until - start)))

    def include(self, part: "Progress") -> None:
        """Take over the timings and warnings of a job within this one."""
        self.timings_s.update(part.timings_s)
        for message in part.warnings:
            self.warn(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
