"""What readers of all formats ask about DICOM, without importing pydicom, which is slow to load."""

from pathlib import Path

from organmotion.core.errors import InputError

SIGNATURE_BYTES = 1024


def is_dicom(path: Path) -> bool:
    """Whether the DICOM readers take it: a DICOM file, a zip archive, or a file inside one."""
    return archive_of(path) is not None or is_dicom_file(path)


def is_dicom_file(path: Path) -> bool:
    """Whether its content is DICOM. The name cannot tell: scanners end their files in .dcm, .IMA or nothing."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return starts_as_dicom(file.read(SIGNATURE_BYTES))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check its permissions.") from error


def starts_as_dicom(start: bytes) -> bool:
    # Without the preamble, a file starts with group 2 or 8, and soon names a UID of the standard.
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and b"1.2.840.10008." in start)


def archive_of(path: Path) -> Path | None:
    """The zip archive that `path` is, or runs through, as in scan.zip/ct/1.dcm."""
    return next((part for part in (path, *path.parents) if part.suffix.lower() == ".zip" and part.is_file()), None)


def check_same_frame(frame: str, expected: str) -> None:
    """Refuse two frames of reference that are both known and differ, since their positions cannot be compared.

    The message may be stored in a run, so it gives no UID: that would lead back to the patient.
    """
    if frame and expected and frame != expected:
        raise InputError(
            "It lies in another frame of reference than the image, so it belongs to another scan. Give the image "
            "that it was made on, or copy it to this one in the planning system."
        )
