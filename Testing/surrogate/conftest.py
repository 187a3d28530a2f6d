import numpy as np
import pytest

import organmotion
from organmotion.core.progress import Progress
from organmotion.surrogate.fit import fit
from organmotion.surrogate.plan import make_plan
from organmotion.surrogate.preparing import prepared
from organmotion.surrogate.settings import Choices, SurrogateSettings


@pytest.fixture(scope="session")
def sample():
    return organmotion.make_cine(n_frames=60, interval_s=0.45, pixel_mm=3.2)


@pytest.fixture(scope="session")
def run(sample, tmp_path_factory):
    """With no clicks, and a belt that follows the chest."""
    belt = organmotion.Trace(sample.cine.times_s, [7 - 2 * breath.chest_mm for breath in sample.breaths])
    return organmotion.fit_surrogate_model(
        sample.cine,
        tmp_path_factory.mktemp("surrogate") / "run",
        reference_frame=0,
        segmentation=sample.structures,
        signals={"belt": belt},
        build_frames=36,
    )


@pytest.fixture
def quick_fit(monkeypatch):
    """A fit without its run folder, its report and the sweep of training sizes."""
    monkeypatch.setattr("organmotion.surrogate.study.Study.sweep", lambda study, candidates: [])

    def quick_fit(cine, motion=None, n_building=28, **choices):
        settings = SurrogateSettings(build_frames=n_building)
        plan = make_plan(cine, motion, settings, Choices(reference_frame=0, **choices))
        return fit(prepared(plan, settings), {}, np.zeros(plan.motion.grid.shape, bool), settings, Progress())

    return quick_fit
