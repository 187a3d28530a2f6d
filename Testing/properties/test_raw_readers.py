"""However a file counts and stamps its spokes, each comes back with its own samples, angle and time."""

import numpy as np
import pytest
from support.radial_files import GOLDEN, SLICES, spoke_lines, write_ismrmrd
from support.storage import pick

import organmotion as om

N_SPOKES = 12
COUNTINGS = {
    "plain": lambda spoke: {},
    "from 1": lambda spoke: {"kspace_encode_step_1": spoke + 1},
    "in repetitions": lambda spoke: {"kspace_encode_step_1": spoke % 4, "repetition": spoke // 4},
    "in phases": lambda spoke: {"kspace_encode_step_1": spoke % 4, "phase": spoke // 4},
    "on through repetitions": lambda spoke: {"repetition": spoke // 4},
    "as repetitions": lambda spoke: {"kspace_encode_step_1": 0, "repetition": spoke},
    "as segments": lambda spoke: {"kspace_encode_step_1": 0, "segment": spoke},
    "not at all": lambda spoke: {"kspace_encode_step_1": 0},
}


def assert_spokes(scan, angles_rad, interval_s):
    spokes = list(scan.spokes())
    np.testing.assert_allclose([np.exp(1j * spoke.angle_rad) for spoke in spokes], np.exp(1j * angles_rad), atol=1e-5)
    np.testing.assert_allclose([spoke.lines for spoke in spokes], list(map(spoke_lines, angles_rad)), atol=1e-5)
    np.testing.assert_allclose(scan.times_s, interval_s * np.arange(N_SPOKES), atol=0.003)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counting", COUNTINGS)
def test_ismrmrd_with_any_counters_and_unit_of_time(tmp_path, counting, seed):
    rng = np.random.default_rng([seed, len(counting)])
    tick_ms, tr_ms, pause_ms = pick(rng, [2.5, 1, 0.1, 0.001]), rng.uniform(3.5, 20), pick(rng, [0, 60])
    first_tick, spoke_ms = pick(rng, [0, 10**7, 2**32 - 50]), SLICES * tr_ms + pause_ms
    starts_again = counting.startswith("in ") and seed == 1
    angles_rad = GOLDEN * (np.arange(N_SPOKES) % (4 if starts_again else N_SPOKES))
    order = rng.permutation(SLICES)

    def edit(line, spoke, place):
        line.idx.kspace_encode_step_2, line.data[:] = order[place], spoke_lines(angles_rad[spoke])[order[place]]
        line.acquisition_time_stamp = (first_tick + round((spoke * spoke_ms + place * tr_ms) / tick_ms)) % 2**32
        for counter, count in COUNTINGS[counting](spoke).items():
            setattr(line.idx, counter, count)

    stated = {"tr_ms": tr_ms, "vendor": pick(rng, ["", "GE"]), "first_view": int(counting == "from 1")}
    with om.open_raw(write_ismrmrd(tmp_path / "a.h5", spokes=range(N_SPOKES), reach=None, edit=edit, **stated)) as scan:
        assert_spokes(scan, angles_rad, spoke_ms / 1000)
        assert not scan.notes


@pytest.mark.parametrize("seed", range(12))
def test_a_bart_array_in_any_layout_and_number_of_frames(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n_frames, axes = pick(rng, [1, 2, 3]), pick(rng, [(0, 1, 2, 3, 10), (0, 1, 13, 3, 10), (1, 2, 13, 3, 10)])
    angles_rad = GOLDEN * (np.arange(N_SPOKES) % pick(rng, [N_SPOKES, N_SPOKES // n_frames]))
    lines = np.array(list(map(spoke_lines, angles_rad)))
    stored = np.moveaxis(lines.reshape(n_frames, -1, *lines.shape[1:], *[1] * 11), (4, 1, 2, 3, 0), axes)
    sizes = stored.shape[: pick(rng, [14, 16])]
    text = f"# Dimensions\n{' '.join(map(str, sizes))} \n# Command\nphantom -k 3\n# Creator\nBART v0.9.00\n"
    (tmp_path / "k.hdr").write_text(text, newline=pick(rng, ["\n", "\r\n"]))
    (tmp_path / "k.cfl").write_bytes(stored.tobytes(order="F"))
    with om.open_raw(tmp_path / pick(rng, ["k.hdr", "k.cfl"]), om.RawOptions("golden", spoke_interval_s=0.2)) as scan:
        assert_spokes(scan, angles_rad, 0.2)
