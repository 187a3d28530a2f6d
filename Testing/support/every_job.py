"""A job of every kind, as small as each can be, on files and folders that are all named after a patient."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import SimpleITK as sitk

import organmotion as om
from organmotion.cli.main import main
from support import clinic_scans
from support.twin_shapes import grid_around, line, textured, tube_mask

PATIENT = "Doe_Jane_7654321"
_NETWORK = "--set=features=8 --set=patch_voxels=16 --set=refinements=1 --steps=2"
_SCAN = "--set=duration_s=64 --set=matrix=24 --set=slices=16 --set=coils=2"
# `@` stands for the start of an input's path, and `$` for the folder of the results.
JOBS = {
    "twin": "twin build @ct.nrrd --segmentation @masks --organ stomach={stomach} --dose @dose.nrrd --phases 4 "
    "--set reach_mm=15",
    "breathing-twin": "twin build @ct.nrrd --segmentation @labels.nii.gz --organ stomach=1 --phases 2 "
    "--breathing @belt.csv#z --set breathing.amplitude_mm=2 --set reach_mm=15",
    "fields": "export $twin --what forward",
    "twin-evaluation": "twin evaluate $twin --phase 1 --field theirs=$fields/forward_001.nrrd",
    "twin-suite": "twin suite @ct.nrrd --segmentation @labels.nii.gz --organ stomach=1 --seed 1",
    "suite-fields": "export $twin-suite --what forward --states 0",
    "commissioning": "twin commission $twin-suite $suite-fields",
    "twin-fit": "twin fit $twin --fields $fields/forward_{{phase}}.nrrd --field-direction forward --interval-s 5",
    "surrogate": "surrogate fit @cine.seq.nrrd --segmentation @cine_masks --reference-frame 0 --build-frames 28 "
    "--signal belt=@belt.csv#z",
    "surrogate-tracking": "surrogate apply $surrogate @later.seq.nrrd --model cp1+cp2",
    "cine-model": "predict train @phases --segmentation @planning_masks --reference-phase 2 --cine @slice.seq.nrrd "
    "--target {tumour} --gi {bowel} --dose @planned.nrrd --until-s 22",
    "contour-model": "predict train @cine.seq.nrrd --reference-frame 0 --segmentation @cine_masks --target {tumour}",
    "cine-prediction": "predict run $cine-model @slice.seq.nrrd",
    "live": "predict live $cine-model --play @slice.seq.nrrd --port 0 --pace 100",
    "drift-prediction": "predict drift --scan 0=@0.nrrd --scan 30=@30.nrrd --segmentation @planning_masks "
    "--target {tumour} --dose @planned.nrrd",
    "trace-prediction": "predict trace @belt.csv#z --until-s 62",
    "propagation": "propagate @phases --reference-phase 2 --segmentation @planning_masks --target {tumour} "
    "--dose @planned.nrrd --fractions 5",
    "clinic-sample": "predict sample",
    "simulated-scan": f"predict simulate --trace @belt.csv#z {_SCAN}",
    "reconstruction": "predict reconstruct $simulated-scan/scan.h5 --until-s 61",
    "carried-contours": "predict contours $reconstruction --image $simulated-scan/rest.nrrd "
    "--segmentation $simulated-scan/segmentation.seg.nrrd",
    "prediction-model": "predict train $simulated-scan/scan.h5 --segmentation $simulated-scan/segmentation.seg.nrrd "
    "--liver liver --target tumour --gi stomach --until-s 61",
    "prediction": "predict run $prediction-model $simulated-scan/scan.h5",
    "weights": f"train voxelmorph --twin $twin {_NETWORK}",
}


def run(command, inputs, results, out, prefix=""):
    """`prefix` is what a mask's name keeps of its file's."""
    names = {name: prefix + name for name in ("stomach", "tumour", "bowel")}
    places = (
        word.replace("@", f"{inputs}/{PATIENT}_").replace("$", f"{results}/")
        for word in command.format(**names).split()
    )
    assert main([*places, "--out", str(out), "--progress", "none"]) == 0
    return out


def write_inputs(folder):
    def path(name):
        return folder / f"{PATIENT}_{name}"

    def write_masks(name, structures, organs, grid):
        path(name).mkdir()
        for organ in organs:
            mask = om.Image(structures.mask(organ).on(grid, nearest=True).array.astype(np.uint8), grid)
            om.write_image(mask, path(name) / f"{PATIENT}_{organ}.nrrd")

    centerline = line((-3, 0, 25), (3, 0, 0), (-3, 5, -25))
    stomach = tube_mask(grid := grid_around(centerline, 22, (4, 4.2, 4.5)), centerline, 12)
    om.write_image(om.Image(textured(stomach).array.astype(np.int16), grid), path("ct.nrrd"))
    om.write_image(om.Image(40 + grid.points_mm()[..., 0].astype(np.float32) / 8, grid), path("dose.nrrd"))
    om.write_image(om.Image(stomach.array.astype(np.uint8), grid), path("labels.nii.gz"))
    write_masks("masks", om.Structures.from_masks([("stomach", stomach.array)], grid), ["stomach"], grid)

    sample = om.make_cine(n_frames=36, interval_s=0.9, pixel_mm=6)
    om.write_cine(sample.cine, path("cine.seq.nrrd"))
    om.write_cine(sample.cine[:4], path("later.seq.nrrd"))
    write_masks("cine_masks", sample.structures, ["tumour", "liver"], sample.structures.grid)
    rows = (f"{time_s:.1f},0.5,{np.sin(np.pi * time_s / 4) ** 4:.4f}" for time_s in np.arange(0, 70, 0.1))
    path("belt.csv").write_text("\n".join(["time_s,x,z", "0,0,", *rows]))

    grid = clinic_scans.centred((26, 24, 16), (6.5, 6.2, 7), clinic_scans.GRID.axes)
    path("phases").mkdir()
    for number, phase in enumerate(clinic_scans.phases()):
        om.write_image(phase.on(grid, outside=-1000), path("phases") / f"{PATIENT}_{number}.nrrd")
    om.write_cine(clinic_scans.cine(duration_s=24), path("slice.seq.nrrd"))
    write_masks("planning_masks", clinic_scans.structures(), ["tumour", "bowel"], grid)
    om.write_image(clinic_scans.dose().on(grid), path("planned.nrrd"))
    for time_s in (0, 30):
        om.write_image(clinic_scans.drifted(time_s).on(grid, outside=-1000), path(f"{time_s}.nrrd"))


def summary_of(folder, scratch):
    """A few numbers for each thing that a run offers, and for each file of its export."""
    loaded = om.load_run(folder)
    offered = (
        name for name in dir(type(loaded)) if isinstance(getattr(type(loaded), name), property | cached_property)
    )
    found = {}
    for name in set(offered) - {"created", "timings_s", "input_hashes"}:
        with suppress(KeyError, om.OrganMotionError):  # a cine's model has no k-space, and says so in either way
            found[name] = numbers_of(getattr(loaded, name))
    if "motion" in found:
        what = ("image", "segmentation", "forward", "backward")
        for path in om.export(loaded, scratch, states=[1], what=what, overwrite=True).glob("*.nrrd"):
            found[path.name] = numbers_of(sitk.GetArrayFromImage(sitk.ReadImage(path)))
    return found


def numbers_of(value):
    numbers = _numbers(value)
    return _numbers(np.array(numbers)) if len(numbers) > 3 else numbers


def _numbers(value):
    if isinstance(value, np.ndarray) and value.dtype.kind != "U":
        values = np.nan_to_num(value.real.ravel().astype(float))
        return [len(values), abs(values).sum(), values @ np.linspace(1, 2, len(values))]  # the last shows the order
    if isinstance(value, om.Motion):
        value = value.forward(1).vectors_mm, value.backward(1).vectors_mm
    elif isinstance(value, om.Image | om.Structures):
        value = (value.array,) if isinstance(value, om.Image) else (*value.layers, *value.names)
    elif isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for part in value for number in _numbers(part)]
    if isinstance(value, str):
        try:  # version 0.1.0 gave a table's numbers as text
            value = float(value or 0)
        except ValueError:
            return [sum(value.encode())]
    return [float(np.nan_to_num(value))] if isinstance(value, int | float) else []
