import numpy as np
import pytest
import SimpleITK as sitk

import organmotion as om
from organmotion.core.errors import InputError, NoTimingError


def save(frames, path, spacing=(5, 1.5, 2)):
    volume = sitk.GetImageFromArray(np.ascontiguousarray(frames.transpose(1, 2, 0)))
    volume.SetSpacing(spacing)
    volume.SetOrigin((0.1, 0.5, 38.5))
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(volume, path)
    return path


@pytest.fixture(scope="module")
def frames():
    return om.make_cine(n_frames=30).cine.upright().frames[:, 0]


def test_frames_are_head_up_timed_by_their_rate_and_under_their_label(frames, tmp_path):
    path = save(frames, tmp_path / "images/A_001_frames.mha")
    with pytest.raises(NoTimingError):
        om.read_cine(path)
    (tmp_path / "frame-rate.json").write_text("8.0")
    cine = om.read_cine(path)
    np.testing.assert_array_equal(cine.upright().frames[:, 0], frames)
    assert (cine.interval_s, cine.grid.spacing_mm[:2], om.read_cine(path, 0.5).interval_s) == (0.125, (1.5, 2), 0.5)

    labels = (frames > frames.mean()).astype(np.uint8)
    found = om.read_segmentation(save(labels[:1], tmp_path / "targets/first_label.mha"), cine.grid)
    np.testing.assert_array_equal(found.mask(1).array, labels[:1])
    with pytest.raises(InputError, match="every frame"):
        om.read_segmentation(save(labels, tmp_path / "targets/labels.mha"), cine.grid)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_a_3d_scan_is_no_cine_along_any_axis(tmp_path, order):
    with pytest.raises(InputError, match="3D volume"):
        om.read_cine(save(om.make_torso(8).mr.array.transpose(order), tmp_path / "a.mha"), 0.2)
