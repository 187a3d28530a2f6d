"""A damaged run folder is named as such, whatever kind of run it held."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.run_folders import new_run_folder

from organmotion.api.job import as_result
from organmotion.cli.main import main
from organmotion.core.errors import InputError, OutputError
from organmotion.runs.record import RunRecord, holds_only_a_run, read_record, write_record
from organmotion.runs.result import load_run
from organmotion.runs.tables import write_table
from organmotion.twin.result import MotionRow, Twin

ROWS = [MotionRow(0, 0, "colon", 1.5, 0, 0, 0, 0), MotionRow(1, 1, "colon", 2.5, 0, 0, 0, 0)]


@pytest.fixture
def folder(tmp_path):
    with new_run_folder(tmp_path / "run") as new:
        (new / "surfaces").mkdir()
        np.save(new / "surfaces/stomach_shells.npy", np.zeros((4, 2, 3)))
        write_table(new / "motion.csv", MotionRow._fields, ROWS)
        (new / "report.html").write_text("report")
        results = {"worst_phase": 1, "by_phase": {1: np.array([0.1, np.nan])}}
        write_record(new, RunRecord("twin", {"phases": 2, "name": "Côlon"}, {}, results, [], {}))
    return tmp_path / "run"


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record.pop("settings"),
        lambda record: record["settings"].pop("phases"),
        lambda record: record["settings"].update(phases="many"),
        lambda record: record.update(results=[]),
        lambda record: record.update(format_version="1"),
        lambda record: record.clear(),
    ],
)
def test_an_edited_record_gets_one_line(folder, edit, capsys):
    edit(record := json.loads((folder / "run.json").read_bytes()))
    (folder / "run.json").write_text(json.dumps(record))
    assert main(["export", str(folder), "--out", str(folder.with_name("states"))]) == 2
    assert re.fullmatch(r"organmotion: error: .*run\.json is damaged .* run the job again\.\n", capsys.readouterr().err)


def test_a_record_that_an_editor_only_laid_out_anew_still_opens(folder):
    text = json.dumps(json.loads((folder / "run.json").read_bytes()), indent=4)
    (folder / "run.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_run(folder).worst_phase == 1


def test_a_file_that_is_cut_short_or_missing_is_named(folder):
    path = folder / "surfaces/stomach_shells.npy"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"stomach_shells\.npy is damaged"):
        load_run(folder)
    path.unlink()
    with pytest.raises(InputError, match=r"stomach_shells\.npy is missing"):
        load_run(folder)


def flip_last_byte(path):
    """Its size and its date stay."""
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["surfaces/stomach_shells.npy", "tables.zip"])
def test_one_changed_bit_is_noticed_even_in_a_run_that_is_open(folder, name):
    run = load_run(folder)
    flip_last_byte(folder / name)
    for given in (folder, run):
        with pytest.raises(InputError, match=f"{Path(name).name} is damaged"):
            as_result(given, Twin, "a run")


def test_opening_a_run_again_reads_only_the_files_that_were_touched(folder, monkeypatch):
    monkeypatch.setattr("organmotion.runs.inventory._COARSEST_CLOCK_NS", -(10**9))
    load_run(folder)
    opened, really_open = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *how, **named: opened.append(path.name) or really_open(path, *how, **named)
    )
    os.utime(folder / "tables.zip", (1e9, 1e9))
    load_run(folder)
    assert set(opened) == {"run.json", "tables.zip"}


@pytest.mark.parametrize("saved", ["phase;mean_mm\n1;2,5\n0;1,5\n", "phase,mean_mm\n0,9.5\n1,2.5\n", None])
def test_what_becomes_of_a_table_or_the_report_changes_no_result(folder, saved):
    (folder / "report.html").unlink()
    (folder / "motion.csv").unlink()
    if saved:
        (folder / "motion.csv").write_text(saved, encoding="utf-8", newline="\r\n")
    assert load_run(folder).statistics == ROWS
    assert holds_only_a_run(folder)


def test_a_record_that_is_sound_but_lacks_a_setting_gets_one_line(folder, capsys):
    assert main(["export", str(folder), "--out", str(folder.with_name("states"))]) == 2
    assert "is damaged" in capsys.readouterr().err
    with pytest.raises(InputError, match="lacks 'organs'"):
        _ = load_run(folder).organs
    write_record(folder, replace(read_record(folder), kind="prediction-model", settings={"training": {}}))
    assert main(["predict", "run", str(folder), "scan.h5", "--out", str(folder.with_name("forecasts"))]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["surfaces/mine.stl", "mine.csv", "surfaces/stomach_shells.npy"])
def test_a_file_that_the_user_added_or_edited_keeps_the_run_from_being_replaced(folder, name):
    (folder / "surfaces/Thumbs.db").touch()
    assert holds_only_a_run(folder)
    (folder / name).write_bytes(mine := b"m" * (folder / "surfaces/stomach_shells.npy").stat().st_size)
    with pytest.raises(OutputError, match=name), new_run_folder(folder, overwrite=True):
        pass
    assert (folder / name).read_bytes() == mine


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "Desktop.ini", ".directory"])
def test_what_a_file_manager_leaves_keeps_no_folder_from_being_written(folder, name):
    (fresh := folder.with_name("fresh")).mkdir()
    for place, overwrite in ((folder, True), (fresh, False)):
        (place / name).write_text("icons")
        with new_run_folder(place, overwrite=overwrite) as new:
            write_record(new, RunRecord("second", {}, {}, {}, [], {}))
        assert read_record(place).kind == "second"
