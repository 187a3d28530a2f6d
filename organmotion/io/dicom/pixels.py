"""The values of an image file's frames."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels.utils import pixel_array

from organmotion.core.arrays import Array
from organmotion.core.grid import check_voxels
from organmotion.io.dicom.frames import Frame
from organmotion.io.dicom.scan import reading
from organmotion.io.itk_paths import for_reading

_AIR_HU = -1000
_PADDING_HU = -2048
_PIXEL_MODULE = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def read_pixels(frames: Sequence[Frame]) -> Array:
    """The rescaled pixels as [frame, row, column]: int16 if that holds every value exactly, else float32."""
    shape = (len(frames), *frames[0].grid.shape[1:])
    with reading(frames[0].path):
        check_voxels(*shape)
    by_file: dict[Path, list[int]] = {}
    for number, frame in enumerate(frames):
        by_file.setdefault(frame.path, []).append(number)
    result: Array = np.empty(shape, np.int16)
    for path, numbers in by_file.items():
        with reading(path):
            stored = stored_values(frames[numbers[0]].dataset)
            for number in numbers:
                values = _rescaled(frames[number], stored[frames[number].index])
                if result.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
                    result = result.astype(np.float32)
                result[number] = values
    return result


def stored_values(header: Dataset) -> Array:
    """The pixels as the file holds them, as [frame, row, column]."""
    unread = header.get_item("PixelData", keep_deferred=True)
    values = _decoded(header) if header.file_meta.TransferSyntaxUID.is_compressed else pixel_array(header)
    if unread is not None:
        header[unread.tag] = unread  # or the header would keep the pixels
    return values.reshape(-1, header.Rows, header.Columns)


def _decoded(dataset: Dataset) -> Array:
    """Compressed pixels, decoded by GDCM, since pydicom needs more packages for JPEG. Nothing is rescaled."""
    bare = Dataset({dataset[key].tag: dataset[key] for key in (*_PIXEL_MODULE, "PixelData") if key in dataset})
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.PYDICOM_IMPLEMENTATION_UID
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        with for_reading(path) as name:
            return sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))


def _rescaled(frame: Frame, stored: Array) -> Array:
    """The values after slope and intercept. Padding that looks like tissue becomes −2048 HU in a CT, and 0 in an MR."""
    values = stored * np.float32(frame.get("RescaleSlope", 1)) + np.float32(frame.get("RescaleIntercept", 0))
    if (first := frame.get("PixelPaddingValue")) is None:
        return values
    # As the pixels' type, since some scanners write a negative padding as unsigned.
    low, high = np.sort(np.array([first, frame.get("PixelPaddingRangeLimit", first)]).astype(stored.dtype))
    air, outside = (_AIR_HU, _PADDING_HU) if frame.get("Modality") == "CT" else (0, 0)
    if (padding := (stored >= low) & (stored <= high) & (values > air)).any():
        from scipy import ndimage

        # Only from the border inward: some name a value that tissue has too.
        pieces, _ = ndimage.label(np.pad(padding, 1, constant_values=True))
        values[pieces[1:-1, 1:-1] == 1] = outside
    return values
