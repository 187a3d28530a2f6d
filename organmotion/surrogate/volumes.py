"""What volumes need before they are fitted as a cine is."""

from dataclasses import replace

import numpy as np

from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.shrink import shrink
from organmotion.registration.bspline.engine import register_bspline
from organmotion.surrogate.masks import NO_REGION
from organmotion.surrogate.plan import Plan
from organmotion.surrogate.regions import propose_volume_region
from organmotion.surrogate.settings import SurrogateSettings

_COLD_ITERATIONS = 40


def prepared(plan: Plan, settings: SurrogateSettings, progress: Progress) -> Plan:
    """With the volumes shrunk to the masks' grid, and a sliding region proposed if one is wanted and none was drawn."""
    volumes, grid = plan.motion, plan.evaluation_mask.grid
    frames = np.empty((len(volumes), *grid.shape), np.float32)
    for number, frame in enumerate(frames):
        frame[...] = shrink(volumes.frame(number), settings.volume_voxel_mm).array
    plan = replace(plan, motion=replace(volumes, frames=frames, grid=grid))
    if not settings.sliding or plan.sliding_region:
        return plan
    # By the cine's depths, since a ruined volume would look the most different of all.
    offsets_mm = abs((depths_mm := plan.depths_mm())[plan.building] - depths_mm[plan.reference_frame])
    reference, deep = map(plan.motion.frame, (plan.reference_frame, plan.building[offsets_mm.argmax()]))
    plain = replace(settings.motion_registration(of_volumes=True), iterations=_COLD_ITERATIONS, sliding="none")
    region = propose_volume_region(reference, deep, register_bspline(reference, deep, plain).field())
    if region.all() or not region.any():
        progress.warn(NO_REGION)
        return plan
    return replace(plan, sliding_region=Image(region, grid))
