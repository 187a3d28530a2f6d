"""The order and the times of a DICOM cine's frames. Each frame's value is its true number."""

import shutil

import numpy as np
import pytest
from pydicom import uid
from support.dicom_files import pixels, plane, save

from organmotion import Grid, read_cine
from organmotion.core.errors import InputError, NoTimingError

SLICE = Grid((6, 5, 1), (2, 2, 5), direction=[[0, 0, -1], [1, 0, 0], [0, -1, 0]])
N = 16


def clock(seconds):
    minutes, seconds = divmod(round(seconds, 6) % 86400, 60)
    return f"{int(minutes // 60):02}{int(minutes % 60):02}{seconds:09.6f}"


def save_cine(folder, tags, rng=None):
    """In files whose names do not give the order."""
    names, series = (rng or np.random.default_rng(0)).integers(10**8, 10**9, N), uid.generate_uid()
    return [
        save(
            folder / f"MR.1.2.{name}",
            uid.MRImageStorage,
            "MR",
            **(plane(SLICE) | pixels(np.full(SLICE.shape, n), SLICE) | {"SeriesInstanceUID": series} | tags(n)),
        )
        for n, name in enumerate(names)
    ]


def order(cine):
    return cine.frames[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_random_times_come_back_from_any_tag_and_across_midnight(tmp_path, seed):
    rng = np.random.default_rng(seed)
    times_s, start_s = np.append(0, rng.uniform(0.1, 0.6, N - 1).cumsum()).round(4), rng.choice([86398, 4000.5])
    tag, value = [
        ("AcquisitionTime", lambda n: clock(start_s + times_s[n])),
        ("AcquisitionDateTime", lambda n: f"20240229{clock(start_s + times_s[n])}+0100"),
        ("TriggerTime", lambda n: f"{1000 * times_s[n] + 40:.1f}"),
        ("ContentTime", lambda n: clock(start_s + times_s[n])),
    ][seed % 4]
    save_cine(tmp_path, lambda n: {tag: value(n), "StudyTime": "080000"}, rng)
    cine = read_cine(tmp_path)
    assert order(cine) == list(range(N)) and cine.time_source == tag and np.allclose(cine.times_s, times_s, atol=1e-5)


@pytest.mark.parametrize(
    "tags",
    [
        lambda n: {"InstanceNumber": n + 1},
        lambda n: {"TemporalPositionIdentifier": n + 1, "InstanceNumber": 5 * n % N},
        lambda n: {"SeriesNumber": n, "SeriesInstanceUID": f"1.2.{n}", "InstanceNumber": 1},
        lambda n: {"AcquisitionTime": clock(86398 + n // 4), "InstanceNumber": n % 4},
        lambda n: {"StudyTime": clock(0.3 * (5 * n % N)), "InstanceNumber": n},
        lambda n: {"ContentTime": clock(0.3 * (5 * n % N)), "InstanceNumber": n},
        lambda n: {"ContentTime": clock(0.02 * n), "InstanceNumber": n},
        lambda n: dict.fromkeys(("ContentTime", "InstanceCreationTime"), clock(0.3 * n)) | {"InstanceNumber": n},
        lambda n: dict.fromkeys(("AcquisitionTime", "SeriesTime", "StudyTime"), clock(0.3 * n)),
    ],
)
def test_counters_order_the_frames_where_a_clock_is_coarse_or_a_converters(tmp_path, tags):
    save_cine(tmp_path, tags)
    with pytest.raises(NoTimingError):
        read_cine(tmp_path)
    assert order(read_cine(tmp_path, 0.25, warn=pytest.fail)) == list(range(N))


def test_a_cine_is_whole_over_subfolders_and_in_an_archive(tmp_path):
    files = save_cine(tmp_path / "cine/0", lambda n: {"InstanceNumber": n})
    (tmp_path / "cine/1").mkdir()
    for file in files[9:]:
        file.rename(tmp_path / "cine/1" / file.name)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "cine")
    for path in (files[0], archive, f"{archive}/0/{files[0].name}"):
        assert order(read_cine(path, 0.25)) == list(range(N))


@pytest.mark.parametrize(
    ("odd", "note"),
    [
        ({"ImagePositionPatient": [4, 0, 0]}, "3 of the 16 images are left out: they lie in 1 other slice"),
        ({"ImagePositionPatient": None}, "3 of the 16 images are left out: they have no position"),
        ({"InstanceNumber": 12}, "the order of their files' names"),
    ],
)
def test_frames_that_are_left_out_or_have_no_order_are_noted(tmp_path, odd, note):
    save_cine(tmp_path, lambda n: {"InstanceNumber": n} | (odd if n > 12 else {}))
    read_cine(tmp_path, 0.25, warn=(notes := []).append)
    assert len(notes) == 1 and note in notes[0]


def test_a_missing_frame_is_refused_at_an_even_interval_and_not_with_its_times(tmp_path):
    save_cine(tmp_path, lambda n: {"InstanceNumber": n + 1})[6].unlink()
    with pytest.raises(InputError, match="between the numbers 6 and 8"):
        read_cine(tmp_path, 0.25)
    assert read_cine(tmp_path, times=np.delete(0.25 * np.arange(N), 6)).times_s[6] == 1.75
