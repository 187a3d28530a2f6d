import numpy as np
import pytest
from support import clinic_scans as patient

import organmotion as om
from organmotion.registration.cycle import register_cycle


def test_the_organs_follow_the_breath_and_slide_along_a_wall_at_rest():
    cycle = register_cycle(patient.phases(), patient.REFERENCE_PHASE)
    inside_mm, wall_mm = patient.filling_mm("tumour"), [(68, 0, 0), (0, -58, 10), (-48, 42, -10)]
    assert not cycle.forwards[patient.REFERENCE_PHASE].vectors_mm.any()
    for number, field in enumerate(cycle.forwards):
        depth_mm = patient.phase_depth_mm(number) - patient.phase_depth_mm(patient.REFERENCE_PHASE)
        assert np.linalg.norm(field.at(inside_mm) - depth_mm * patient.INHALE, axis=1).mean() < 0.4
        assert np.linalg.norm(field.at(wall_mm), axis=1).max() < 0.5


def test_a_sliding_region_that_fills_the_scan_is_refused():
    everything = om.Image(np.ones(patient.GRID.shape, bool), patient.GRID)
    with pytest.raises(om.InputError, match="sliding region"):
        register_cycle(patient.phases(), 0, everything)
