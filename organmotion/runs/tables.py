"""Tables as CSV that a spreadsheet opens safely."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from organmotion.core.errors import InputError
from organmotion.io.text import read_text
from organmotion.runs.record import TABLES, check_unchanged, is_run_folder, read_record

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_RISING = ("frame", "phase", "step", "time_s")
_FRACTION = re.compile(r"-?\d+([.,]\d+)?([eE][-+]\d+)|-?\d+[.,]\d+")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe, and NaN an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        cells = [_time_cell if name.endswith("_s") else _cell for name in columns]
        csv.writer(file).writerow(map(_cell, columns))
        csv.writer(file).writerows([cell(value) for cell, value in zip(cells, row, strict=True)] for row in rows)


def has_table(path: Path) -> bool:
    """Whether the job wrote it. The user may have deleted the CSV file since."""
    return path.is_file() or (is_run_folder(path.parent) and path.name in read_record(path.parent).files)


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows that `write_table` wrote. A finished run's come from its own copy, whatever became of the CSV file."""
    folder = path.parent
    record = read_record(folder) if is_run_folder(folder) else None
    if record is None or path.name not in record.files:
        return _rows(path.read_bytes().decode())
    if TABLES not in record.files:
        return _only_copy(path, record.files[path.name])
    check_unchanged(folder, record, TABLES)
    with zipfile.ZipFile(folder / TABLES) as archive:
        return _rows(archive.read(path.name).decode())


def _only_copy(path: Path, size: int) -> list[dict[str, str]]:
    """The rows of a table of version 0.1.0, checked by its size, with a spreadsheet's spelling and sorting undone."""
    text = read_text(path)
    try:
        if len(text.encode()) != size or "," not in text.partition("\n")[0]:
            text = _respelled(text)
        if len(text.encode()) != size:
            raise ValueError("it has another size")
        rows, first = _rows(text), text.partition(",")[0]
        return sorted(rows, key=lambda row: float(row[first])) if first in _RISING else rows
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path} is damaged, or was changed, and a run of OrganMotion 0.1.0 has no other copy of it. Restore it, "
            "or run the job again."
        ) from error


def _respelled(text: str) -> str:
    """The table with the separators, decimal points and line ends of `write_table`."""
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=text.partition("\n")[0].count))
    csv.writer(ours := io.StringIO()).writerows(
        [_cell(float(cell.replace(",", "."))) if _FRACTION.fullmatch(cell) else cell for cell in row] for row in rows
    )
    return ours.getvalue()


def _rows(text: str) -> list[dict[str, str]]:
    columns, *rows = csv.reader(io.StringIO(text, newline=""))
    return [{column: cell.removeprefix("'") for column, cell in zip(columns, row, strict=True)} for row in rows]


def _time_cell(value: Any) -> str:
    """Six digits would lose the milliseconds of a long recording, or of a clock that counts from midnight."""
    return str(round(float(value), 3)) if isinstance(value, float) and abs(value) >= 1000 else _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    if isinstance(value, Integral):
        return str(value)
    return "" if math.isnan(value) else f"{value:.6g}"
