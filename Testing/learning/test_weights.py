"""What holds without PyTorch."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import organmotion
from organmotion.cli.main import main
from organmotion.registration.methods import METHODS, Extra
from organmotion.runs.record import RunRecord, write_record


@pytest.fixture
def refusal(capsys, tmp_path):
    def run(*arguments):
        assert main([*map(str, arguments), "--out", str(tmp_path / "out.nrrd")]) == 2
        assert not list(tmp_path.iterdir())
        return capsys.readouterr().err

    return run


def test_without_weights_a_network_says_how_to_get_them(twin, refusal):
    scan = twin.folder / "reference.nrrd"
    assert "give the result as --weights" in refusal("register", scan, scan, "--method", "prorseg")
    assert "give the result as --weights" in refusal("twin", "evaluate", twin.folder, "--method", "voxelmorph")


def test_what_is_not_weights_is_refused(twin, refusal):
    evaluate = ("twin", "evaluate", twin.folder, "--weights")
    assert "holds a twin run" in refusal(*evaluate, f"prorseg={twin.folder}")
    assert "whole folder" in refusal(*evaluate, f"prorseg={twin.folder / 'run.json'}")
    assert "choose voxelmorph or prorseg" in refusal(*evaluate, f"demons={twin.folder}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--minutes", "nan"], "minutes must be"),
        (["--steps", "0"], "steps must be"),
        (["--set", "patch_voxels=20"], "multiple of 8"),
        (["--set", "true_field=yes"], "Unknown setting"),
        (["--pair", "a", "b", "c"], "A pair is"),
    ],
)
def test_bad_options_of_training_are_refused(twin, refusal, options, message):
    assert message in refusal("train", "voxelmorph", "--twin", twin.folder, *options)


def test_training_needs_something_to_learn_from(refusal):
    assert "nothing to train on" in refusal("train", "voxelmorph")
    assert "only from twins" in refusal("train", "voxelmorph", "--pair", "a", "b", "--true-fields")


@pytest.mark.parametrize("extra", [Extra("learning", "not-installed"), Extra("learning", "numpy", (99,))])
def test_training_without_the_extra_or_with_an_old_one_names_it(twin, refusal, monkeypatch, extra):
    monkeypatch.setitem(METHODS, "prorseg", replace(METHODS["prorseg"], extra=extra))
    assert "the extra 'learning'" in refusal("train", "prorseg", "--twin", twin.folder)


def test_pickled_code_in_weights_is_refused_and_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "network.npz", layer=np.array([Trap()]))
    write_record(tmp_path, RunRecord("weights", {}, {}, {}, [], {}))
    with pytest.raises(organmotion.OrganMotionError, match=r"is damaged.*allow_pickle"):
        _ = organmotion.load_run(tmp_path).network
    assert not (tmp_path / "ran").exists()


def test_describing_weights_and_registering_load_neither_pytorch_nor_numba():
    code = (
        "import sys, organmotion.learning.weights, organmotion.api.registration, organmotion.cli.train;"
        "sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
