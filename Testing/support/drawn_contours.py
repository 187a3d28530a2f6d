"""Where Slicer draws a contour."""

from organmotion.scene import meshes
from organmotion.scene.space import flipped, to_world, transform_points


def drawn_centre_mm(segmentation, name):
    """Of the surface as the views draw it, in LPS."""
    surface_mm = meshes.vertices_mm(segmentation.GetClosedSurfaceInternalRepresentation(name))
    return flipped(transform_points(flipped(surface_mm), to_world(segmentation))).mean(axis=0)
