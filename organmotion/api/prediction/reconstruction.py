"""Reconstructing a radial scan, and carrying planning contours onto its reference."""

from dataclasses import asdict

from organmotion.api.inputs import ImageLike, StructuresLike, as_image, drawn_on
from organmotion.api.prediction.radial import _finish, write_anatomy
from organmotion.api.prediction.raw import chosen_spokes, opened_scan, raw_hash
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.io.kspace.scan import RawOptions
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.runs import ContouredRun, ReferenceRun
from organmotion.prediction.scans import ReconstructionRun
from organmotion.runs.record import content_hash, new_run_folder


def reconstruct_radial(
    raw: PathLike,
    out: PathLike,
    *,
    until_s: float | None = None,
    options: RawOptions | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ReconstructionRun:
    """The reference to contour on, 11 breathing states and the slow series, from the spokes before `until_s`.

    Training with the same `until_s` makes the same reference. A scan without breathing gives one still image.
    """
    progress, options = progress or Progress(), options or RawOptions()
    check_apart(out, raw)
    with opened_scan(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction.series import reconstruct_into

        results = reconstruct_into(folder, scan, chosen_spokes(scan, None, until_s), progress)
        settings = {"until_s": until_s, "raw": asdict(options)}
        _finish(ReconstructionRun, "reconstruction", folder, settings, {"raw": raw_hash(scan)}, results, progress)
    return load_run(out)


def carry_contours(
    reconstruction: PathLike | ReferenceRun,
    image: ImageLike,
    segmentation: StructuresLike,
    out: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ContouredRun:
    """Register a planning `image` with the reconstruction's reference, and carry its structures onto that."""
    from organmotion.fields.warp import warp_structures
    from organmotion.registration.methods import register

    progress = progress or Progress()
    reference = as_run(reconstruction, ReferenceRun, "the folder of `predict reconstruct`").reference
    check_apart(out, reconstruction, image, segmentation)
    with new_run_folder(out, overwrite=overwrite) as folder:
        with progress.stage("Reading", until=0.1):
            planning = as_image(image, warn=progress.warn)
            structures = drawn_on(planning, segmentation, warn=progress.warn)
        with progress.stage("Registering", until=0.85):
            field = register(reference, planning, progress=progress)
            seen = Image(planning.grid.contains(reference.grid.points_mm() + field.vectors_mm), reference.grid)
            carried = warp_structures(structures, field)
            carried = Structures(tuple(layer * seen.array for layer in carried.layers), carried.segments, carried.grid)
        RegistrationCheck(planning, field).write(folder)
        hashes = write_anatomy(folder, reference, carried) | {"planning": content_hash(planning.grid, planning.array)}
        _finish(ContouredRun, "carried-contours", folder, {}, hashes, {}, progress)
    return load_run(out)
