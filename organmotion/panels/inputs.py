"""A scan with its contours and dose, as nodes of the user's own."""

from collections.abc import Mapping
from pathlib import Path

import slicer

from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.io.images import read_image
from organmotion.io.segmentations import read_segmentation
from organmotion.scene.segmentations import SEGMENTATION, set_structures, show_as_outlines
from organmotion.scene.space import Node
from organmotion.scene.volumes import SCALAR_VOLUME, set_dose, set_image
from organmotion.scene.waiting import in_background


def add_inputs(
    names: Mapping[str, str], image: Image, structures: Structures | None = None, dose: Image | None = None
) -> dict[str, Node]:
    """Add new nodes to the scene. `names` and the result are by role: `volume`, `segmentation` and `dose`."""
    nodes = {"volume": set_image(_add(SCALAR_VOLUME, names["volume"]), image)}
    if structures is not None:
        nodes["segmentation"] = add_segmentation(names["segmentation"], structures)
    if dose is not None:
        nodes["dose"] = set_dose(_add(SCALAR_VOLUME, names["dose"]), dose)
    return nodes


def load_phantom(folder: Path) -> dict[str, Node]:
    """Add the phantom that the worker wrote: its CT as `volume`, its `segmentation` and its `dose`."""
    return add_inputs(
        {"volume": "Phantom CT", "segmentation": "Phantom segmentation", "dose": "Phantom dose"},
        in_background(read_image, folder / "ct.nrrd"),
        in_background(read_segmentation, folder / "segmentation.seg.nrrd"),
        in_background(read_image, folder / "dose.nrrd"),
    )


def add_segmentation(name: str, structures: Structures) -> Node:
    segmentation = set_structures(_add(SEGMENTATION, name), structures)
    show_as_outlines(segmentation)
    return segmentation


def _add(class_name: str, name: str) -> Node:
    return slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GenerateUniqueName(name))
