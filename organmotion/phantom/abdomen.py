"""The GI organs, which are drawn first, and the solid organs, which are shaped to fit around them."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.phantom import tissues
from organmotion.phantom.canvas import Canvas
from organmotion.phantom.chest import below_diaphragm, points_inside
from organmotion.phantom.shapes import Points, Tubes, ellipsoid, intersection, union
from organmotion.phantom.trunk import cavity

TUMOUR_CENTRE_MM = (-22, -44, -14)
TUMOUR_RADIUS_MM = 15

# Knots of (x, y, z, radius), from the oral end to the anal.
STOMACH = (
    (60, 12, 22, 26), (68, -6, -6, 29), (64, -30, -42, 27), (46, -48, -72, 24), (14, -56, -79, 19),
    (-11, -49, -65, 14), (-23, -39, -55, 9),
)  # fmt: skip
DUODENUM = (
    (-26, -36, -53, 8), (-35, -27, -48, 12), (-48, -10, -55, 11), (-51, -3, -82, 11), (-45, -10, -109, 11),
    (-18, -23, -121, 10.5), (12, -25, -116, 10), (31, -16, -94, 10),
)  # fmt: skip
COLON = (
    (-88, -12, -184, 21), (-99, 4, -146, 20), (-100, -4, -112, 19), (-84, -34, -98, 18), (-54, -60, -112, 17),
    (-10, -67, -130, 17), (40, -62, -124, 16), (84, -44, -100, 16), (108, -16, -66, 15), (112, 12, -54, 14),
    (110, 26, -84, 13), (104, 20, -132, 13), (88, 0, -186, 12),
)  # fmt: skip
_PANCREAS = ((-25, -14, -88, 13), (-10, -22, -62, 11), (20, -14, -50, 11), (46, 10, -42, 10), (80, 30, -30, 8))


def paint_abdomen(canvas: Canvas) -> None:
    _paint_stomach_and_duodenum(canvas)
    _paint_colon(canvas)
    _paint_kidney(canvas.between((-110, -25), (0, 85), (-145, -15)), (-70, 38, -80), "right kidney")
    _paint_kidney(canvas.between((25, 110), (0, 85), (-135, -5)), (68, 42, -70), "left kidney")
    part, pancreas = canvas.around(Tubes.through(*_PANCREAS))
    part.settle(pancreas + 0.8 * part.grain, tissues.PANCREAS, "pancreas")
    part, gallbladder = canvas.around(Tubes.through((-52, -28, -32, 5), (-62, -44, -46, 13), (-68, -56, -58, 13)))
    part.settle(gallbladder, tissues.FLUID, "gallbladder")
    part = canvas.between((50, 145), (-15, 100), (-65, 65))
    part.settle(ellipsoid(part.at, (100, 44, -2), (36, 44, 52)), tissues.SPLEEN, "spleen")
    _paint_liver(canvas.between((-145, 85), (-100, 100), (-110, 85)))
    _paint_small_bowel(canvas)


def _paint_stomach_and_duodenum(canvas: Canvas) -> None:
    part = canvas.between((-75, 110), (-90, 55), (-145, 60))
    stomach, duodenum = (Tubes.through(*knots, step_mm=4).distance_on(part.grid) for knots in (STOMACH, DUODENUM))
    part.paint(duodenum, tissues.GUT_WALL, "duodenum")
    part.paint(stomach, tissues.GUT_WALL, "stomach")
    lumen = np.minimum(stomach + 5, duodenum + 3.5) + 0.9 * part.grain
    part.paint(lumen, tissues.CHYME)
    part.paint(
        np.maximum(lumen, part.at.y + 52 - 0.12 * (part.at.z + 60)), tissues.AIR
    )  # the patient lies supine, so gas rises to the front
    part.claim(np.minimum(stomach, duodenum))


def _paint_colon(canvas: Canvas) -> None:
    smooth = Tubes.through(*COLON, step_mm=3)
    knots = np.vstack([smooth.starts, smooth.ends[-1:]])
    knots[:, 3] *= 0.84 + 0.2 * abs(np.sin(np.arange(len(knots)) * np.pi / 9))  # haustra
    part, colon = canvas.around(Tubes(knots[:-1], knots[1:]))
    colon = part.settle(colon, tissues.GUT_WALL, "colon")
    part.paint(colon + 2.5, tissues.STOOL)
    part.paint(np.maximum(colon + 2.5, 4 * (0.9 - part.lumps) + part.at.y / 18), tissues.AIR)


def _paint_kidney(canvas: Canvas, centre_mm: tuple[int, int, int], segment: str) -> None:
    x, y, z = canvas.at.minus(centre_mm)
    outward = x if centre_mm[0] > 0 else -x
    at = Points(outward + 0.18 * z, y - 0.18 * z, z)  # the upper pole leans in and back
    sinus = ellipsoid(at, (-17, -11, 0), (19, 13, 18))
    bean = intersection(ellipsoid(at, (0, 0, 0), (27, 24, 52)), -sinus, blend_mm=5)
    kidney = canvas.settle(bean, tissues.KIDNEY_CORTEX, segment)
    canvas.paint(np.maximum(kidney + 6, sinus - 12 + 3 * canvas.grain), tissues.KIDNEY_MEDULLA)


def _liver(at: Points) -> Array:
    lobes = union(ellipsoid(at, (-84, 0, 8), (68, 92, 104)), ellipsoid(at, (-10, -48, 22), (82, 46, 62)), blend_mm=20)
    underside = (0.5 * (at.x + 60) + 0.22 * at.y - at.z - 52) / 1.14
    hilum = ellipsoid(at, (-44, -26, -46), (18, 20, 20))
    return intersection(lobes, underside, -hilum, blend_mm=12)


def _paint_liver(canvas: Canvas) -> None:
    liver = canvas.settle(_liver(canvas.at) + 0.5 * canvas.lumps, tissues.LIVER, "liver")
    tips = points_inside(lambda at: np.maximum.reduce([_liver(at), cavity(at), below_diaphragm(at)]) + 6, 160)
    portal, hepatic = Tubes.tree((-36, -10, -26), tips[::2], 1.5), Tubes.tree((-26, 6, 52), tips[1::2], 1.4)
    vessels = Tubes.joined([portal, hepatic]).distance_on(canvas.grid, reach_mm=2)
    canvas.paint(np.maximum(vessels, liver), tissues.BLOOD)
    tumour = ellipsoid(canvas.at, TUMOUR_CENTRE_MM, (TUMOUR_RADIUS_MM,) * 3) + 0.8 * canvas.lumps
    canvas.paint(np.maximum(tumour, liver), tissues.TUMOUR, "tumour")


def _paint_small_bowel(canvas: Canvas) -> None:
    path = _wander_from(DUODENUM[-1][:3])
    part, bowel = canvas.around(Tubes.through(*np.column_stack([path, np.full(len(path), 9.5)])))
    bowel = part.settle(bowel, tissues.GUT_WALL, "small bowel")
    part.paint(bowel + 3.2 + 0.9 * part.grain, tissues.CHYME)
    part.paint(np.maximum(bowel + 3, 4 * (1.7 - part.lumps)), tissues.AIR)
    mesentery = Tubes.tree((2, -34, -96), path[::4], 1.0)
    part, vessels = canvas.around(mesentery)
    part.paint(np.maximum(vessels, part.room - 2), tissues.BLOOD)


def _wander_from(start_mm: tuple[float, ...]) -> Array:
    """Loops that fill the lower belly: each step bends a little, towards the most room."""
    rng = np.random.default_rng(3)
    others = Tubes.joined([Tubes.through(*knots, step_mm=12) for knots in (STOMACH, DUODENUM, COLON)]).starts
    path, heading = [np.array(start_mm, float)], np.array([1.0, 0, -0.5])
    for _ in range(150):
        headings = heading + 0.55 * rng.standard_normal((24, 3))
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        ahead = path[-1] + 20 * headings
        obstacles = np.vstack([others, *([*point, 9.5] for point in path[:-2])])
        room = (np.linalg.norm(ahead[:, None] - obstacles[:, :3], axis=2) - obstacles[:, 3]).min(axis=1)
        outside = ellipsoid(Points(*ahead.T), (8, -40, -168), (92, 36, 62))
        heading = headings[(np.minimum(room, 13) - np.maximum(outside, 0)).argmax()]
        path.append(path[-1] + 11 * heading)
    return np.array(path)
