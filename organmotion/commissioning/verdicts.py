"""Verdicts and warnings that follow from an evaluation's scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from organmotion.commissioning.result import ALL_ORGANS, HIGH_DOSE, MAIN_METRICS, NO_REGISTRATION, Verdict
from organmotion.commissioning.scoring import Scores, values_of
from organmotion.evaluation.tolerances import Tolerances, worst


def verdicts_on(
    by_phase: Mapping[tuple[str, str], Sequence[Scores]], organs: Sequence[str], tolerances: Tolerances
) -> Iterator[Verdict]:
    """For each moving organ and the high-dose region, in the worst phase: a mean over phases would hide errors."""
    for (name, structure), scores in by_phase.items():
        for metric in Tolerances.described() if structure in (*organs, HIGH_DOSE) else ():
            if values := values_of(scores, metric):
                value = worst(metric, values)
                baseline = worst(metric, values_of(by_phase[NO_REGISTRATION, structure], metric) or [0])
                verdict = tolerances.verdict(metric, value, baseline)
                yield Verdict(name, structure, metric, value, baseline, getattr(tolerances, metric), verdict)


def failure_warnings(pooled: Mapping[tuple[str, str], Scores], organs: Sequence[str]) -> Iterator[str]:
    """Of folding, of missing dose, and of methods that are no better than no registration."""
    useless_in: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (name, structure), score in pooled.items():
        baseline, unknown = pooled[NO_REGISTRATION, structure], score.get("dose_unknown_percent", 0)
        if structure == ALL_ORGANS and score.get("folded_percent", 0) > 0:
            yield f"{name} folds in {score['folded_percent']:.2g}% of the organs' voxels."
        if structure not in organs:
            continue
        if name == NO_REGISTRATION and unknown > 1:
            yield f"{unknown:.0f}% of the {structure} lies outside the dose grid, and is left out of its dose."
        if unknown > baseline.get("dose_unknown_percent", 0) + 5:
            yield f"{name} gives no dose for {unknown:.0f}% of the {structure}."
        metric = next((metric for metric in ("tre_volume_mean_mm", *MAIN_METRICS) if metric in score), None)
        if name != NO_REGISTRATION and metric and not score[metric] < 0.99 * baseline[metric]:
            advice = "overlay and direction" if metric.startswith("tre") else "phase, and which image it lies on"
            useless_in[name, advice].append(structure)
    for (name, advice), kinds in useless_in.items():
        yield f"{name} is no better than no registration in the {', '.join(kinds)}. Check its {advice}."
