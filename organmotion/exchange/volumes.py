"""States as NRRD or NIfTI files."""

from pathlib import Path

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.exchange.settings import ExportSettings
from organmotion.io.fields import write_field
from organmotion.io.images import write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.runs.tables import write_table


class VolumeWriter:
    def __init__(self, scan: Image, settings: ExportSettings) -> None:
        self.scan, self.field_grid, self.is_blind = scan, scan.grid, settings.blind
        self.ending = ".nii" if settings.format == "nifti" else ".nrrd"

    def reference(self, folder: Path, structures: Structures | None, dose: Image | None) -> None:
        write_image(self.scan, folder / f"reference{self.ending}")
        if dose:
            write_image(dose, folder / f"dose{self.ending}")
        if structures and self.ending == ".nii":
            names = ((segment.name, segment.label, segment.layer) for segment in structures)
            write_table(folder / "labels.csv", ("name", "label", "layer"), names)
        if structures and self.is_blind:
            self._write_structures(structures, folder, "reference_segmentation")

    def state(
        self, folder: Path, state: int, image: Image | None, structures: Structures | None, dose: Image | None
    ) -> None:
        if image:
            write_image(image, folder / f"image_{state:03}{self.ending}")
        if structures:
            self._write_structures(structures, folder, f"segmentation_{state:03}")

    def field(self, folder: Path, state: int, direction: str, field: Field) -> None:
        write_field(field, folder / f"{direction}_{state:03}{self.ending}")

    def _write_structures(self, structures: Structures, folder: Path, name: str) -> None:
        if self.ending == ".nrrd":
            write_segmentation(structures, folder / f"{name}.seg.nrrd")
            return
        for number, layer in enumerate(structures.layers):  # NIfTI has no layers
            path = folder / f"{name}{f'_layer{number}' if number else ''}.nii.gz"
            write_image(Image(layer, structures.grid), path, compress=True)
