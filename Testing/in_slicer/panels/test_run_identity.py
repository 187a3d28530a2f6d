from pathlib import Path

from organmotion.panels.logic import _identity
from organmotion.runs.record import RunRecord, write_record


def test_a_run_that_could_not_be_read_for_a_moment_is_known_again(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    write_record(tmp_path, RunRecord("twin", {}, {}, {}, [], {}))
    with monkeypatch.context() as outage:
        outage.setattr(Path, "read_bytes", refuse)
        assert _identity(tmp_path) is None
    assert _identity(tmp_path)[0] == "twin"
