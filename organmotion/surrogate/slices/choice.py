"""Which slices are used, and which of them are held out to rank the models."""

import numpy as np

from organmotion.core.arrays import Mask
from organmotion.core.cine import Cine
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.core.slices import Slices
from organmotion.signals.timing import newest_sample
from organmotion.surrogate.settings import SurrogateSettings
from organmotion.surrogate.slices.navigator import Navigator

_FEWEST, _MOST = 50, 10_000
_HELD_OUT = 0.2


def check_slices(slices: Slices, cine: Cine, settings: SurrogateSettings) -> None:
    if cine.grid.frame and slices.grid.frame and not cine.grid.shares_frame(slices.grid):
        raise InputError("The navigator and the slices have other frames of reference. Give those of one examination.")
    if not _FEWEST <= len(slices) <= _MOST:
        raise InputError(f"There are {len(slices):,} slices. Give {_FEWEST} to {_MOST:,}, in several sweeps.")
    crops = [f"crop_{side}_mm" for side in ("left", "right", "top", "bottom")]
    if given := [name for name in (*crops, "build_frames", "volume_interval_s") if getattr(settings, name)]:
        raise SettingError(f"`{given[0]}` does not apply to single slices. Leave it out.")


def usable(slices: Slices, navigator: Navigator, settings: SurrogateSettings, progress: Progress) -> Slices:
    """The slices that have a navigator frame before and after them, of which neither is excluded."""
    before = newest_sample(navigator.dataset.surrogate.times_s, slices.times_s)
    is_wanted = ~np.isin([before, before + 1], settings.exclude).any(axis=0)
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
