"""The two halves of a step of Chambolle and Pock's (2011) primal-dual method, for the region with the cheapest border.

Arrays are flat, with `strides` along x, y and z. `scales` [axis, voxel] is 1 / the spacing, and 0 where a voxel has
no next one. Each kernel does the voxels from `start` to `stop`, in units of `unit`.
"""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
_CHUNK = 256


@inlined
def _clipped(value: np.float32, least: np.float32, most: np.float32) -> np.float32:
    value = value if value > least else least
    return value if value < most else most


@kernel
def push_border(
    start: int,
    stop: int,
    unit: int,
    strides: Array,
    scales: Array,
    step: float,
    ahead: Array,
    slips: Array,
    prices: Array,
    forces: Array,
    flows: Array,
) -> None:
    """Raise the `forces` [4, voxel] of the border's area and of its gap, and give their `flows` [axis, voxel].

    `slips` [axis, voxel] are unit vectors. `prices` [2, voxel] bound the two forces. `ahead` and `flows` have a margin
    of the last stride: the first after its end, the second before its start.
    """
    size, margin = np.float32(step), strides[2]
    work = np.empty(4 * _CHUNK, np.float32)
    for begin in range(start * unit, stop * unit, _CHUNK):
        count = min(_CHUNK, stop * unit - begin)
        here, gap = ahead[begin:], forces[3, begin:]
        for i in range(count):
            work[3 * _CHUNK + i] = gap[i]
        for axis in range(3):
            after, scale, force, slip = (
                ahead[begin + strides[axis] :],
                scales[axis, begin:],
                forces[axis, begin:],
                slips[axis, begin:],
            )
            own = work[axis * _CHUNK :]
            for i in range(count):
                own[i] = size * scale[i] * (after[i] - here[i])
            for i in range(count):
                work[3 * _CHUNK + i] += slip[i] * own[i]
            for i in range(count):
                own[i] += force[i]
        area_price, gap_price = prices[0, begin:], prices[1, begin:]
        for i in range(count):
            x, y, z = work[i], work[_CHUNK + i], work[2 * _CHUNK + i]
            length = np.sqrt(x * x + y * y + z * z)
            shrink = area_price[i] / (length if length > area_price[i] else area_price[i])
            work[i], work[_CHUNK + i], work[2 * _CHUNK + i] = shrink * x, shrink * y, shrink * z
        for i in range(count):
            gap[i] = _clipped(work[3 * _CHUNK + i], -gap_price[i], gap_price[i])
        for axis in range(3):
            scale, force, slip = scales[axis, begin:], forces[axis, begin:], slips[axis, begin:]
            own, flow = work[axis * _CHUNK :], flows[axis, margin + begin :]
            for i in range(count):
                force[i] = own[i]
            for i in range(count):
                flow[i] = (own[i] + gap[i] * slip[i]) * scale[i]


@kernel
def move_border(
    start: int,
    stop: int,
    unit: int,
    strides: Array,
    step: float,
    gains: Array,
    flows: Array,
    share: Array,
    ahead: Array,
) -> None:
    """Change each voxel's `share` of the region by its gain and its net inflow, and look one such change `ahead`."""
    size, margin = np.float32(step), strides[2]
    work = np.empty(_CHUNK, np.float32)
    for begin in range(start * unit, stop * unit, _CHUNK):
        count = min(_CHUNK, stop * unit - begin)
        gain, own, out = gains[begin:], share[begin:], ahead[begin:]
        for i in range(count):
            work[i] = gain[i]
        for axis in range(3):
            here, before = flows[axis, margin + begin :], flows[axis, margin + begin - strides[axis] :]
            for i in range(count):
                work[i] += here[i] - before[i]
        for i in range(count):
            work[i] = _clipped(own[i] + size * work[i], _ZERO, _ONE)
        for i in range(count):
            out[i] = work[i] + work[i] - own[i]
        for i in range(count):
            own[i] = work[i]
