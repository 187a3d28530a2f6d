"""The curves and shaded stretches of the signals' plot. Nothing here touches the scene."""

from collections.abc import Mapping

import numpy as np
from slicer.i18n import tr as _

from organmotion.core.cine import Trace
from organmotion.panels.plot import BLUE, GREEN, GREY, RED, Curve, Span, spans_where
from organmotion.signals.edges import LEAST_MATCH
from organmotion.surrogate.external import external_values
from organmotion.surrogate.preprocessing import CineDataset

KINDS = {"diaphragm": _("Diaphragm"), "skin": _("Skin")}
KIND_COLOURS = {"diaphragm": BLUE, "skin": GREEN}
_BREATHING = _("Breathing")


def edgeCurves(dataset: CineDataset) -> list[Curve]:
    """The diaphragm's and the skin's signals, or without either the breathing depth. It may run in another thread."""
    cine, curves = dataset.surrogate, []
    for kind, edge in dataset.edges.items():
        valuesMm, matches = edge.measure(cine.frames[:, 0])
        valuesMm[matches < LEAST_MATCH] = np.nan
        curves.append(Curve(KINDS[kind], cine.times_s, valuesMm, KIND_COLOURS[kind]))
    return curves or [Curve(_BREATHING, cine.times_s, dataset.surrogate_depth.depths_mm(cine.frames[:, 0]))]


def externalCurves(traces: Mapping[str, Trace], like: Curve) -> list[Curve]:
    """The external signals, scaled to the size of another curve, so that the user can line them up."""
    curves = []
    for name, values in external_values(traces, like.times_s).items():
        scaled = (values - values.mean()) * np.nanstd(like.values) / (values.std() or 1)
        curves.append(Curve(_("{0}, scaled").format(name), like.times_s, scaled, GREY))
    return curves


def frameSpans(dataset: CineDataset, *, isNavigator: bool) -> list[Span]:
    """A navigator has no test frames: single slices are held out throughout."""
    timesS, frames = dataset.motion.times_s, np.arange(len(dataset.motion))
    return [
        *spans_where(_("Test"), timesS, (frames > dataset.building[-1]) & (not isNavigator)),
        *spans_where(_("Dropped"), timesS, np.isin(frames, list(dataset.dropped)), RED),
    ]
