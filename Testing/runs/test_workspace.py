"""Jobs that are killed, or run side by side, lose nothing and leave nothing."""

import errno
import subprocess
import sys
import time
from pathlib import Path

import pytest

from organmotion.core.errors import OutputError
from organmotion.runs.staging import new_result_folder, staged_file
from organmotion.runs.workspace import workspace

# It replaces a result, and stops for good before its nth change to a folder.
JOB = """
import sys, time
from pathlib import Path
from organmotion.runs import workspace

def stop_at_step(event, _):
    global steps
    if event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir") and (steps := steps - 1) == 0:
        print("stopped", flush=True)
        time.sleep(600)

out, steps = Path(sys.argv[1]), int(sys.argv[2])
if "unwatched" in sys.argv:
    start = workspace._start_watcher
    workspace._start_watcher = lambda folder: start(folder.with_name("elsewhere"))
import filelock
sys.addaudithook(stop_at_step)
with workspace.workspace(out.parent) as new:
    for name in ("image", "record"):
        (new / name).write_text("new")
    workspace.replace_folder(new, out)
"""


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "résultat 1").mkdir()
    for name in ("image", "record"):
        (folder / name).write_text("earlier")
    return folder


def texts(folder):
    """All that is written in or below it, but for a result's list of its files."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".organmotion-files")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def whole(out, text):
    return {f"{out.name}/{name}": text for name in ("image", "record")}


def kill_at_each_step(out, *more):
    """Yield after each kill, until the job runs out of steps."""
    for step in range(1, 100):
        with subprocess.Popen([sys.executable, "-c", JOB, out, str(step), *more], stdout=subprocess.PIPE) as job:
            if not job.stdout.readline():
                assert job.wait() == 0
                return
            job.kill()
        yield


def test_a_job_killed_at_any_step_leaves_one_whole_result_and_nothing_else(out):
    seen = []
    for _ in kill_at_each_step(out):
        deadline = time.monotonic() + 120
        while list(out.parent.iterdir()) != [out] and time.monotonic() < deadline:
            time.sleep(0.01)
        assert list(out.parent.iterdir()) == [out]
        seen.append(texts(out.parent))
    assert seen[0] == whole(out, "earlier") and seen[-1] == whole(out, "new")
    assert all(state in (seen[0], seen[-1]) for state in seen)


def test_after_a_power_cut_the_next_job_restores_the_earlier_result_and_removes_the_rest(out):
    was_set_aside = False
    for _ in kill_at_each_step(out, "unwatched"):
        was_set_aside |= not out.exists()
        with workspace(out.parent):
            pass
        left = {name: text for name, text in texts(out.parent).items() if text}
        assert left in (whole(out, "earlier"), whole(out, "new"))
    assert was_set_aside


def test_a_living_jobs_folder_is_left_alone_by_this_process_and_by_another(out):
    with workspace(out.parent) as mine:
        (mine / "image").write_text("mine")
        with workspace(out.parent):
            pass
        subprocess.run([sys.executable, "-c", JOB, out, "0"], check=True)
        assert (mine / "image").read_text() == "mine"
    assert texts(out.parent) == whole(out, "new")


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.ENOLCK])
def test_on_a_drive_without_locks_jobs_run_and_leave_each_other_alone(tmp_path, monkeypatch, refusal):
    def refuse(*_):
        raise OSError(refusal, "No locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with workspace(tmp_path) as first, workspace(tmp_path) as second:
        assert first.is_dir() and second.is_dir()
    assert not any(tmp_path.iterdir())


def test_another_computers_folder_is_left_alone(tmp_path):
    (theirs := tmp_path / ".organmotion-partial-0123456789abcd" / "new").mkdir(parents=True)
    with workspace(tmp_path):
        pass
    assert theirs.exists()


def test_of_two_jobs_with_one_output_the_first_to_finish_keeps_it(tmp_path):
    def stage(name):
        path = tmp_path / name
        return staged_file(path, is_ours=Path.exists) if "." in name else new_result_folder(path, "test")

    for name, inside in (("run", "record"), ("field.nrrd", "")):
        with pytest.raises(OutputError, match="`overwrite=True`"), stage(name) as slow:
            (slow / inside).write_text("slow")
            with stage(name) as fast:
                (fast / inside).write_text("fast")
    assert texts(tmp_path) == {"run/record": "fast", "field.nrrd": "fast"}


def test_a_result_that_arrives_after_the_last_check_is_not_replaced(tmp_path, monkeypatch):
    rename = Path.rename

    def overtaken(source, target):
        (tmp_path / "run").mkdir(exist_ok=True)
        (tmp_path / "run" / "record").write_text("fast")
        return rename(source, target)

    with pytest.raises(OutputError), new_result_folder(tmp_path / "run", "test") as slow:
        (slow / "record").write_text("slow")
        monkeypatch.setattr(Path, "rename", overtaken)
    assert texts(tmp_path) == {"run/record": "fast"}
