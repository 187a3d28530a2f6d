import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.twin_shapes import grid_around, line, textured, tube_mask

import organmotion
from organmotion.core.structures import Structures


@pytest.fixture(scope="session")
def anatomy():
    """A small oblique scan of a bent tube, and its structures."""
    centerline = line((-10, 0, 45), (5, 0, 0), (-5, 15, -40))
    axes = Rotation.from_euler("xyz", (10, -15, 100), degrees=True).as_matrix()
    mask = tube_mask(grid_around(centerline, 34, (2.2, 2.5, 3.0), axes), centerline, 15)
    return textured(mask), Structures.from_masks([("Stomach", mask.array)], mask.grid)


@pytest.fixture(scope="session")
def linear_dose(anatomy):
    """40 Gy at the origin, on a coarse grid of its own, and its gradient in Gy/mm."""
    grid, gradient = grid_around(anatomy[0].grid.corners_mm, 15, (7, 8, 9)), np.array([0.12, -0.08, 0.1])
    return organmotion.Image(40 + grid.points_mm() @ gradient, grid), gradient


@pytest.fixture(scope="session")
def twin(anatomy, linear_dose, tmp_path_factory):
    out = tmp_path_factory.mktemp("twin") / "run"
    return organmotion.build_twin(*anatomy, {"stomach": "stomach"}, out, preset="paper", phases=6, dose=linear_dose[0])


@pytest.fixture
def no_reports(monkeypatch):
    """Drawing takes most of a small job's time."""
    for writer in (
        "report.commissioning.evaluation.evaluation_report",
        "report.twin_fit.wave_fit_report",
        "report.twin.twin_report",
    ):
        monkeypatch.setattr(f"organmotion.{writer}", lambda *runs: "")
