"""Which slices are used, and which of them are held out to rank the models."""

import numpy as np

from organmotion.core.arrays import Mask
from organmotion.core.checks import check_count
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.core.slices import Slices
from organmotion.surrogate.settings import SurrogateSettings
from organmotion.surrogate.slices.navigator import Navigator

_FEWEST, _MOST = 50, 10_000
_HELD_OUT = 0.2


def check_slices(slices: Slices, settings: SurrogateSettings) -> None:
    if not _FEWEST <= len(slices) <= _MOST:
        raise InputError(f"There are {len(slices):,} slices. Give {_FEWEST} to {_MOST:,}, in several sweeps.")
    for number in settings.exclude:
        check_count("An excluded slice", number, 0, len(slices) - 1)
    crops = [f"crop_{side}_mm" for side in ("left", "right", "top", "bottom")]
    if given := [name for name in (*crops, "build_frames", "volume_interval_s") if getattr(settings, name)]:
        raise SettingError(f"`{given[0]}` does not apply to single slices. Leave it out.")


def usable(slices: Slices, navigator: Navigator, settings: SurrogateSettings, progress: Progress) -> Slices:
    """The slices that are not excluded, and have a navigator frame before and after them."""
    is_wanted = ~np.isin(np.arange(len(slices)), settings.exclude)
    is_used = is_wanted & navigator.covers(slices.times_s)
    if is_used.sum() < max(_FEWEST, is_wanted.sum() / 2):
        raise InputError(
            f"Only {is_used.sum()} of the {len(slices)} slices are usable and lie within the navigator's time. "
            "Give the navigator that alternated with them, or line the two up with `motion_delay_s`."
        )
    if (count := (is_wanted & ~is_used).sum()) > 0.05 * len(slices):
        progress.warn(f"{count} of the {len(slices)} slices are left out: they have no navigator frames around them.")
    return slices[is_used]


def held_out(count: int) -> Mask:
    """A fifth of the slices, always the same. Every fifth one could fall on the same places in each sweep."""
    return np.random.default_rng(0).permutation(count) < _HELD_OUT * count
