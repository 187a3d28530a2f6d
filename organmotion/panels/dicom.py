"""A patient's DICOM folder, from the list of what it holds to nodes of the user's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from slicer.i18n import tr as _

from organmotion.core.errors import InputError, warn_user
from organmotion.io.dicom.contents import Entry, Kind, list_contents
from organmotion.io.dose import read_dose
from organmotion.io.images import PathLike, read_image
from organmotion.io.notes import Warn
from organmotion.io.segmentations import read_segmentation
from organmotion.panels.inputs import add_inputs
from organmotion.scene.space import Node
from organmotion.scene.waiting import in_background, waiting

Chosen = Mapping[Kind, Entry]
KINDS: tuple[Kind, ...] = ("image", "segmentation", "dose")


def list_entries(folder: PathLike) -> list[Entry]:
    with waiting(_("Looking through the folder")):
        entries = in_background(list_contents, Path(folder))
    if not entries_for(entries, "image"):
        raise InputError(_("{0} holds no CT or MR series. Choose the folder that holds the scan too.").format(folder))
    return entries


def entries_for(entries: Sequence[Entry], kind: Kind, image: Entry | None = None) -> list[Entry]:
    """The entries of one kind that can belong to `image`. One that names no frame of reference can."""
    of_kind = [entry for entry in entries if entry.kind == kind]
    return [entry for entry in of_kind if not image or not image.frame or entry.frame in ("", image.frame)]


def choose(folder: PathLike, wanted: Mapping[Kind, str | int | None]) -> Chosen:
    """One entry of each kind. Name it by part of its label, its number, "" for the only one, or None for none."""
    entries = list_entries(folder)
    chosen: dict[Kind, Entry] = {}
    for kind, which in wanted.items():
        offered = entries_for(entries, kind, chosen.get("image"))
        if which is None or (which == "" and not offered):
            continue
        matches = [
            entry
            for place, entry in enumerate(offered)
            if (which == place if isinstance(which, int) else which.casefold() in entry.label.casefold())
        ]
        if len(matches) != 1:
            labels = "; ".join(f"{place}: {entry.label}" for place, entry in enumerate(offered)) or _("none")
            message = _("Choose one {0} in {1}, by its number or part of its label. It offers {2}.")
            raise InputError(message.format(kind, folder, labels))
        chosen[kind] = matches[0]
    return chosen


def load_chosen(chosen: Chosen, warn: Warn = warn_user) -> dict[str, Node]:
    """The nodes `volume`, and `segmentation` and `dose` if chosen. None is added unless all can be read."""
    contours, dose = chosen.get("segmentation"), chosen.get("dose")
    with waiting(_("Reading DICOM")):
        image = in_background(read_image, chosen["image"].paths[0], warn=warn)
        return add_inputs(
            {"volume" if kind == "image" else kind: entry.label for kind, entry in chosen.items()},
            image,
            in_background(read_segmentation, contours.paths[0], image.grid, warn=warn) if contours else None,
            in_background(read_dose, dose.paths, image.grid, warn=warn) if dose else None,
        )
