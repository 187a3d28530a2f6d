"""Checks that measured DVFs are read in the right direction, and with no axis flipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.modes import Modes
from organmotion.evaluation.readings import DIRECTIONS, better_readings, opposite
from organmotion.twin.fitting.wave import WallSamples, only_swells

_LEAST_PEAK_MM = 2.0
_LEAST_CORRELATION = 0.3
# Ratios of what the wave leaves unexplained in the two directions.
_CLEARLY_WRONG, _SURE_ENOUGH = 0.8, 0.9
_SAME_SIZE = 0.02
_INVERSE_STEPS = 8
_REMEDY = "Set `field_direction` or `field_format`. To fit them as they are, give `as_given=True`."


@dataclass(frozen=True, eq=False)
class GivenFields:
    """The user's DVFs. `around_organ` holds them near the organ, not yet inverted. `read` gives one whole."""

    around_organ: Sequence[Field]
    read: Callable[[int], Field]
    stated_direction: str | None
    register: Callable[[int], Field] | None
    """Gives our own forward field of a phase, if its image was given too."""

    @property
    def direction(self) -> str:
        return self.stated_direction or DIRECTIONS[0]

    def check_before_fitting(self, wall: WallSamples, measured_mm: Array, kind: str) -> None:
        """Refuse DVFs that disagree with their images or, without images, that only ever expand the organ."""
        if self.register:
            phase = _most_moved(measured_mm)
            correlation = self._compare(phase, self.register(phase), "the motion in its image")
            if correlation < _LEAST_CORRELATION:
                raise InputError(
                    f"The field of phase {phase} does not match the motion in its image: their correlation is "
                    f"{correlation:.2f}. Give both in the same order. {_REMEDY}"
                )
        elif only_swells(wall, measured_mm):
            raise InputError(
                f"Read as {self.direction} fields, these only ever push the {kind}'s wall outward, and a gut "
                f"contracts. They may be {opposite(self.direction)} fields, or in RAS. {_REMEDY}"
            )

    def check_against_wave(self, wall: WallSamples, measured_mm: Array, modes: Modes) -> None:
        """Refuse DVFs that suit the fitted wave clearly better when read another way."""
        if self.register:
            return
        other, basis_mm = opposite(self.direction), wall.of_modes(modes)
        # Reversed, a wave that goes in and out is nearly the same wave half a cycle later. But it is skewed.
        (size_mm, miss), (other_size_mm, other_miss) = (
            _size_and_miss(self.around_organ, direction, wall, basis_mm) for direction in (self.direction, other)
        )
        found = f"The wave misses {miss:.0%} of them as {self.direction} fields, and {other_miss:.0%} as {other} ones."
        contracts = only_swells(wall, -measured_mm)  # and so would swell in the other direction
        if not contracts and other_miss < _CLEARLY_WRONG * miss:
            raise InputError(f"The fields seem to be {other} fields. {found} {_REMEDY}")

        fitted = modes.field(phase := _most_moved(measured_mm))
        # A flipped axis leaves almost nothing to fit, but that little has the right shape.
        gain = max(1, _LEAST_PEAK_MM / (float(fitted.magnitude().array.max()) + 1e-6))
        self._compare(phase, replace(fitted, vectors_mm=gain * fitted.vectors_mm), "the fitted wave")

        is_known = self.stated_direction or contracts or miss < _SURE_ENOUGH * other_miss
        if not is_known and abs(size_mm - other_size_mm) > _SAME_SIZE * size_mm:
            raise InputError(
                f"The fields do not show their direction. {found} Set `field_direction`: forward if the scan was the "
                "fixed image, backward if each phase was. Or give `images` too."
            )

    def _compare(self, phase: int, forward: Field, description: str) -> float:
        correlation, better = better_readings(self.read(phase), self.direction, forward)
        if better:
            raise InputError(
                f"The fields seem to be read the wrong way. The correlation of phase {phase} with {description} is "
                f"{correlation:.2f}; read {better[0].description}, it is {better[0].correlation:.2f}. {_REMEDY}"
            )
        return correlation


def _most_moved(measured_mm: Array) -> int:
    return int(np.linalg.norm(measured_mm, axis=-1).mean(axis=1).argmax())


def _size_and_miss(fields: Sequence[Field], direction: str, wall: WallSamples, basis_mm: Array) -> tuple[float, float]:
    """The RMS of the wall's outward motion, and the share of it that the wave's modes miss, each phase on its own.

    A backward field is read where the wave has taken the wall. Inverting it would smooth its noise, and so favour it.
    """
    outward_basis_mm = np.einsum("mpi,pi->pm", basis_mm, wall.spokes)
    moved_mm = np.zeros((len(fields), *wall.points_mm.shape))
    sign, n_steps = (1, 1) if direction == "forward" else (-1, _INVERSE_STEPS)
    for _ in range(n_steps):
        seen_mm = [sign * field.at(wall.points_mm + own) for field, own in zip(fields, moved_mm, strict=True)]
        outward_mm = np.einsum("tpi,pi->pt", np.nan_to_num(seen_mm), wall.spokes)
        weights = np.linalg.lstsq(outward_basis_mm, outward_mm)[0]
        moved_mm = np.einsum("mt,mpi->tpi", weights, basis_mm)
    size_mm, miss_mm = (np.sqrt(np.square(mm).mean()) for mm in (outward_mm, outward_mm - outward_basis_mm @ weights))
    return float(size_mm), float(miss_mm / size_mm)
