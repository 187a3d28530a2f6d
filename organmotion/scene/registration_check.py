"""See whether a registration can be trusted: a colour overlay of the two images, and the Jacobian."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.scene.colours import DIVERGING
from organmotion.scene.group import Group
from organmotion.scene.heatmaps import Heatmaps, Scale
from organmotion.scene.space import Node
from organmotion.scene.volumes import display_window, set_voxels, set_window
from organmotion.scene.waiting import in_background

_JACOBIAN_SCALE = Scale(0, 2, DIVERGING, clear_middle=0.1)


def add_overlay(
    group: Group, name: str, fixed: Image, registered: Image, like: Node = None, role: str = "overlay"
) -> Node:
    """Add an overlay: grey where they agree, magenta where `fixed` is brighter and green where `registered` is.

    It lies on the registered image's grid, and takes its grey window from the volume `like`.
    """
    low, high = display_window(fixed, like)

    def brightness(image: Image) -> Array:
        return np.interp(image.array, (low, high), (0, 255)).astype(np.uint8)

    def colours() -> Array:
        magenta, green = brightness(fixed.on(registered.grid, outside=low)), brightness(registered)
        return np.stack([magenta, green, magenta], axis=-1)

    overlay = in_background(colours)
    volume = group.add(role, "vtkMRMLVectorVolumeNode", f"Overlay, {name}")
    set_voxels(volume, overlay, registered.grid)
    volume.SetVoxelVectorType(volume.VoxelVectorTypeColorRGB)
    volume.CreateDefaultDisplayNodes()
    set_window(volume, 0, 255)
    return volume


def add_jacobian(group: Group, name: str, jacobian: Image) -> Node:
    """Add the map: blue where tissue shrinks and red where it grows. The darkest blue, 0 or less, is a fold."""
    maps = Heatmaps(group, "jacobian")
    maps.add({name: jacobian}, "Jacobian", "Jacobian, 0 is a fold", _JACOBIAN_SCALE)
    return maps.volumes[name]
