"""The parts of an evaluation's report that are for the commissioning record: the verdicts and the sign-off."""

from dataclasses import asdict

from organmotion.commissioning.result import NO_REGISTRATION, Evaluation
from organmotion.evaluation.measures import TITLES
from organmotion.evaluation.tolerances import FAIL, HIGHER_IS_BETTER, NOT_DISCRIMINATING, PASS, Tolerances
from organmotion.report.page import Marked, Section, Table

_MARKS = {PASS: "good", FAIL: "bad", NOT_DISCRIMINATING: "muted"}


def verdict_section(result: Evaluation) -> Section:
    labels = [
        text or "not given" for text in (result.settings.case, result.settings.system, result.settings.system_version)
    ]
    return Section(
        "Verdict",
        Table("", ("Case", "Tested system", "Version"), [labels]),
        _summary(result),
        _measures(result),
        _tolerances(result),
        "The twin tests the motion of the gut's wall. It does not test filling, gas, or shifts of centimetres.",
    )


def signing_section(result: Evaluation) -> Section:
    versions = {"OrganMotion": result.record.product_version, **result.software}
    blanks = [Marked("", "blank")] * 3
    return Section(
        "Sign-off",
        f"Computed with {', '.join(f'{name} {version}' for name, version in versions.items())}.",
        Table("", ("", "Name", "Date", "Signature"), [("Tested by", *blanks), ("Reviewed by", *blanks)]),
    )


def _summary(result: Evaluation) -> Table:
    rows = []
    for method in result.methods:
        returned = result.returned.get(method, {})
        read = (f"{role} ({how if 'field' in role else f'on the {how}'})" for role, how in returned.items())
        source = ", ".join(read) or ("no registration" if method == NO_REGISTRATION else "registered here")
        source += "; not independent: trained on this patient" if method in result.not_independent else ""
        verdicts = [row.verdict for row in result.verdicts if row.method == method]
        verdict = result.verdict(method)
        rows.append((method, source, Marked(verdict, _MARKS[verdict]), *map(verdicts.count, _MARKS)))
    caption = (
        "A method fails if any measure does. A measure that is also met with no registration is not discriminating, "
        "and does not count as a pass. A warped image alone has no measure with a tolerance."
    )
    return Table(caption, ("Method", "Scored from", "Verdict", "Passed", "Failed", "Not discriminating"), rows)


def _measures(result: Evaluation) -> Table:
    found = {(row.method, row.structure, row.metric): row for row in result.verdicts}
    metrics = [metric for metric in Tolerances.described() if any(row.metric == metric for row in result.verdicts)]
    rows = []
    for structure in dict.fromkeys(row.structure for row in result.verdicts):
        for method in result.methods:
            own = [found.get((method, structure, metric)) for metric in metrics]
            if any(own):
                cells = (
                    Marked(f"{row.value:z.2f}\n{row.verdict}", f"{_MARKS[row.verdict]} judged") if row else "–"
                    for row in own
                )
                rows.append((structure, method, *cells))
    caption = (
        f"Each measure in {result.states if len(result.phases) == 1 else 'its worst phase'}. "
        "The mean distance is the mean distance to agreement between the surfaces."
    )
    return Table(caption, ("Structure", "Method", *(TITLES[metric] for metric in metrics)), rows)


def _tolerances(result: Evaluation) -> Table:
    usual = Tolerances.described()
    rows = [
        (
            TITLES[metric],
            f"{('at least' if limit else 'above') if metric in HIGHER_IS_BETTER else 'at most'} {limit:g}",
            usual[metric].help
            if limit == usual[metric].default
            else f"Set by the user; the default is {usual[metric].default:g}",
        )
        for metric, limit in asdict(result.settings.tolerances).items()
    ]
    caption = "These values are commonly quoted, but none are agreed. Check them against your own protocol."
    return Table(caption, ("Measure", "Tolerance", "Source"), rows)
