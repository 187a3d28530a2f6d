"""What a plan still needs before it is fitted: smaller volumes, and the sliding region, which takes numba."""

from dataclasses import replace

import numpy as np

from organmotion.fields.shrink import shrink
from organmotion.registration.sliding_region import find_sliding_region
from organmotion.surrogate.plan import Plan
from organmotion.surrogate.settings import SurrogateSettings

_FRAME_RANKS, _VOLUME_RANKS = (0.6, 0.72, 0.84, 0.95), (1.0,)
"""The building frames to seek sliding in: 0 is the nearest to the reference's depth, and 1 the farthest."""


def prepared(plan: Plan, settings: SurrogateSettings) -> Plan:
    """With any volumes shrunk to the masks' grid, and the sliding region found if one is wanted and none was drawn."""
    if plan.is_3d:
        volumes, grid = plan.motion, plan.evaluation_mask.grid
        frames = np.empty((len(volumes), *grid.shape), np.float32)
        for number, frame in enumerate(frames):
            frame[...] = shrink(volumes.frame(number), settings.volume_voxel_mm).array
        plan = replace(plan, motion=replace(volumes, frames=frames, grid=grid))
    if not settings.sliding or plan.sliding_region:
        return plan
    # By the depth of the breath, since a ruined frame would look the most different of all.
    offsets_mm = abs((depths_mm := plan.depths_mm())[plan.building] - depths_mm[plan.reference_frame])
    by_depth = [number for number in plan.building[offsets_mm.argsort()] if np.ptp(plan.motion.frames[number])]
    ranks = _VOLUME_RANKS if plan.is_3d else _FRAME_RANKS
    states = [plan.motion.frame(by_depth[round(rank * (len(by_depth) - 1))]) for rank in ranks]
    spacing_mm = settings.motion_registration(plan.is_3d).spacing_by_axis_mm[0]
    region = find_sliding_region(plan.motion.frame(plan.reference_frame), states, spacing_mm)
    return replace(plan, sliding_region=region)
