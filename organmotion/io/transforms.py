"""Transform files of ITK, Elastix and Plastimatch. Each maps points of the fixed image to the moving one, in LPS."""

import re
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid, check_voxels
from organmotion.io.itk_paths import for_reading
from organmotion.io.text import read_text

_TEXT_SUFFIXES = (".txt", ".tfm", ".toml")
TRANSFORM_SUFFIXES = (*_TEXT_SUFFIXES, ".h5", ".hdf5", ".mat")
_ITK_GRID_SIZE = re.compile(
    r"Transform: (?:BSpline|DisplacementField).*_3_3\s+Param.*\s+FixedParameters: (\S+) (\S+) (\S+)"
)
_ELASTIX_ENTRY = re.compile(r'^[ \t]*\([ \t]*(\w+)\s((?:"[^"]*"|[^"()])*+)\)', re.MULTILINE)
_ELASTIX_LINEAR: dict[str, Callable[[], Any]] = {
    "TranslationTransform": lambda: sitk.TranslationTransform(3),
    "EulerTransform": sitk.Euler3DTransform,
    "AffineTransform": lambda: sitk.AffineTransform(3),
}
_MOST_CHAINED = 20
_HEADING_LETTERS = 4096


def read_transform(path: Path) -> tuple[sitk.Transform, Grid | None]:
    """The transform, and the grid of the fixed image if the file gives it."""
    try:
        if path.suffix.lower() not in _TEXT_SUFFIXES:
            with for_reading(path) as name:
                return sitk.ReadTransform(name), None
        text = read_text(path)
        if "MGH_GPUIT_BSP" in text[:_HEADING_LETTERS]:
            return _read_plastimatch(text)
        if "Insight Transform File" in text[:_HEADING_LETTERS]:
            return _read_itk(text), None
        return _read_elastix(path, text)
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, OverflowError) as error:
        reason = f" ({error})" if isinstance(error, ValueError) else ""
        raise InputError(
            f"The transform is damaged, or of a kind that ITK does not know{reason}. Export it again, as a "
            "displacement field."
        ) from error


def sample_transform(transform: sitk.Transform, grid: Grid | None) -> Field:
    if transform.GetDimension() != 3:
        raise InputError(f"The transform has {transform.GetDimension()} dimensions. Give one of 3D images.")
    if grid is None:
        if isinstance(dense := transform.Downcast(), sitk.DisplacementFieldTransform):
            return Field.from_sitk(dense.GetDisplacementField())
        raise InputError("A transform has no voxels of its own. Give the grid of the fixed image to sample it on.")
    vectors = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat32, grid.size, grid.origin_mm, grid.spacing_mm, grid.direction
    )
    return Field(sitk.GetArrayFromImage(vectors), grid)


def cubic_spline(coefficients_mm: Array, controls: Grid) -> sitk.Transform:
    """A B-spline with [z, y, x, 3] displacements at the points of `controls`.

    ITK gives zero outside the inner control points, and rounding puts an image's first voxels there. So one
    more layer is added all round.
    """
    padded = np.pad(coefficients_mm, [(1, 1)] * 3 + [(0, 0)], mode="edge")
    return _spline(controls.padded(), np.moveaxis(padded, -1, 0))


def _spline(controls: Grid, parameters: Array, order: int = 3) -> sitk.Transform:
    if parameters.size != 3 * controls.n_voxels:
        raise ValueError("the coefficients do not fill the control grid")
    spline = sitk.BSplineTransform(3, order)
    spline.SetFixedParameters([*controls.size, *controls.origin_mm, *controls.spacing_mm, *controls.direction])
    spline.SetParameters(parameters.ravel().tolist())
    return spline


def _read_itk(text: str) -> sitk.Transform:
    """An ITK transform in text, checked: ITK reads only ASCII, and stops silently at a number that it cannot parse."""
    text = "\n".join(line.strip() for line in text.splitlines() if not line.lstrip().startswith("#"))
    for size in _ITK_GRID_SIZE.findall(text):  # ITK would crash
        check_voxels(*(int(float(count)) for count in size))
    numbers = [np.array(line.split(), float) for line in re.findall(r"(?m)^(?:Fixed)?Parameters:(.*)", text)]
    with tempfile.TemporaryDirectory() as folder:
        (plain := Path(folder, "plain.tfm")).write_text(f"#Insight Transform File V1.0\n{text}\n", encoding="utf-8")
        with for_reading(plain) as name:
            transform = sitk.ReadTransform(name)
    parts = [transform]
    if isinstance(composite := transform.Downcast(), sitk.CompositeTransform):
        parts = [composite.GetNthTransform(n) for n in range(composite.GetNumberOfTransforms())]
    n_read = sum(part.GetNumberOfParameters() + part.GetNumberOfFixedParameters() for part in parts)
    if sum(map(len, numbers)) != n_read:
        raise ValueError("the parameters do not fit the transforms")
    return transform


def _read_plastimatch(text: str) -> tuple[sitk.Transform, Grid]:
    """Plastimatch's B-spline, and the fixed image's grid.

    The file has named lines, then all the x, all the y and all the z coefficients. Control point 1 is on voxel 0.
    """
    lines = text.partition("MGH_GPUIT_BSP")[2].splitlines()[1:]
    named = (line.split("=") for line in lines if "=" in line)
    header = {name.strip(): np.array(values.split(), float) for name, values in named}
    axes = header.get("direction_cosines", np.eye(3))
    fixed = Grid(header["img_dim"], header["img_spacing"], header["img_origin"], axes)
    step = header["vox_per_rgn"]
    size = np.ceil(header["roi_dim"] / step) + 3
    controls = Grid(size, step * fixed.spacing_mm, fixed.to_mm(header["roi_offset"] - step), axes)
    coefficients = np.array([line for line in lines if line.strip() and "=" not in line], float)
    return cubic_spline(np.moveaxis(coefficients.reshape(3, *controls.shape), 0, -1), controls), fixed


def _read_elastix(path: Path, text: str) -> tuple[sitk.Transform, Grid | None]:
    """The transform of a TransformParameters file, composed with the initial transforms that it names."""
    chain = [_elastix_entries(path, text)]
    while (initial := _elastix_initial(path, chain[-1])) is not None:
        if chain[-1].get("HowToCombineTransforms", ["Compose"]) != ["Compose"]:
            raise _for_transformix("adds transforms instead of composing them")
        if len(chain) > _MOST_CHAINED:
            raise InputError("Its initial transforms name each other in a circle. Restore Elastix's output folder.")
        path = initial
        chain.append(_elastix_entries(path, read_text(path)))
    # Of a composite, the last transform is applied first.
    transform = sitk.CompositeTransform([_elastix_transform(entries) for entries in chain])
    return transform, _elastix_grid(chain[0], "") if "Size" in chain[0] else None


def _elastix_entries(path: Path, text: str) -> dict[str, list[str]]:
    """Each parameter's values as the older format spells them, whether the file is that or TOML."""
    text = "\n".join(text.splitlines())
    if path.suffix.lower() == ".toml":
        lists = {name: value if isinstance(value, list) else [value] for name, value in tomllib.loads(text).items()}
        entries = {name: [v if isinstance(v, str) else str(v).lower() for v in own] for name, own in lists.items()}
    else:
        found = _ELASTIX_ENTRY.findall(text)
        entries = {name: re.findall(r'"([^"]*)"', values) or values.split() for name, values in found}
    if "NumberOfParameters" not in entries:
        raise InputError(
            "It is not a transform of ITK, Plastimatch or Elastix (TransformParameters). "
            "Export a displacement field instead; for a NiftyReg matrix, with reg_transform -disp."
        )
    return entries


def _elastix_initial(path: Path, entries: dict[str, list[str]]) -> Path | None:
    """The file of the initial transform, if any. It is found by its name, since the folder may have moved."""
    named = entries.get("InitialTransformParameterFileName") or entries.get("InitialTransformParametersFileName")
    if not named or named[0] == "NoInitialTransform":
        return None
    # Only this folder and its siblings are looked at: a path from another machine may name a network share.
    written = PureWindowsPath(named[0])
    beside, in_sibling = path.parent / written.name, path.resolve().parent.parent / written.parent.name / written.name
    # A later stage starts from a file in its own folder.
    is_later_stage = re.fullmatch(r"TransformParameters\.[1-9]\d*\.(txt|toml)", path.name)
    for candidate in (beside,) if is_later_stage or not written.parent.name else (in_sibling, beside):
        if candidate.is_file() and not candidate.samefile(path):
            return candidate
    raise InputError(f"It starts from the transform {written.name}, which is missing. Put that file beside it.")


def _elastix_transform(entries: dict[str, list[str]]) -> sitk.Transform:
    kind = entries["Transform"][0]
    if entries.get("FixedImageDimension", ["3"]) != ["3"]:
        raise InputError("The transform is not three-dimensional. Give one of 3D images.")
    if entries.get("UseDirectionCosines") == ["false"]:
        raise InputError('It ignores the axes of the images. Register again with (UseDirectionCosines "true").')
    if entries.get("UseBinaryFormatForTransformationParameters") == ["true"]:
        raise _for_transformix("keeps its parameters in a binary file")
    if kind in ("BSplineTransform", "RecursiveBSplineTransform") and entries.get("UseCyclicTransform") != ["true"]:
        order = int(entries.get("BSplineTransformSplineOrder", ["3"])[0])
        return _spline(_elastix_grid(entries, "Grid"), np.array(entries["TransformParameters"], float), order)
    if kind not in _ELASTIX_LINEAR:
        raise _for_transformix(f"holds a {kind}")
    transform = _ELASTIX_LINEAR[kind]()
    if kind != "TranslationTransform":
        transform.SetCenter([float(value) for value in entries["CenterOfRotationPoint"]])
    if kind == "EulerTransform":
        transform.SetComputeZYX(entries.get("ComputeZYX") == ["true"])
    if len(entries["TransformParameters"]) != transform.GetNumberOfParameters():
        raise ValueError("the parameters do not fit the transform")
    transform.SetParameters([float(value) for value in entries["TransformParameters"]])
    return transform


def _elastix_grid(entries: dict[str, list[str]], prefix: str) -> Grid:
    size, spacing, origin = (np.array(entries[prefix + name], float) for name in ("Size", "Spacing", "Origin"))
    by_columns = np.array(entries.get(f"{prefix}Direction", np.eye(3)), float).reshape(3, 3)
    return Grid(size, spacing, origin, by_columns.T)


def _for_transformix(reason: str) -> InputError:
    return InputError(f"This Elastix file {reason}. Write its field with transformix -def all, and give that.")
