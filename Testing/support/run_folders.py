"""Run folders that no job made."""

from contextlib import contextmanager

from organmotion.runs.record import list_files, read_record, staged_run, write_record


@contextmanager
def new_run_folder(path, *, overwrite=False):
    """Yield an empty folder, in which the block must write the record."""
    with staged_run(path, overwrite=overwrite) as folder:
        yield folder
        write_record(folder, list_files(folder, read_record(folder)))
