"""One small simulated scan, with a cough, a breath-hold and a shift, serves every test here."""

import pytest

import organmotion
from organmotion.api.prediction.simulation import make_patient
from organmotion.cli.main import main
from organmotion.phantom.breathing import natural_breaths
from organmotion.phantom.settings import SimulationSettings

INHALE_S = max(range(134, 141), key=lambda time_s: natural_breaths([time_s])[0].descent_mm)
EVENTS = {"cough_s": 126, "hold_s": INHALE_S, "hold_for_s": 9, "shift_s": 157}
SCENARIO = SimulationSettings(duration_s=160, matrix=48, slices=32, coils=3, drift_mm=7, kz_share=0.875, **EVENTS)


def command(*words):
    assert main(["predict", *map(str, words)]) == 0
    return organmotion.load_run(words[-1])


@pytest.fixture(scope="session")
def scenario():
    return SCENARIO


@pytest.fixture(scope="session")
def patient():
    return make_patient(SCENARIO)[0]


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    settings = [f"--set={name}={value}" for name, value in vars(SCENARIO).items()]
    return command("simulate", *settings, "--out", tmp_path_factory.mktemp("predict") / "scan")


@pytest.fixture(scope="session")
def model(scan):
    roles = ("--liver", "Liver", "--target", "tumour", "--gi", "stomach", "--gi", "Large Bowel", "--until-s", 68)
    return command(
        "train", scan.raw, "--segmentation", scan.segmentation, *roles, "--out", scan.folder.parent / "model"
    )


@pytest.fixture(scope="session")
def run(scan, model):
    return command("run", model.folder, scan.raw, "--out", scan.folder.parent / "run")
