from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

import organmotion
from organmotion import Grid, Image, Progress
from organmotion.learning import inference
from organmotion.learning.layers import Stage
from organmotion.learning.losses import Batch
from organmotion.learning.networks import chosen_device
from organmotion.learning.settings import NETWORKS, NetworkSettings
from organmotion.learning.training import Trainer

SHIFT_MM = np.array([1.6, -1.1, 0.6])


def waves_on(grid, shift_mm=0):
    """A texture that is known everywhere, moved by `shift_mm`."""
    rng = np.random.default_rng(0)
    angles = (grid.points_mm() - shift_mm) @ rng.normal(0, 0.2, (3, 30)) + rng.uniform(0, 7, 30)
    return Image((500 + 15 * np.sin(angles).sum(axis=-1)).astype(np.float32), grid)


@pytest.fixture(scope="module")
def shifted():
    """A fixed and a moving image, on two oblique grids."""
    first, second = Rotation.from_euler("xyz", [(20, -35, 110), (-70, 10, 30)], degrees=True).as_matrix()
    fixed, moving = (
        Grid((44, 36, 24), (1.5, 2, 3), (-31, 17, 120), first),
        Grid((50, 60, 56), (2.4, 2, 2.2), 0 * SHIFT_MM, second),
    )
    moving = replace(moving, origin_mm=fixed.centre_mm - moving.centre_mm)
    return waves_on(fixed), waves_on(moving, SHIFT_MM)


@pytest.mark.parametrize("method", NETWORKS)
def test_a_shift_is_found_with_its_sign_and_axes(train, shifted, method, tmp_path):
    """After training on other shifts, on an axial grid. The twin's waves teach a small network too few shifts."""
    axial = Grid((30, 30, 30), (3, 3, 3))
    pairs = [
        (waves_on(axial), waves_on(axial, shift_mm)) for shift_mm in np.random.default_rng(0).normal(0, 1.5, (8, 3))
    ]
    settings = {"patch_voxels": 16, "refinements": 2}
    weights = train(tmp_path / "weights", method, twins=[], pairs=pairs, steps=100, settings=settings)
    field = organmotion.register(*shifted, method, weights=weights)
    assert field.grid == shifted[0].grid
    found_mm = field.vectors_mm[4:-4, 6:-6, 8:-8].mean(axis=(0, 1, 2))
    assert np.linalg.norm(found_mm - SHIFT_MM) < 0.35 * np.linalg.norm(SHIFT_MM)


def test_a_networks_voxels_become_millimetres_exactly(shifted):
    class Constant(torch.nn.Conv3d):
        def forward(self, fixed, moving):
            return [Stage(torch.tensor([1.0, 2, -3]).view(1, 3, 1, 1, 1) + 0 * fixed, moving)]

    field = inference.network_field(Constant(1, 1, 1), 2.5, *shifted, Progress())
    assert np.allclose(field.vectors_mm, (-7.5, 5, 2.5))


def test_the_field_is_the_same_however_the_scan_is_stored(trained, shifted):
    turned = Image.from_sitk(sitk.Flip(sitk.PermuteAxes(shifted[0].to_sitk(), (2, 0, 1)), (True, False, True)))
    first, second = (
        organmotion.register(fixed, shifted[1], "voxelmorph", weights=trained["voxelmorph"])
        for fixed in (shifted[0], turned)
    )
    assert np.abs(second.at(first.grid.points_mm()) - first.vectors_mm).max() < 0.02


def test_tiles_leave_no_seams(trained, monkeypatch):
    grid = Grid((130, 21, 18), (3, 3, 3))
    pair = waves_on(grid), waves_on(grid, SHIFT_MM)
    whole = organmotion.register(*pair, "prorseg", weights=trained["prorseg"])
    monkeypatch.setattr(inference, "TILE_VOXELS", 48)
    tiled = organmotion.register(*pair, "prorseg", weights=trained["prorseg"])
    assert np.abs(whole.vectors_mm - tiled.vectors_mm).max() < 0.1


def test_a_slice_and_the_other_networks_weights_are_refused(trained, shifted):
    plane = shifted[0].crop((slice(3, 4), slice(None), slice(None)))
    with pytest.raises(organmotion.OrganMotionError, match="take volumes"):
        organmotion.register(plane, plane, "prorseg", weights=trained["prorseg"])
    with pytest.raises(organmotion.OrganMotionError, match="weights of prorseg, not voxelmorph"):
        organmotion.register(*shifted, "voxelmorph", weights=trained["prorseg"])


def test_a_kind_of_scan_that_it_never_saw_gets_a_warning(trained, shifted):
    as_ct, progress = [Image(scan.array - 1400, scan.grid) for scan in shifted], Progress()
    organmotion.register(*as_ct, "voxelmorph", weights=trained["voxelmorph"], progress=progress)
    assert any("never trained on a CT" in warning for warning in progress.warnings)


@pytest.mark.parametrize(("method", "derivatives"), [("voxelmorph", False), ("prorseg", True)])
def test_a_step_leaves_no_tensor_on_the_cpu(method, derivatives):
    """PyTorch's meta device, like a GPU, refuses to mix its tensors with the CPU's."""
    settings = NetworkSettings(method, derivatives=derivatives, refinements=2, true_fields=True)
    trainer, cube = Trainer(settings, 2, torch.device("meta")), torch.empty(2, 3, 16, 16, 16, device="meta")
    losses = trainer.descend(Batch(cube, cube, cube, torch.empty(2, 2, device="meta")))
    assert {loss.device.type for loss in losses.values()} == {"meta"}
    assert all(parameter.grad.is_meta for parameter in trainer.network.parameters())


@pytest.mark.parametrize(("name", "message"), [("gpu", "Unknown device"), ("cuda:99", "finds no GPU")])
def test_a_device_that_is_not_there_is_refused(name, message):
    with pytest.raises(organmotion.OrganMotionError, match=message):
        chosen_device(name)
