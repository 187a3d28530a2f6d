import pytest
from scipy.spatial.transform import Rotation
from support.twin_shapes import grid_around, line, textured, tube_mask

import organmotion
from organmotion.registration.methods import METHODS

if not METHODS["voxelmorph"].extra.is_installed():
    collect_ignore = ["test_networks.py", "test_training.py"]

SMALL = {"features": 16, "patch_voxels": 16, "refinements": 2, "learning_rate": 0.005}


@pytest.fixture(scope="session")
def twin(tmp_path_factory):
    """A small oblique scan of a bent tube, with the paper's wave."""
    centerline = line((-10, 0, 45), (5, 0, 0), (-5, 15, -40))
    axes = Rotation.from_euler("xyz", (10, -15, 100), degrees=True).as_matrix()
    mask = tube_mask(grid_around(centerline, 34, (2.2, 2.5, 3.0), axes), centerline, 15)
    structures = organmotion.Structures.from_masks([("Stomach", mask.array)], mask.grid)
    out = tmp_path_factory.mktemp("twin") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("organmotion.report.twin.twin_report", lambda run: "")
        return organmotion.build_twin(textured(mask), structures, {"stomach": "stomach"}, out, preset="paper", phases=3)


@pytest.fixture(scope="session")
def trained(twin, tmp_path_factory):
    """Both networks, small and briefly trained by the command."""
    from organmotion.cli.main import main

    folder, settings = tmp_path_factory.mktemp("weights"), [f"--set={name}={value}" for name, value in SMALL.items()]
    for method, steps in (("voxelmorph", 150), ("prorseg", 80)):
        arguments = ["train", method, f"--twin={twin.folder}", f"--steps={steps}", f"--out={folder / method}"]
        assert main([*arguments, *settings]) == 0
    return {method: organmotion.load_run(folder / method) for method in ("voxelmorph", "prorseg")}


@pytest.fixture
def train(twin, monkeypatch):
    """A few steps, without the report."""
    monkeypatch.setattr("organmotion.report.training.weights_report", lambda weights: "")

    def run(out, method="voxelmorph", **options):
        return organmotion.train_network(method, out, **{"twins": [twin], "steps": 2, "settings": SMALL, **options})

    return run
