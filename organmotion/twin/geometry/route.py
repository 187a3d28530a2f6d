"""The route from an organ's oral end to its anal end, as one path of nodes for each piece: the paper's step (c)."""

import itertools

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.twin.geometry.centerline import arc_mm
from organmotion.twin.geometry.lumen import Lumen
from organmotion.twin.settings import Organ

# From the oral end to the anal end, in LPS: fundus to pylorus, bulb to duodenojejunal flexure, and toward the rectum.
_DOWNSTREAM = {"stomach": (-1.0, -0.4, -0.7), "duodenum": (1.0, 0.4, -0.7), "colon": (1.0, 0.3, -1.2)}
_RIGHT_FLANK_MM = 35
_LEAST_ROUTE_MM = 10
_FRAGMENT_SHARE = 0.015
_U_TURN_RADII = 3  # a path that is back where it was after this many radii has turned round, not bent


def propose_endpoints(lumen: Lumen, kind: str) -> Array:
    """The oral and the anal end, as [2, 3] in LPS mm."""
    chain = _chain(lumen, kind)
    # A tiny fragment of the mask is not taken as an end.
    share = np.cumsum([len(lumen.pieces[piece]) for piece, _, _ in chain]) / sum(map(len, lumen.pieces))
    first, last = np.searchsorted(share, (_FRAGMENT_SHARE, 1 - _FRAGMENT_SHARE))
    return lumen.points_mm[[chain[first][1], chain[last][2]]]


def trace_route(lumen: Lumen, organ: Organ, points_mm: Array) -> list[Array]:
    """The paths from the first point, through the via-points and the pieces between, to the last point."""
    names = ["first point", *(f"via-point {i}" for i in range(1, len(points_mm) - 1)), "last point"]
    stops = [lumen.snap(point, f"{organ.kind}'s {name}") for point, name in zip(points_mm, names, strict=True)]
    stops[1:-1] = map(lumen.middle_near, stops[1:-1])

    chain = _chain(lumen, organ.kind) if len(lumen.pieces) > 1 else [(0, stops[0], stops[-1])]
    places = [next(i for i, (piece, _, _) in enumerate(chain) if stop in lumen.pieces[piece]) for stop in stops]
    visits = [places[0]]
    for place in places[1:]:
        between = range(visits[-1], place, 1 if place > visits[-1] else -1)[1:]
        visits += [i for i in between if i not in places and i not in visits] + [place] * (place not in visits)

    cost = lumen.skeleton_cost if organ.centerline == "skeleton" else lumen.ridge_cost
    paths = []
    for visit in visits:
        entrance, exit_ = chain[visit][1:] if places[-1] >= places[0] else chain[visit][:0:-1]
        own = [stop for stop, place in zip(stops, places, strict=True) if place == visit]
        # A lone endpoint leads to the far tip of its piece, whichever way the anatomy suggests.
        if len(own) == 1 and visit in (places[0], places[-1]):
            tips_mm = lumen.points_mm[[entrance, exit_]]
            entrance = exit_ = (entrance, exit_)[np.linalg.norm(tips_mm - lumen.points_mm[own[0]], axis=1).argmax()]
        paths.append(_through(lumen, [entrance] * (visit != places[0]) + own + [exit_] * (visit != places[-1]), cost))
    paths = [path for path in paths if len(path) > 3]
    if sum(arc_mm(lumen.points_mm[path])[-1] for path in paths) < _LEAST_ROUTE_MM:
        raise InputError(f"The {organ.kind}'s first and last points are too close. Place one at each end of it.")
    return paths


def retraced_mm(lumen: Lumen, path: Array) -> float:
    """How much of the organ the path runs through twice, as it does when via-points are out of order."""
    points_mm, radii_mm = lumen.points_mm[path], lumen.depth_mm[path] + lumen.spacing_mm
    along_mm = arc_mm(points_mm)
    radii_mm = np.maximum.outer(radii_mm, radii_mm)
    again = (cdist(points_mm, points_mm) <= radii_mm) & (along_mm[:, None] - along_mm > _U_TURN_RADII * radii_mm)
    return float(np.diff(along_mm)[again.any(axis=1)[1:]].sum())


def _through(lumen: Lumen, stops: list[int], cost: Array) -> Array:
    path = np.array(stops[:1])
    for start, end in itertools.pairwise(stops):
        if len(path) > 1:  # after a via-point, going back the way it came costs as much as touching the wall
            distance_mm, nearest = KDTree(lumen.points_mm[path]).query(lumen.points_mm, distance_upper_bound=80)
            nearest = path[np.minimum(nearest, len(path) - 1)]
            behind = np.linalg.norm(lumen.points_mm[nearest] - lumen.points_mm[start], axis=1) > lumen.depth_mm[start]
            cost = np.where(behind & (distance_mm <= lumen.depth_mm[nearest]), 1, cost)
        path = np.concatenate([path, lumen.path(start, end, cost)[1:]])
    return path


def _chain(lumen: Lumen, kind: str) -> list[tuple[int, int, int]]:
    """(piece, oral tip, anal tip) for each piece, in the order that leaves the shortest gaps between them."""
    links = []
    for piece, nodes in enumerate(lumen.pieces):
        first, last = lumen.tips(nodes, lift=0.7 if kind == "stomach" else 0)  # a fundus ends at its dome
        downstream = _runs_downstream(lumen.points_mm[first], lumen.points_mm[last], kind, lumen.midline_mm)
        links.append((piece, first, last) if downstream else (piece, last, first))
    entrances, exits = (lumen.points_mm[[link[side] for link in links]] for side in (1, 2))
    gaps_mm = np.linalg.norm(exits[:, None] - entrances[None], axis=-1)

    def nearest_first(start: int) -> list[int]:
        order = [start]
        while len(order) < len(links):
            order.append(next(int(i) for i in gaps_mm[order[-1]].argsort() if i not in order))
        return order

    orders = (nearest_first(start) for start in range(len(links)))
    return [links[i] for i in min(orders, key=lambda order: gaps_mm[order[:-1], order[1:]].sum())]


def _runs_downstream(start_mm: Array, end_mm: Array, kind: str, midline_mm: float) -> bool:
    downstream = np.array(_DOWNSTREAM[kind])
    lower_end_mm = min(start_mm, end_mm, key=lambda point: point[2])
    if kind == "colon" and lower_end_mm[0] < midline_mm - _RIGHT_FLANK_MM:  # from the caecum, it ascends
        downstream[2] *= -1
    return bool((end_mm - start_mm) @ downstream > 0)
