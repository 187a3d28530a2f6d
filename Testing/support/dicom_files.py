"""DICOM files made with pydicom alone, so that the readers are tested against something that they did not write."""

import shutil
import subprocess

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

FRAME = "1.2.826.0.1.3680043.8.498.1"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"Not on the PATH: {', '.join(missing)}")


def run(*command):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def numbers(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def save(path, sop_class, modality, **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality=modality,
        FrameOfReferenceUID=FRAME,
        PatientName="Hidden^Name",
        PatientID="ID-770412",
        PatientBirthDate="19470312",
    )
    dataset.update(attributes)
    for keyword in [keyword for keyword, value in attributes.items() if value is None]:
        del dataset[keyword]
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def plane(grid, z=0):
    return {
        "ImagePositionPatient": numbers(grid.to_mm([0, 0, z])),
        "ImageOrientationPatient": numbers(grid.axes.T[:2]),
    }


def pixels(stored, grid):
    return {
        "PixelSpacing": numbers([grid.spacing_mm[1], grid.spacing_mm[0]]),
        "Rows": grid.size[1],
        "Columns": grid.size[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "PixelData": stored.astype("<u2").tobytes(),
    }


def save_series(folder, stored, grid, **attributes):
    """The files' names and instance numbers are shuffled, so only positions give the order."""
    common = {"SeriesInstanceUID": uid.generate_uid(), "RescaleSlope": 1, "RescaleIntercept": -1024} | attributes
    return [
        save(
            folder / f"{common['SeriesInstanceUID'][-6:]}_{number}",
            uid.CTImageStorage,
            "CT",
            **{"InstanceNumber": int(number), **plane(grid, z), **pixels(stored[z], grid), **common},
        )
        for z, number in enumerate(np.random.default_rng(0).permutation(len(stored)))
    ]


def save_enhanced(path, stored, grid, slices, groups=lambda frame: {}, **attributes):
    """Frame n holds stored[n], and lies at slices[n]."""
    attributes = pixels(stored, grid) | attributes
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=attributes.pop("PixelSpacing"))],
        PlaneOrientationSequence=[item(ImageOrientationPatient=plane(grid)["ImageOrientationPatient"])],
    )
    own = [
        item(PlanePositionSequence=[item(ImagePositionPatient=numbers(grid.to_mm([0, 0, z])))], **groups(frame))
        for frame, z in enumerate(slices)
    ]
    attributes |= {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": own}
    return save(path, uid.EnhancedMRImageStorage, "MR", NumberOfFrames=len(own), **attributes)


def save_dose(path, stored, grid, plan="1.2.3", beam=None, **attributes):
    cited = item(ReferencedSOPInstanceUID=plan)
    if beam:
        cited.ReferencedFractionGroupSequence = [item(ReferencedBeamSequence=[item(ReferencedBeamNumber=beam)])]
    defaults = {
        "DoseUnits": "GY",
        "DoseGridScaling": "0.001",
        "DoseSummationType": "BEAM" if beam else "PLAN",
        "NumberOfFrames": len(stored),
        "GridFrameOffsetVector": numbers(np.arange(len(stored)) * grid.spacing_mm[2]),
        "ReferencedRTPlanSequence": [cited],
    }
    return save(path, uid.RTDoseStorage, "RTDOSE", **(plane(grid) | pixels(stored, grid) | defaults | attributes))


def save_structures(path, rois, frame=FRAME, **attributes):
    """`rois` are {(number, name): contours in mm}."""

    def contour(points):
        return item(ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR", ContourData=numbers(points))

    return save(
        path,
        uid.RTStructureSetStorage,
        "RTSTRUCT",
        FrameOfReferenceUID=None,
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame) for number, name in rois
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ROIDisplayColor=[255, 0, 51], ContourSequence=list(map(contour, contours)))
            for (number, _), contours in reversed(rois.items())
        ],
        **attributes,
    )


def matrix(values):
    return [item(FrameOfReferenceTransformationMatrix=[f"{value:.9f}" for value in np.ravel(values)])]


def deformation(vectors, grid, **attributes):
    offsets = item(
        **plane(grid),
        GridDimensions=list(grid.size),
        GridResolution=list(grid.spacing_mm),
        VectorGridData=vectors.astype("<f4").tobytes(),
    )
    return item(DeformableRegistrationGridSequence=[offsets], **attributes)


def save_registration(path, *items, sop_class=uid.DeformableSpatialRegistrationStorage, **attributes):
    return save(path, sop_class, "REG", DeformableRegistrationSequence=list(items), **attributes)
