import numpy as np
import pytest

from organmotion.core.errors import InputError
from organmotion.io.text import read_text

HEADINGS = (
    "time;Höhe",
    "Time (µs);belt",
    "Durée;déplacement à",
    "t;Año ±",
    "Größe €",
    "t;z",
    "",
    "t;Δz −",
    "时间;幅度",
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_as_it_was_written(tmp_path, encoding):
    rng = np.random.default_rng(0)
    for heading in HEADINGS[: -2 if encoding == "cp1252" else None]:
        for n_rows in (0, 1, 2, 7, 30, 31, 300, 301):
            text = heading + "".join(f"\r\n{row / 5:.1f};{rng.normal():.3f}" for row in range(n_rows))
            (tmp_path / "a.txt").write_bytes(text.encode(encoding))
            assert read_text(tmp_path / "a.txt") == text


def test_a_workbook_is_not_taken_for_text(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04\x14\x00\x06\x00")
    with pytest.raises(InputError, match=r"a\.xlsx is not plain text.*as CSV"):
        read_text(tmp_path / "a.xlsx")
