"""The settings of `export`."""

from dataclasses import dataclass

from organmotion.core.errors import SettingError
from organmotion.core.settings import Settings, setting

MAPS = ("matched", "gas", "uncertainty")
"""The contents that only some runs have: see `Motion.maps`."""


@dataclass(frozen=True)
class ExportSettings(Settings):
    """A blind export holds nothing that shows the true motion, except the images."""

    states: tuple[int, ...] | None = setting(None, "the states to write; by default all")
    what: tuple[str, ...] | None = setting(
        None,
        "any of image, segmentation, forward, backward and dose, a twin's masks matched and gas, and after propagate "
        "uncertainty; by default images, contours, and as DICOM any dose",
        choices=("image", "segmentation", "forward", "backward", "dose", *MAPS),
    )
    model: str | None = setting(None, "the surrogate model to follow, from the run's ranking; by default the best")
    format: str = setting("nrrd", "the files' format", choices=("nrrd", "nifti", "dicom"))
    blind: bool = setting(False, "write the reference's contours, but not those of the states, and no DVF")
    frames: str = setting("one", "one DICOM frame of reference, or one for each series", choices=("one", "several"))
    modality: str | None = setting(None, "of DICOM images; by default CT if air is near -1000", choices=("CT", "MR"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blind and {"forward", "backward"} & set(self.what or ()):
            raise SettingError("A blind export holds no field. Leave out `blind`, or forward and backward.")
        if self.format == "dicom" and (maps := [name for name in self.what or () if name in MAPS]):
            raise SettingError(f"DICOM cannot hold {maps[0]}. Export that apart, with `format=nrrd`.")
