"""Several curves together: the σ of a sweep, or jobs and logs."""

from collections.abc import Sequence

from smoothcert.errors import InputError
from smoothcert.jobs.certify.report import DASH, FAIR_SAMPLE, OTHER_CHANGES, PLAIN_MODEL, UNCERTIFIED
from smoothcert.report.curves import Curve, accuracy_figure, default_radii, radius_name, share_name, typical_radius
from smoothcert.report.document import Cell, Column, Prose, Report, Section, Table
from smoothcert.results.compare import compare
from smoothcert.results.saved import SavedJob
from smoothcert.results.wording import DOWN, LEAST_P_VALUE, NORMS, UP, counted, given, percent, sure
from smoothcert.schemas.gate import CompareQuery
from smoothcert.schemas.scales import same_scales

_LOGS = (
    "Anything in a log. It has no counts to check, and records neither α nor the norm. Its radii may have been rounded "
    "up, and it gives no bound on unseen data."
)


def accuracy_section(curves: Sequence[Curve], radii: Sequence[float]) -> Section:
    """With the table that papers print: a row for each run, and a column for each radius."""
    at = [Column(f"r = {given(radius)}", "percent") for radius in radii]
    columns = [Column("Run", "text"), *at, Column("Average radius"), Column("Inputs", "count")]
    rows: list[list[Cell]] = [[one.name, *map(one.share, radii), one.average, one.inputs] for one in curves]
    caption = "Shares of all inputs, abstentions included. Wrong and abstained inputs count as 0 in the average."
    if any(curve.decided for curve in curves):
        caption += " A job with radii averages over those alone, so its average is lower."
    if not all(curve.speaks_of(radius) for curve in curves for radius in radii):
        caption += f" {DASH}"
    title = f"{share_name(curves)} at each {radius_name(curves).replace('R', 'r').replace('Sc', 'sc')}"
    tables = [Table("accuracy", title, columns, rows, caption, "certificate")]
    if bounded := [curve for curve in curves if curve.bounded]:
        rows = [[one.name, *map(one.lower_bound, radii), 100 * one.confidence] for one in bounded]
        columns = [Column("Run", "text"), *at, Column("Confidence, %", "given")]
        tables.append(Table("lower-bounds", "On unseen data, at least", columns, rows, claim="certificate"))
    return Section(share_name(curves), [accuracy_figure(curves), *tables])


def comparison_report(curves: Sequence[Curve], radii: Sequence[float] | None, jobs: Sequence[SavedJob]) -> Report:
    """`jobs` are those behind the curves; the rest are logs."""
    _check_comparable(curves)
    asked, radii = radii, radii or default_radii(curves)
    radius = typical_radius(curves, radii)
    best, *others = sorted(curves, key=lambda curve: -(curve.share(radius) or 0))
    shares = [percent(curve.share(radius) or 0, DOWN) for curve in (best, *others)]
    what = "classified correctly and certified" if best.labelled else "certified"
    if not others:
        answer = f"In this log, {shares[0]} of {counted(best.inputs, 'input')} are {what} at radius {given(radius)}."
    elif best.share(radius) == others[0].share(radius):
        answer = (
            f"At radius {given(radius)}, “{best.name}” and “{others[0].name}” tie, with {shares[0]} of inputs {what}."
        )
    else:
        answer = (
            f"At radius {given(radius)}, “{best.name}” has the most inputs {what}: {shares[0]}, "
            f"against {shares[1]} for “{others[0].name}”."
        )
    logs = sum(curve.norm is None for curve in curves)
    guaranteed = ["Each job's certificates hold for its smoothed classifier, each except with its probability α."]
    if any(curve.bounded for curve in curves):
        guaranteed.append(f"A job's lower bound on unseen data, at any one radius, {FAIR_SAMPLE}.")
    luck = ["That the leader would lead on other inputs, unless a paired test below says so."] if others else []
    sections = [accuracy_section(curves, radii)]
    if len(jobs) == len(curves) == 2:
        sections.append(_paired(curves, jobs, asked))
    kinds = [counted(count, noun) for count, noun in ((len(jobs), "job"), (logs, "log")) if count]
    return Report(
        title="Comparison" if others else "Certification log",
        subject=" and ".join(kinds) if others else best.name,
        answer=answer,
        guaranteed=guaranteed if jobs else ["The figures follow from the rows of the logs, abstentions included."],
        not_guaranteed=[*[_LOGS][:logs], *luck, PLAIN_MODEL, UNCERTIFIED, OTHER_CHANGES],
        sections=sections,
    )


def _check_comparable(curves: Sequence[Curve]) -> None:
    if len(norms := {curve.norm: curve.name for curve in curves if curve.norm}) > 1:
        found = ", ".join(f"{name} in {NORMS[norm]}" for norm, name in norms.items())
        raise InputError(f"Radii in different norms cannot share a figure: {found}. Report each norm by itself.")
    for curve in curves:
        if not same_scales(curves[0].scales, curve.scales):
            raise InputError(
                f"{curves[0].name} and {curve.name} differ in feature_scale, and so in their radii's units."
            )
    if len(kinds := {curve.labelled: curve.name for curve in curves}) > 1:
        raise InputError(f"{kinds[False]} has no labels, so it has no accuracy to set beside that of {kinds[True]}.")


def _paired(curves: Sequence[Curve], jobs: Sequence[SavedJob], radii: Sequence[float] | None) -> Section:
    title, names = "Input by input", {"first": curves[0].name, "second": curves[1].name, None: "too close to call"}
    shared = [radius for radius in radii or () if all(curve.speaks_of(radius) for curve in curves)]
    try:
        paired = compare(jobs[0], jobs[1], CompareQuery(radii=shared or None))
    except InputError as obstacle:
        return Section(title, [Prose([f"There is no paired test. {obstacle}"])])
    interval = [Column("From", "percent", rounding=DOWN), Column("To", "percent", rounding=UP)]
    columns = [
        *(Column("Radius", "given"), Column("Difference", "percent"), *interval),
        *(Column("Only the first", "count"), Column("Only the second", "count")),
        *(Column("p-value", rounding=UP), Column("Better", "text")),
    ]
    rows: list[list[Cell]] = [
        [
            *(at.radius, at.difference, at.low, at.high, at.only_first, at.only_second),
            *((None, None) if at.p_value is None else (max(at.p_value, LEAST_P_VALUE), names[at.better])),
        ]
        for at in paired.certified_accuracy or ()
    ]
    caption = f"Intervals are approximate, at {sure(paired.confidence)}. The p-values allow for the number of radii."
    blocks: list[Table | Prose] = [Table("paired", "Certified accuracy", columns, rows, caption)] if rows else []
    if mean := paired.average_radius:
        columns = [Column("Difference"), Column("From", rounding=DOWN), Column("To", rounding=UP)]
        blocks.append(Table("paired-average", "Average radius", columns, [[mean.difference, mean.low, mean.high]]))
    lead = f"On {counted(paired.inputs, 'shared input')}: “{names['second']}” less “{names['first']}”."
    return Section(title, [*blocks, Prose(paired.notes)] if paired.notes else blocks, lead, "estimate")
