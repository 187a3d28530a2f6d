"""Writing a Deformable Spatial Registration (PS3.3 A.39.2)."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import DeformableSpatialRegistrationStorage

from organmotion.core.errors import OutputError
from organmotion.core.field import Field
from organmotion.io.dicom.layout import standard_layout
from organmotion.io.dicom.writing import Scan, decimals, item, new_object, save, set_plane


def write_registration(fixed: Scan, moving: Scan, field: Field, path: Path) -> None:
    """Write the DVF from `fixed`, the registered frame, to `moving`, the source frame. Its grid has no shear."""
    if field.vectors_mm.nbytes >= 2**32 - 1:
        raise OutputError(f"A DICOM field holds 4 GB, and one of size {field.grid.size} is larger. Export it as NRRD.")
    layout = standard_layout(field.grid)
    grid = item(
        GridDimensions=list(layout.grid.size),
        GridResolution=list(layout.grid.spacing_mm),
        VectorGridData=layout.arranged(field.vectors_mm).astype("<f4", copy=False).tobytes(),
    )
    set_plane(grid, layout.grid)
    identity = item(
        FrameOfReferenceTransformationMatrix=decimals(np.eye(4)), FrameOfReferenceTransformationMatrixType="RIGID"
    )
    deformed = _source(moving)
    deformed.DeformableRegistrationGridSequence = [grid]
    deformed.PreDeformationMatrixRegistrationSequence = deformed.PostDeformationMatrixRegistrationSequence = [identity]
    dataset = new_object(fixed, DeformableSpatialRegistrationStorage, f"to {moving.name} field")
    dataset.SeriesNumber = 10 * max(fixed.number, moving.number) + 4 + (fixed.number > moving.number)
    dataset.ContentLabel, dataset.ContentCreatorName = fixed.marking.word, ""
    dataset.ContentDescription = f"Fixed: {fixed.name}. Moving: {moving.name}."
    dataset.DeformableRegistrationSequence = [_source(fixed), deformed]
    own, other = (
        item(SeriesInstanceUID=scan.series_uid, ReferencedInstanceSequence=scan.slices()) for scan in (fixed, moving)
    )
    is_one_study = moving.study.StudyInstanceUID == fixed.study.StudyInstanceUID
    dataset.ReferencedSeriesSequence = [own, other] if is_one_study else [own]
    if not is_one_study:
        study = item(StudyInstanceUID=moving.study.StudyInstanceUID, ReferencedSeriesSequence=[other])
        dataset.StudiesContainingOtherReferencedInstancesSequence = [study]
    save(dataset, path)


def _source(scan: Scan) -> Dataset:
    return item(
        SourceFrameOfReferenceUID=scan.frame, ReferencedImageSequence=scan.slices(), RegistrationTypeCodeSequence=[]
    )
