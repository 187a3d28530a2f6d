"""The parts of an evaluation's report that make it a record to file: the verdicts, and a place to sign."""

from dataclasses import asdict

from organmotion.commissioning.result import NO_REGISTRATION, EvaluationRun
from organmotion.evaluation.measures import TITLES
from organmotion.evaluation.tolerances import FAIL, HIGHER_IS_BETTER, NOT_DISCRIMINATING, PASS, SOURCES, Tolerances
from organmotion.report.page import Marked, Section, Table

_MARKS = {PASS: "good", FAIL: "bad", NOT_DISCRIMINATING: "muted"}


def verdict_section(run: EvaluationRun) -> Section:
    settings = run.record.settings
    labels = {"Case": "case", "Tested system": "system", "Version": "system_version"}
    return Section(
        "Verdict",
        Table("", list(labels), [[settings[key] or "not given" for key in labels.values()]]),
        _summary(run),
        _measures(run),
        _tolerances(run),
        "The twin tests the motion of the gut's wall. It does not test filling, gas, or shifts of centimetres.",
    )


def signing_section(run: EvaluationRun) -> Section:
    versions = {"OrganMotion": run.record.product_version, **run.record.results["software"]}
    blanks = [Marked("", "blank")] * 3
    return Section(
        "Sign-off",
        f"Computed with {', '.join(f'{name} {version}' for name, version in versions.items())}.",
        Table("", ("", "Name", "Date", "Signature"), [("Tested by", *blanks), ("Reviewed by", *blanks)]),
    )


def _summary(run: EvaluationRun) -> Table:
    rows = []
    for method in run.methods:
        returned = run.record.settings["returned"].get(method, {})
        read = (f"{role} ({how if 'field' in role else f'on the {how}'})" for role, how in returned.items())
        source = ", ".join(read) or ("no registration" if method == NO_REGISTRATION else "registered here")
        source += "; not independent: trained on this patient" if method in run.not_independent else ""
        verdicts = [row.verdict for row in run.verdicts if row.method == method]
        verdict = run.verdict(method)
        rows.append((method, source, Marked(verdict, _MARKS[verdict]), *map(verdicts.count, _MARKS)))
    caption = (
        "A method fails if any measure does. A measure that is also met with no registration is not discriminating, "
        "and earns no pass. A warped image alone has no measure with a tolerance."
    )
    return Table(caption, ("Method", "Scored from", "Verdict", "Passed", "Failed", "Not discriminating"), rows)


def _measures(run: EvaluationRun) -> Table:
    found = {(row.method, row.structure, row.metric): row for row in run.verdicts}
    metrics = [metric for metric in SOURCES if any(row.metric == metric for row in run.verdicts)]
    rows = []
    for structure in dict.fromkeys(row.structure for row in run.verdicts):
        for method in run.methods:
            own = [found.get((method, structure, metric)) for metric in metrics]
            if any(own):
                cells = (
                    Marked(f"{row.value:z.2f}\n{row.verdict}", f"{_MARKS[row.verdict]} judged") if row else "–"
                    for row in own
                )
                rows.append((structure, method, *cells))
    caption = (
        f"Each measure in {run.states if len(run.phases) == 1 else 'its worst phase'}. The mean distance is the mean "
        "distance to agreement between the surfaces."
    )
    return Table(caption, ("Structure", "Method", *(TITLES[metric] for metric in metrics)), rows)


def _tolerances(run: EvaluationRun) -> Table:
    usual = asdict(Tolerances())
    rows = [
        (
            TITLES[metric],
            f"{('at least' if limit else 'above') if metric in HIGHER_IS_BETTER else 'at most'} {limit:g}",
            SOURCES[metric] if limit == usual[metric] else f"Set by the user; the default is {usual[metric]:g}",
        )
        for metric, limit in run.record.settings["tolerances"].items()
    ]
    caption = "These are as commonly quoted, and the field has no agreed values. Check them against your own protocol."
    return Table(caption, ("Measure", "Tolerance", "Source"), rows)
