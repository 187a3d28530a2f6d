"""Ordinary Slicer sequences, which hold every state in full and need nothing of ours to play."""

from collections.abc import Iterable

import slicer
from slicer.util import NodeModify

from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures
from organmotion.scene.group import Group
from organmotion.scene.playback import BROWSER, SEQUENCE, index_value
from organmotion.scene.segmentations import SEGMENTATION, set_structures, show_as_outlines
from organmotion.scene.space import Node
from organmotion.scene.volumes import SCALAR_VOLUME, set_image, set_voxels
from organmotion.scene.waiting import keep_alive


def sequence_bytes(motion: Motion, n_states: int) -> int:
    """The memory that a sequence of so many states takes, at most."""
    return n_states * (motion.reference.array.nbytes + sum(layer.nbytes for layer in motion.structures.layers))


def add_sequence(group: Group, name: str, states: Iterable[tuple[float, Image, Structures]], like: Node = None) -> Node:
    """Replace the group by sequences of (time in seconds, image, structures). Returns their browser."""
    group.clear()
    images = group.add("images", SEQUENCE, f"{name} images")
    segmentations = group.add("segmentations", SEQUENCE, f"{name} segmentations")
    for time_s, image, structures in states:
        if not images.GetNumberOfDataNodes():
            set_image(group.add("image", SCALAR_VOLUME, f"{name} image"), image, like=like)
        volume = slicer.vtkMRMLScalarVolumeNode()
        set_voxels(volume, image.array, image.grid)
        images.SetDataNodeAtValue(volume, index_value(time_s))
        keep_alive()
        segmentation = set_structures(slicer.vtkMRMLSegmentationNode(), structures)
        segmentations.SetDataNodeAtValue(segmentation, index_value(time_s))
    show_as_outlines(group.add("contours", SEGMENTATION, f"{name} contours"))
    browser = group.add("browser", BROWSER, name)
    with NodeModify(browser):
        browser.SetAndObserveMasterSequenceNodeID(images.GetID())
        browser.AddSynchronizedSequenceNodeID(segmentations.GetID())
        browser.AddProxyNode(group["image"], images, False)
        browser.AddProxyNode(group["contours"], segmentations, False)
        browser.SetSelectedItemNumber(0)
    keep_alive()
    return browser
