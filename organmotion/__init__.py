"""Known, modelled and predicted organ motion for radiotherapy research.

The public names load on first use: Slicer's own process must be able to import the package without numba.
"""

from typing import Any

from organmotion.version import VERSION as __version__

_PUBLIC = {
    "api.commissioning": ("evaluate_twin",),
    "api.fitting": ("fit_twin",),
    "api.export": ("export",),
    "api.predict": ("carry_contours", "reconstruct_radial", "run_predictor", "train_predictor"),
    "api.predict_cine": ("run_cine_predictor", "train_cine_predictor"),
    "api.predict_drift": ("predict_drift",),
    "api.predict_simulation": ("simulate_radial_scan",),
    "api.registration": ("register",),
    "runs.result": ("load_run",),
    "api.segmentation": ("segment_organs",),
    "api.surrogate": ("apply_surrogate_model", "fit_surrogate_model"),
    "api.study": ("run_study",),
    "api.training": ("train_network",),
    "api.twin": ("build_twin",),
    "core.cine": ("Cine", "ImageSeries", "Trace"),
    "core.errors": ("OrganMotionError",),
    "core.field": ("Field",),
    "core.grid": ("Grid",),
    "core.image": ("Dose", "Image"),
    "core.motion": ("Motion",),
    "core.progress": ("Progress",),
    "core.structures": ("Structures",),
    "fields.warp": ("warp_image", "warp_structures"),
    "io.cine.read": ("read_cine", "read_cines", "read_volumes"),
    "io.cine.nrrd": ("write_cine",),
    "io.dose": ("read_dose",),
    "io.fields": ("read_field", "write_field"),
    "io.images": ("read_image", "write_image"),
    "io.phases": ("read_phases",),
    "io.kspace.read": ("open_raw",),
    "io.kspace.scan": ("RawOptions",),
    "io.segmentations": ("read_segmentation", "write_segmentation"),
    "io.traces": ("read_trace",),
    "phantom.cine": ("make_cine",),
    "phantom.torso": ("make_torso",),
}
_HOMES = {name: home for home, names in _PUBLIC.items() for name in names}
__all__ = ["__version__"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'organmotion' has no attribute {name!r}")
    return getattr(import_module(f"organmotion.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
