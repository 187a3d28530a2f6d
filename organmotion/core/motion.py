"""What all three methods end in: a reference image, and a displacement field for each moment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from organmotion.core.arrays import Array
from organmotion.core.cine import time_span
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures


class Motion(ABC):
    """A reference and its states, which are computed on request. A DVF may cover only the part that moves.

    `motion.forward(state).on(motion.reference.grid)` covers all of it, as an export does.
    """

    reference: Image
    structures: Structures
    """Drawn on the reference, on its grid."""
    times_s: Array

    def __init_subclass__(cls) -> None:
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # or @dataclass would add one that prints the arrays

    def __repr__(self) -> str:
        return f"<Motion: {len(self)} states {time_span(self.times_s)}, {self.reference.grid.description}>"

    def __len__(self) -> int:
        return len(self.times_s)

    @abstractmethod
    def forward(self, state: int) -> Field:
        """The DVF from the reference to the state: it moves points and contours."""

    @abstractmethod
    def backward(self, state: int) -> Field:
        """The DVF from the state to the reference: state(x) = reference(x + backward(x))."""

    @property
    def maps(self) -> Mapping[str, Callable[[int], Image]]:
        """Any further volumes that each state has on the reference's grid, by their names in an export."""
        return {}

    @property
    def states_are_mr(self) -> bool:
        """Whether the states look like MR, whatever the reference is."""
        return False

    def grid_of(self, state: int) -> Grid:
        """The reference's grid, unless the state is a scan with a grid of its own."""
        return self.reference.grid

    def image(self, state: int, backward: Field | None = None) -> Image:
        """The state, on its grid. Pass its `backward` field if that is at hand."""
        return (backward or self.backward(state)).warp_with_edge(self.reference, self.grid_of(state))
