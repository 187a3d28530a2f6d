"""Simulated inputs for prediction, as results: a radial scan, and a clinic's 4D-CT, cine and 3D scans."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace
from organmotion.core.image import Dose, Image
from organmotion.core.metrics import Metrics
from organmotion.core.structures import Structures
from organmotion.io.cine.read import read_cine
from organmotion.io.nrrd_series import write_cine
from organmotion.phantom.settings import SimulationSettings
from organmotion.prediction.scans import structure_volumes
from organmotion.runs.formats import COLUMNS, DOSE, FILE, IMAGE, STRUCTURES, Format, table
from organmotion.runs.parts import recorded, stored, unsaved
from organmotion.runs.result import Result
from organmotion.runs.scratch import Scratch


class TrueCentroid(NamedTuple):
    time_s: float
    structure: str
    x_mm: float
    y_mm: float
    z_mm: float


def _link_or_copy(source: Path, path: Path) -> None:
    """A raw file may take gigabytes, so on one drive it is not stored twice."""
    try:
        path.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, path)


class SimulatedScan(Result):
    """A radial scan with known motion. Until it is saved, its two files exist only as long as this object does."""

    kind = "simulated-scan"
    settings: SimulationSettings = recorded("settings")
    raw: Path = stored("scan.h5", FILE._replace(write=_link_or_copy))
    """The k-space, as ISMRMRD."""
    rest: Image = stored("rest.nrrd", IMAGE)
    """The anatomy at exhale, at the start of the scan."""
    structures: Structures | None = stored("segmentation.seg.nrrd", STRUCTURES, default=None)
    truth: Sequence[TrueCentroid] = stored("truth.csv", table(TrueCentroid))
    n_spokes: int
    scratch: Scratch | None = unsaved()

    @property
    def segmentation(self) -> Path:
        """The file of the `structures`, if there are any."""
        return self.raw.with_name("segmentation.seg.nrrd")

    @cached_property
    def true_centroids_mm(self) -> dict[str, Array]:
        """[spoke, 3] for each structure."""
        names = dict.fromkeys(row.structure for row in self.truth)
        return {name: np.array([row[2:] for row in self.truth if row.structure == name]) for name in names}

    @property
    def metrics(self) -> Metrics:
        """The range of each centroid's motion along each axis."""
        ranges_mm = {
            (name, f"range_{axis}_mm"): range_mm
            for name, track_mm in self.true_centroids_mm.items()
            for axis, range_mm in zip(("lr", "ap", "si"), np.ptp(track_mm, axis=0), strict=True)
        }
        return Metrics(("structure", "metric"), ranges_mm)

    def summary(self) -> str:
        return f"Scan: {self.raw}" + (f"\nStructures at rest: {self.segmentation}" if self.structures else "")


_BELT = Format[Trace](
    lambda path: Trace(*COLUMNS.read(path).values()),
    lambda trace, path: COLUMNS.write({"time_s": trace.times_s, "belt": trace.values}, path),
)


class ClinicSample(Result):
    """What a clinic would have of the built-in patient. The structures and the dose fit two of its images:
    the reference phase, and the first of the `scans`.
    """

    kind = "clinic-sample"
    phases: Mapping[int, Image] = stored("phases/phase_{}.nrrd", IMAGE)
    """A 4D-CT, from inhale."""
    scans: Mapping[int, Image] = stored("scan_{}.nrrd", IMAGE)
    """3D MR scans at exhale, by their time in seconds, while the GI organs drift."""
    structures: Structures = stored("segmentation.seg.nrrd", STRUCTURES)
    dose: Dose = stored("dose.nrrd", DOSE)
    cine: Cine = stored("cine.seq.nrrd", Format(read_cine, write_cine))
    trace: Trace = stored("trace.csv", _BELT)
    reference_phase: int = recorded("settings.reference_phase")
    set_up_mm: tuple[float, ...] = recorded("settings.set_up_mm")
    """The shift from the 4D-CT to the cine."""
    scan_times_s: tuple[int, ...] = recorded("settings.scan_times_s")

    @property
    def metrics(self) -> Metrics:
        return structure_volumes(self.structures)

    def summary(self) -> str:
        return f"A 4D-CT of {len(self.phases)} phases with a dose, a cine, a trace and {len(self.scans)} 3D scans."
