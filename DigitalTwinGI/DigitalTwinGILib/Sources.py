"""What other systems and modules made, as the command takes it: a file stays where it is, and a node is written out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from organmotion.core.errors import InputError, SettingError
from organmotion.core.grid import Grid
from organmotion.io.fields import write_field
from organmotion.io.images import write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.scene.segmentations import SEGMENTATION, structures_of
from organmotion.scene.space import Node
from organmotion.scene.transforms import TRANSFORM, resampling_field_of
from organmotion.scene.volumes import SCALAR_VOLUME, image_of
from organmotion.scene.waiting import in_background

Source = str | Path | Node
Named = Mapping[str, Source]

_NODE_CLASSES = {"field": TRANSFORM, "inverse-field": TRANSFORM, "fields": TRANSFORM, "contours": SEGMENTATION}
_NOT_PHASES = (".raw", ".zraw", ".json", ".csv", ".ini", ".db")  # halves of other files, and what systems leave about


def asFile(option: str, source: Source, stem: Path, grid: Grid, fieldFormat: str) -> Path:
    """The file for one of the command's options. A transform is written in its resampling direction."""
    if isinstance(source, str | Path):
        return Path(source).absolute()
    wanted = _NODE_CLASSES.get(option, SCALAR_VOLUME)
    if not isinstance(source, slicer.vtkMRMLNode) or not source.IsA(wanted):
        raise InputError(_("For the {0}, give a file or a {1}.").format(option.replace("-", " "), wanted))
    if wanted == TRANSFORM and fieldFormat not in ("auto", "itk"):
        message = _("The format {0!r} would misread the transform {1!r}. Evaluate files and transforms separately.")
        raise SettingError(message.format(fieldFormat, source.GetName()))
    path = stem.with_suffix(".seg.nrrd" if wanted == SEGMENTATION else ".nrrd")
    if wanted == TRANSFORM:
        in_background(write_field, resampling_field_of(source, grid), path)
    elif wanted == SEGMENTATION:
        in_background(write_segmentation, structures_of(source, grid), path)
    else:
        in_background(write_image, image_of(source), path)
    return path


def eachPhase(given: str | Path | Sequence[Source]) -> list[Source]:
    """A folder stands for its files and subfolders, in the natural order of their names."""
    from organmotion.io.dicom.scan import natural_order  # pydicom is slow to import

    if not isinstance(given, str | Path):
        return list(given)
    if not Path(given).is_dir():
        return [given]
    inside = (path for path in Path(given).iterdir() if not path.name.startswith("."))
    if phases := sorted((path for path in inside if path.suffix.lower() not in _NOT_PHASES), key=natural_order):
        return list(phases)
    raise InputError(_("{0} holds no phase. Choose the folder with a file or a subfolder for each.").format(given))
