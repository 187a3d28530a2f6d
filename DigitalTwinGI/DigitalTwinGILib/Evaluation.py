"""An evaluation in the scene: the tables, the heatmaps of each method, and the checks of one registration."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from organmotion.anatomy.gi_organs import KINDS
from organmotion.commissioning.conclusions import COVERED, Verdict, hardness, overall, reasons
from organmotion.commissioning.result import JUDGED_BY, NO_REGISTRATION, REGIONS, TRUTH, Evaluation
from organmotion.core.errors import InputError
from organmotion.core.motion import Motion
from organmotion.evaluation.errors import place_of_largest
from organmotion.evaluation.measures import TITLES
from organmotion.evaluation.tolerances import FAIL, INCOMPLETE, NOT_DISCRIMINATING, PASS, Tolerances
from organmotion.learning.settings import NETWORKS
from organmotion.registration.methods import METHODS
from organmotion.runs.result import load_run
from organmotion.scene import meshes, views
from organmotion.scene.group import Group
from organmotion.scene.heatmaps import Heatmaps, error_scale, signed_scale
from organmotion.scene.registration_check import add_jacobian, add_overlay
from organmotion.scene.segmentations import SEGMENTATION, set_structures, show_as_surfaces
from organmotion.scene.space import Node
from organmotion.scene.state import State
from organmotion.scene.tables import TABLE, set_table, table_of
from organmotion.scene.volumes import SCALAR_VOLUME, image_of, set_image
from organmotion.scene.waiting import in_background, waiting
from organmotion.twin.settings import BAG

ERROR, DOSE_ERROR, OVERLAY, JACOBIAN, SCAN = VIEWS = ("error", "dose", "overlay", "jacobian", "scan")
_MAPS = {ERROR: "rmse", DOSE_ERROR: "dose_error", OVERLAY: "registered", JACOBIAN: "jacobian"}


def methodTitle(method: str) -> str:
    """What was supplied keeps the name that it was given."""
    return METHODS[method].title if method in METHODS else _("No registration") if method == NO_REGISTRATION else method


def measureTitle(metric: str) -> str:
    """Of a tolerance's measure. A dose limit is its own title."""
    return TITLES.get(JUDGED_BY.get(metric, metric), metric)


def verdictWord(verdict: str) -> str:
    words = {PASS: _("pass"), FAIL: _("fail"), INCOMPLETE: _("incomplete"), NOT_DISCRIMINATING: _("neither")}
    return words.get(verdict, verdict)


def isFreeName(name: str) -> bool:
    """Whether what another system made can go by this name, in the command and in the table."""
    builtIn = (NO_REGISTRATION, TRUTH, *METHODS)
    return name == name.strip() and "=" not in name and name not in ("", *builtIn, *map(methodTitle, builtIn))


class EvaluationScene:
    def __init__(self, state: State, folder: Callable[[], Path | None]) -> None:
        self._state, self._folder = state, folder
        self.group = Group(state, "evaluation", _("Twin evaluation"))
        self.heatmaps = Heatmaps(self.group, "error")
        self.doseHeatmaps = Heatmaps(self.group, "dose")

    @property
    def methods(self) -> list[str]:
        return list(self._state["evaluatedViews"]) if self.group["table"] else []

    def viewsOf(self, method: str) -> list[str]:
        """The most useful first. Contours alone allow no map, and so only the scan."""
        return self._state["evaluatedViews"][method] if method in self.methods else []

    def measures(self) -> list[str]:
        return table_of(self.group["table"])[0][2:]

    def verdicts(self, method: str) -> list[Verdict]:
        """Each `method` in them is a title."""
        rows = map(Verdict._make, table_of(self.group["verdicts"])[1] if self.group["verdicts"] else [])
        metrics = {measureTitle(metric): metric for metric in (*Tolerances.described(), COVERED)}
        own = (row for row in rows if row.method == methodTitle(method))
        return [row._replace(metric=metrics.get(row.metric, row.metric)) for row in own]

    def verdict(self, method: str) -> str:
        return overall(self.verdicts(method))

    def comparison(self, measure: str) -> tuple[list[str], list[list[Any]]]:
        """One measure, marked against its tolerance, and the verdict on all measures.

        There is a row for each method, a column for each organ, and one for the worst of the other segments.
        """
        header, rows = table_of(self.group["table"])
        values = {(row[1], row[0]): value for row in rows if not math.isnan(value := row[header.index(measure)])}
        having = list(dict.fromkeys(structure for _method, structure in values))
        columns = {name: [name] for name in having if name in (*KINDS, BAG)} or {name: [name] for name in having[:3]}
        if others := [name for name in having if name not in (*columns, *REGIONS)]:
            columns[_("others")] = others
        worst = min if measure in map(TITLES.get, ("dice", "jacobian_min", COVERED)) else partial(max, key=abs)
        compared = []
        for method in self.methods:
            title, verdicts = methodTitle(method), self.verdicts(method)
            judged = {row.structure: row for row in verdicts if measureTitle(row.metric) == measure}
            cells = []
            for names in columns.values():
                own = [judged[name] for name in names if name in judged]
                numbers = [row.value for row in own] or [
                    values[title, name] for name in names if (title, name) in values
                ]
                mark = " ✗" if any(row.verdict in (FAIL, INCOMPLETE) for row in own) else " ✓"
                is_marked = own and method != NO_REGISTRATION
                cells.append(f"{worst(numbers):.2f}{mark}" if is_marked else worst(numbers, default=math.nan))
            star = " *" * (method in self._state["notIndependent"])
            compared.append([title + star, *cells, "" if method == NO_REGISTRATION else verdictWord(overall(verdicts))])
        return ["", *columns, _("Verdict")], compared

    def reasons(self, method: str) -> str:
        """Why the method has its verdict. For no registration, whether the test was hard enough."""
        if not self.group["verdicts"]:
            return ""
        rows = self.verdicts(method)
        return hardness(rows) if method == NO_REGISTRATION else f"{overall(rows).capitalize()}. {reasons(rows)}"

    def independence(self, method: str) -> str:
        """For a network. One with no star is not thereby independent."""
        if method in self._state["notIndependent"]:
            return _("* Not independent: it was trained on this patient.")
        if method in NETWORKS:
            return _("This scan was not recognised from its training. Rule out other scans of this patient yourself.")
        return ""

    def load(self, folder: Path, twin: Motion, organs: list[str], like: Node) -> None:
        """`organs` names the twin's moving segments, and `like` is a volume whose grey window to use."""
        run = load_run(folder)
        having = {view: run.methods_with(content) for view, content in _MAPS.items()} | {SCAN: run.methods}
        errors = {methodTitle(method): in_background(run.rmse, method) for method in having[ERROR]}
        doseErrors = {methodTitle(method): in_background(run.dose_error, method) for method in having[DOSE_ERROR]}
        surface = meshes.joined(meshes.mask_mesh(twin.structures.mask(name)) for name in organs)
        self.group.clear()
        set_table(self.group.add("table", TABLE, _("Registration metrics")), *_table(run))
        set_table(self.group.add("verdicts", TABLE, _("Registration verdicts")), *_verdictTable(run))
        set_image(self.group.add("reference", SCALAR_VOLUME, _("Twin reference")), twin.reference, like=like)
        contours = self.group.add("contours", SEGMENTATION, _("Twin reference contours"))
        show_as_surfaces(set_structures(contours, twin.structures, organs)).SetVisibility3D(False)
        self.heatmaps.add(errors, _("RMSE"), run.legend, error_scale(run.rmse_scale_mm), surface)
        if doseErrors:
            scale = signed_scale(run.dose_scale_gy)
            self.doseHeatmaps.add(doseErrors, _("Dose error"), run.dose_legend, scale, meshes.joined([surface]))
        self._state["evaluatedViews"] = {m: [view for view in VIEWS if m in having[view]] for m in run.methods}
        self._state["method"] = method = run.methods[min(1, len(run.methods) - 1)]
        self._state["notIndependent"] = run.not_independent
        self._state["evaluationWarnings"] = run.warnings
        own = {metric for each, _structure, metric in run.metrics if each == method}
        if self._state["measure"] not in (measures := [TITLES[name] for name in TITLES if name in own]):
            self._state["measure"] = next(iter(measures), None)
        if method in run.worst_places_mm:
            views.jump_slices(run.worst_places_mm[method])
        elif shown := doseErrors.get(methodTitle(method)):
            views.jump_slices(place_of_largest(shown))

    def arrange(self, view: str) -> None:
        title = methodTitle(self._state["method"] or "")
        check = self._check(view, title) if view in (OVERLAY, JACOBIAN) else None
        error = self.heatmaps.select(title if view in VIEWS and view != DOSE_ERROR else None)
        doseError = self.doseHeatmaps.select(title if view == DOSE_ERROR else None)
        self.group.set_visible("contours", view in VIEWS and view != OVERLAY)
        if view in VIEWS:
            over = {ERROR: error, DOSE_ERROR: doseError}.get(view, check)
            views.show_in_slices(self.group["reference"], over, opacity=1 if view == OVERLAY else 0.7)

    def _check(self, view: str, title: str) -> Node:
        """These are large and seldom wanted, so the scene holds only the last that was asked for."""
        if (folder := self._folder()) is None or not (reference := self.group["reference"]):
            raise InputError(_("The evaluation's folder or its reference volume has gone. Register again."))
        run, method = load_run(folder), self._state["method"]
        with waiting(_("Reading the registration")):
            if view == JACOBIAN:
                return add_jacobian(self.group, title, in_background(run.jacobian, method))
            registered = in_background(run.registered, method)
            return add_overlay(self.group, title, image_of(reference), registered, like=reference)


def _table(run: Evaluation) -> tuple[list[str], list[list[Any]]]:
    measured = {metric for _method, _structure, metric in run.metrics}
    metrics = [name for name in TITLES if name in measured]
    rows = [
        [structure, methodTitle(method), *(run.metrics.get((method, structure, name), math.nan) for name in metrics)]
        for structure in run.structures
        for method in run.methods
    ]
    return [_("Structure"), _("Method"), *(TITLES[name] for name in metrics)], rows


def _verdictTable(run: Evaluation) -> tuple[list[str], list[Verdict]]:
    header = [_("Method"), _("Structure"), _("Measure"), _("Value"), _("No registration"), _("Tolerance"), _("Verdict")]
    return header, [
        row._replace(method=methodTitle(row.method), metric=measureTitle(row.metric)) for row in run.verdicts
    ]
