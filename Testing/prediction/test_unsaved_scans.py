"""A simulated scan, its reconstruction and carried contours work without a folder, and save what they held."""

import gc

import numpy as np
import pytest

import organmotion as om

_TINY = {"matrix": 24, "slices": 16, "coils": 2}


def test_each_unsaved_result_drives_the_next_job_and_is_saved_as_it_was(tmp_path):
    scan = om.simulate_radial_scan(duration_s=64, **_TINY)
    made = om.reconstruct_radial(scan.raw, until_s=61, tick_ms=2.5)
    carried = om.carry_contours(made, scan.rest, scan.segmentation)
    assert carried.structures.names == list(scan.true_centroids_mm)
    saved = {result: result.save(tmp_path / result.kind) for result in (scan, made, carried)}
    for result, loaded in saved.items():
        assert dict(loaded.metrics) == pytest.approx(dict(result.metrics), abs=1e-3)
    assert saved[made].settings == om.ReconstructionSettings(61, om.RawOptions(tick_ms=2.5))
    assert saved[made].signal == pytest.approx(made.signal, abs=1e-4)
    np.testing.assert_array_equal(saved[made].slow_state(3).array, made.slow_state(3).array)
    np.testing.assert_array_equal(saved[carried].check.jacobian.array, carried.check.jacobian.array)


def test_the_raw_file_goes_with_an_unsaved_scan_and_stays_in_a_saved_one(tmp_path):
    scan = om.simulate_radial_scan(duration_s=1, **_TINY)
    raw, content, saved = scan.raw, scan.raw.read_bytes(), scan.save(tmp_path / "scan")
    del scan
    gc.collect()
    assert not raw.exists()
    assert saved.raw.read_bytes() == content


def test_an_image_without_structures_gives_a_scan_without_truth(tmp_path):
    scan = om.simulate_radial_scan(tmp_path / "scan", image=om.make_torso(10).mr, duration_s=1, **_TINY)
    assert (scan.structures, scan.true_centroids_mm, scan.segmentation.exists()) == (None, {}, False)
    with pytest.warns(om.OrganMotionWarning, match="one still image"):
        still = om.reconstruct_radial(scan.raw, tmp_path / "still")
    assert (still.signal, still.state_depths_mm, len(still.slow_states)) == (None, [], 0)
