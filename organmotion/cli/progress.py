"""Showing a job's progress and warnings: to a person at a terminal, or to a program as JSON lines."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from organmotion.core.errors import OrganMotionWarning
from organmotion.core.progress import Progress
from organmotion.kernels.listeners import compiling_listeners

COMPILING = "Compiling, on first use only"


@contextmanager
def shown_progress(style: str, spelt: Callable[[str], str]) -> Iterator[Progress]:
    """Show a job's progress, and print its warnings when it has ended. `spelt` turns their keywords into flags."""
    with warnings.catch_warnings(), _in_style(style) as progress:
        show_other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if category is OrganMotionWarning:
                progress.warn(str(message))
            else:
                show_other(message, category, *place, **more)

        warnings.simplefilter("always", OrganMotionWarning)
        warnings.showwarning = show
        yield progress
    for warning in map(spelt, progress.warnings):
        if style == "json":
            _print_json(warning=warning)
        else:
            print(f"Warning: {warning}", file=sys.stderr)


@contextmanager
def _in_style(style: str) -> Iterator[Progress]:
    if style == "json":
        yield from _telling(lambda stage, done: _print_json(stage=stage, done=round(done, 4)))
    elif style == "bar" and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(total=1, leave=False, bar_format="{percentage:3.0f}% |{bar:24}| {elapsed} {desc}") as bar:

            def show(stage: str, done: float) -> None:
                bar.n = min(done, 1)
                bar.set_description_str(stage)

            yield from _telling(show)
    else:
        yield Progress()


def _telling(show: Callable[[str, float], None]) -> Iterator[Progress]:
    """Yield a `Progress` that calls `show`. While a kernel compiles, that is shown in the place of the job's stage."""
    latest = "", 0.0

    def on_progress(stage: str, done: float) -> None:
        nonlocal latest
        show(*(latest := (stage, done)))

    def on_compiling(is_compiling: bool) -> None:
        show(COMPILING if is_compiling else latest[0], latest[1])

    compiling_listeners.append(on_compiling)
    try:
        yield Progress(on_progress)
    finally:
        compiling_listeners.remove(on_compiling)


def _print_json(**message: str | float) -> None:
    print(json.dumps(message), flush=True)
