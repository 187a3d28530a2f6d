import pytest

import organmotion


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
    monkeypatch.setattr("organmotion.surrogate.ranking.ModelComparison.sweep", lambda comparison: [])

    def quick_fit(cine, motion=None, n_building=28):
        return organmotion.fit_surrogate_model(cine, motion=motion, build_frames=n_building, reference_frame=0)

    return quick_fit
