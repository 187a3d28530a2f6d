"""What a user can set in the B-spline engine."""

from dataclasses import dataclass

from organmotion.core.checks import check_choice, check_count, check_range
from organmotion.core.errors import SettingError
from organmotion.core.grid import Grid

METRICS = ("auto", "lncc", "nmi", "ssd")
PREALIGNMENTS = ("auto", "none", "rigid", "affine")
SLIDING = ("auto", "none")
MOST_WEIGHT = 1e6
_VOXELS_PER_CELL = 5


@dataclass(frozen=True)
class BSplineSettings:
    """The defaults need no tuning for CT or MR, in 2D or 3D. Each penalty's weight is a multiple of its default."""

    metric: str = "auto"
    """Local correlation, of either sign; normalised mutual information; or squared differences.

    `auto` is mutual information between a CT and anything else, and otherwise local correlation, as in a series.
    """
    grid_spacing_mm: float | tuple[float, ...] = 10.0
    """Between the finest control points: one number, or one for each of the fixed image's x, y and z axes."""
    levels: int = 4
    """Each coarser level doubles the spacing of the control points and of the voxels."""
    warm_levels: int = 2
    """How many of the finest levels run when a start is given."""
    iterations: int = 40
    """The most at each level, which stops sooner once it gains little."""
    bending_weight: float = 1.0
    elastic_weight: float = 1.0
    jacobian_weight: float = 1.0
    gap_weight: float = 1.0
    """Against gaps and overlaps between sliding regions."""
    prealign: str = "auto"
    """`auto` aligns rigidly, where the images do not already line up."""
    sliding: str = "auto"
    """`auto` lets a pair of scans slide where they show it. `none` gives one smooth spline."""

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)
        check_choice("prealign", self.prealign, PREALIGNMENTS)
        check_choice("sliding", self.sliding, SLIDING)
        if isinstance(self.grid_spacing_mm, list):  # as it comes from JSON or TOML
            object.__setattr__(self, "grid_spacing_mm", tuple(self.grid_spacing_mm))
        if len(self.spacing_by_axis_mm) != 3:
            raise SettingError(f"grid_spacing_mm is one number or three, not {self.grid_spacing_mm!r}.")
        for spacing_mm in self.spacing_by_axis_mm:
            check_range("grid_spacing_mm", spacing_mm, 0.1, 500)
        check_count("levels", self.levels, 1, 8)
        check_count("warm_levels", self.warm_levels, 1, 8)
        check_count("iterations", self.iterations, 1, 1000)
        for name in ("bending_weight", "elastic_weight", "jacobian_weight", "gap_weight"):
            check_range(name, getattr(self, name), 0, MOST_WEIGHT)

    def voxels_mm(self, grid: Grid) -> list[float]:
        """The size of the voxels that each level compares, finest first."""
        finest_mm = min(step for step, count in zip(self.spacing_by_axis_mm, grid.size, strict=True) if count > 1)
        return [finest_mm * 2**level / _VOXELS_PER_CELL for level in range(self.levels)]

    @property
    def spacing_by_axis_mm(self) -> tuple[float, ...]:
        return self.grid_spacing_mm if isinstance(self.grid_spacing_mm, tuple) else (self.grid_spacing_mm,) * 3
