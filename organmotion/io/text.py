"""Opening the small files that are read whole: tables, points, transforms and records."""

import math
import os
from pathlib import Path

from organmotion.core.errors import InputError

MAX_TEXT_BYTES = 100_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 10**6} MB. Is it the right file?")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name and its permissions.") from error


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, as editors and spreadsheets save it."""
    from charset_normalizer import from_bytes  # slow to import

    # A table has too few letters to judge an encoding by, so hardly any are sampled: the first that fits is taken.
    text = from_bytes(read_bytes(path), steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not plain text. Save it as text in UTF-8; from a spreadsheet, as CSV.")
    return str(text)


def split_choice(path: str | Path) -> tuple[Path, str | None]:
    """A file, and what follows a # after its name: a trace's column, or a dose's unit."""
    if "#" in Path(path).name and not Path(path).exists():
        file, _, choice = os.fspath(path).rpartition("#")
        return Path(file), choice
    return Path(path), None
