"""Verdicts and warnings that follow from an evaluation's scores."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from organmotion.commissioning.conclusions import BODY, COVERED, DOSE_LIMIT, FOLDS, Verdict
from organmotion.commissioning.result import HIGH_DOSE, JUDGED_BY, MAIN_METRICS, NO_REGISTRATION, LimitRow
from organmotion.commissioning.scoring import Scores, values_of
from organmotion.evaluation.tolerances import FAIL, INCOMPLETE, NOT_JUDGED, Tolerances, worst

LEAST_COVERED_PERCENT = 99.0
_OF_THE_BODY = (FOLDS, "tre_p95_mm", "tre_max_mm")


def verdicts_on(
    by_phase: Mapping[tuple[str, str], Sequence[Scores]],
    segments: Collection[str],
    organs: Collection[str],
    tolerances: Tolerances,
) -> Iterator[Verdict]:
    """For each segment and the high-dose region, in the worst phase: a mean over phases would hide errors.

    The whole body is judged for folds and by its 95th percentile. Its largest error and its coverage are only noted.
    Local DWE is judged in the moving organs and the high dose. Elsewhere it is mostly that of a penumbra, where half a
    millimetre is 5%, so global DWE alone is judged.
    """
    for (name, structure), scores in by_phase.items():
        is_judged = structure in segments or structure == HIGH_DOSE
        for metric in Tolerances.described() if is_judged else _OF_THE_BODY * (structure == BODY):
            if metric == "dwe_mean_percent" and structure not in (*organs, HIGH_DOSE):
                continue
            if values := values_of(scores, measured := JUDGED_BY.get(metric, metric)):
                value = worst(metric, values)
                baseline = worst(metric, values_of(by_phase[NO_REGISTRATION, structure], measured) or [0])
                verdict = tolerances.verdict(metric, value, baseline)
                if (structure, metric) == (BODY, "tre_max_mm") and verdict == FAIL:
                    verdict = NOT_JUDGED
                yield Verdict(name, structure, metric, value, baseline, getattr(tolerances, metric), verdict)
        covered = min(values_of(scores, COVERED), default=100)
        if covered < LEAST_COVERED_PERCENT and (is_judged or structure == BODY):
            verdict = INCOMPLETE if is_judged else NOT_JUDGED
            yield Verdict(name, structure, COVERED, covered, 100, LEAST_COVERED_PERCENT, verdict)


def limit_verdicts(rows: Sequence[LimitRow], tolerances: Tolerances) -> Iterator[Verdict]:
    """A method fails if it misses the dose at a limit, or calls a limit met that is truly broken."""
    baselines = {(row.structure, row.limit): row.error_percent for row in rows if row.method == NO_REGISTRATION}
    for row in rows:
        errors = row.error_percent, baselines[row.structure, row.limit]
        verdict = FAIL if row.hides_a_breach else tolerances.verdict(DOSE_LIMIT, *errors)
        verdict = INCOMPLETE if math.isnan(row.error_percent) else verdict
        verdict = verdict if row.known_percent else NOT_JUDGED
        yield Verdict(row.method, row.structure, row.limit, *errors, tolerances.dose_limit_error_percent, verdict)


def failure_warnings(
    pooled: Mapping[tuple[str, str], Scores], organs: Sequence[str], is_cropped: bool
) -> Iterator[str]:
    """Of missing dose, and of methods that are no better than no registration.

    If the phase's image `is_cropped`, as when tissue leaves it, dose is unknown for that reason too.
    """
    useless_in: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (name, structure), score in pooled.items():
        if structure not in organs:
            continue
        baseline, unknown = pooled[NO_REGISTRATION, structure], score.get("dose_unknown_percent", 0)
        if name == NO_REGISTRATION and unknown > 1 and not is_cropped:
            yield f"{unknown:.0f}% of the {structure} lies outside the dose grid, and is left out of its dose."
        if unknown > baseline.get("dose_unknown_percent", 0) + 5:
            yield f"{name} gives no dose for {unknown:.0f}% of the {structure}."
        metric = next((metric for metric in MAIN_METRICS if metric in score and metric in baseline), None)
        if name != NO_REGISTRATION and metric and not score[metric] < 0.99 * baseline[metric]:
            advice = "overlay and direction" if metric.startswith("tre") else "phase, and which image it lies on"
            useless_in[name, advice].append(structure)
    for (name, advice), kinds in useless_in.items():
        yield f"{name} is no better than no registration in the {', '.join(kinds)}. Check its {advice}."
