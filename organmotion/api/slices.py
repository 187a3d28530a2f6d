"""What callers may pass as single slices, and their navigator. It needs no numba."""

from dataclasses import replace
from pathlib import Path

from organmotion.api.cines import CineLike, TimesLike, as_cines
from organmotion.core.cine import DAY_S, Cine
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress
from organmotion.core.slices import Slices
from organmotion.io.cine.read import choose_plane
from organmotion.surrogate.settings import SurrogateSettings


def as_slices(motion: object, settings: SurrogateSettings, progress: Progress) -> Slices | None:
    """The `motion` as single slices. None if it is something else, or the settings say that it is."""
    if isinstance(motion, Slices):
        return motion
    if not isinstance(motion, str | Path) or settings.motion_plane is not None or settings.volume_interval_s:
        return None
    from organmotion.io.cine.slices import read_slices  # pydicom is slow to import

    return read_slices(motion, warn=progress.warn)


def navigator_and_slices(
    cine: CineLike, slices: Slices, settings: SurrogateSettings, progress: Progress, times: TimesLike | None
) -> tuple[Cine, Slices]:
    """Both, on the navigator's clock."""
    navigator = choose_plane(as_cines(cine, settings.frame_interval_s, times, warn=progress.warn), settings.plane)
    delay_s = settings.motion_delay_s
    delay_s = clock_delay_s(navigator, slices.clock_s) if delay_s is None else delay_s
    return navigator, replace(slices, times_s=slices.times_s + delay_s)


def clock_delay_s(navigator: Cine, slices_clock_s: float | None) -> float:
    """How much later than the navigator the slices start. It is never guessed: a tenth of a second matters."""
    if slices_clock_s is None:
        return 0
    if navigator.clock_s is None:
        raise SettingError(
            "The navigator's times are not times of day, as the slices' are. "
            "Give `motion_delay_s`: how much later than its first frame the first slice was taken."
        )
    return (slices_clock_s - navigator.clock_s + DAY_S / 2) % DAY_S - DAY_S / 2
