"""States as one DICOM study: a folder for each image series, with its structures, plan and dose."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.exchange.settings import ExportSettings
from organmotion.exchange.uids import EVERY_STATE, REFERENCE, new_uid
from organmotion.io.dicom.layout import standard_layout, unsheared
from organmotion.io.dicom.write_images import SOP_CLASSES, PixelEncoding, encoding_for, write_series
from organmotion.io.dicom.write_registration import write_registration
from organmotion.io.dicom.write_rt import write_plan, write_rt_dose, write_structure_set
from organmotion.io.dicom.writing import Scan, new_study, qa_identity, read_identity
from organmotion.io.images import PathLike

_MR_STATES = PixelEncoding("MR", np.int16, 1, (500, 1000))


class DicomWriter:
    """The study and its frames of reference are always new, so nothing attaches itself to the patient's own scans."""

    def __init__(
        self,
        image: Image,
        key: bytes,
        settings: ExportSettings,
        identity_from: PathLike | None = None,
        states_are_mr: bool = False,
        state_names: Sequence[str] = (),
    ) -> None:
        modality = settings.modality or ("CT" if image.is_ct else "MR")
        patient, position = read_identity(Path(identity_from)) if identity_from else (qa_identity(key.hex()[:8]), "HFS")
        self._image, self._key, self.field_grid = image, key, unsheared(image.grid)
        self._study, self._position = new_study(patient, new_uid(key, EVERY_STATE)), position
        self._shared_frame = new_uid(key, EVERY_STATE) if settings.frames == "one" else None
        self._layout = standard_layout(image.grid, keep_thick_slices=modality == "MR")
        own = encoding_for(image.array, modality)
        self._encodings = defaultdict(lambda: _MR_STATES if states_are_mr else own, {REFERENCE: own})
        self._names = {REFERENCE: "reference", **dict(enumerate(state_names))}
        self._scans: dict[int, Scan] = {}

    def reference(self, folder: Path, structures: Structures | None, dose: Image | None) -> None:
        self.state(folder, REFERENCE, self._image, structures, dose)

    def state(
        self, folder: Path, state: int, image: Image | None, structures: Structures | None, dose: Image | None
    ) -> None:
        """The dose is static. Each state has a copy, because a planning system warps the dose of the moving image."""
        scan = self._scan(state)
        folder /= scan.name.replace(" ", "_")
        if image or structures or dose:
            folder.mkdir()
        structure_set_uid = None
        if image:
            write_series(scan, self._layout.arranged(image.array), self._encodings[state], self._position, folder)
        if structures:
            layers = tuple(np.ascontiguousarray(self._layout.arranged(layer)) for layer in structures.layers)
            arranged = Structures(layers, structures.segments, scan.grid)
            structure_set_uid = write_structure_set(scan, arranged, folder / "RTSTRUCT.dcm")
        if dose:
            write_rt_dose(scan, dose, write_plan(scan, structure_set_uid, folder / "RTPLAN.dcm"), folder / "RTDOSE.dcm")

    def field(self, folder: Path, state: int, direction: str, field: Field) -> None:
        fixed, moving = map(self._scan, (REFERENCE, state) if direction == "forward" else (state, REFERENCE))
        write_registration(fixed, moving, field, folder / f"{direction}_{state:03}.dcm")

    def _scan(self, state: int) -> Scan:
        if state not in self._scans:
            uid = partial(new_uid, self._key, state)
            self._scans[state] = Scan(
                study=self._study,
                name=self._names.get(state, f"state {state:03}"),
                number=state + 2,
                frame=self._shared_frame or uid(),
                new_uid=uid,
                grid=self._layout.grid,
                sop_class=SOP_CLASSES[self._encodings[state].modality],
                series_uid=uid(),
                slice_uids=[uid() for _ in range(self._layout.grid.size[2])],
            )
        return self._scans[state]
