"""What a `smoothing_bound` job adds to its certificates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from smoothcert.jobs.certify.report import report as certify_report
from smoothcert.jobs.smoothing_bound.schema import MeanGap, SmoothingBoundResult, SmoothingBoundRow
from smoothcert.report.document import Axis, Cell, Column, Figure, Prose, Report, Section, Table, Tile
from smoothcert.report.sections.side_by_side import CEILING_NAMES, ORDERS, ceiling_series
from smoothcert.report.sources import JobSource
from smoothcert.results.wording import DOWN, NORMS, UP, capital, counted, number
from smoothcert.schemas.smoothing_query import Ceilings
from smoothcert.theory.ceilings import CEILINGS, evaluate

CEILING_IS_NO_BOUND = "That true robustness is below a ceiling. A ceiling limits certificates, not the classifier."
_SLACK = 1e-8
"""A smaller gap is only what keeps each figure on its safe side."""
_CAUSES = {
    "draws": "the number of draws",
    "model": "the model",
    "dimension": "the dimension",
    "noise": "the noise",
    "radii": "the request",
}


def lowest(ceilings: Ceilings) -> float | None:
    return min((value for _, value in ceilings if value is not None), default=None)


def report(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    result, rows = source.result(SmoothingBoundResult), source.rows(SmoothingBoundRow)
    certified = certify_report(source, radii, beside)
    """The certification's report, turned to the question of why its radii are no larger."""
    answer = f"What most often holds a radius down is {_CAUSES[result.diagnosis.limited_by]}."
    tiles = list(certified.tiles[:1])
    if result.mean.certificate is not None and (gap := lowest(result.mean.gap)) is not None:
        certificate, ceiling = number(result.mean.certificate, DOWN), number(result.mean.certificate + gap, UP)
        answer += (
            f" The {counted(result.mean.inputs, 'certified input')} have a mean radius of {certificate}, and the "
            f"same bounds on their top classes' vote rates could by themselves certify no more than {ceiling}."
        )
        tiles += [Tile(certificate, "mean radius, where certified", "certificate")]
        tiles += [Tile(ceiling, "mean of the lowest ceiling", "ceiling")]
    accuracy, *classes, each_input, limits = certified.sections
    ceilings = Section(
        "Every ceiling", [_against_rate(result), _means(result.mean), _inputs(rows), *_r_x(result, rows)]
    )
    return replace(
        certified,
        title="Certificates and ceilings",
        answer=answer,
        tiles=[*tiles, *certified.tiles[-2:]],
        guaranteed=[
            *certified.guaranteed,
            "No certificate that uses only the top class's vote rate can pass a ceiling.",
        ],
        not_guaranteed=[CEILING_IS_NO_BOUND, *certified.not_guaranteed],
        sections=[limits, each_input, ceilings, accuracy, *classes],
    )


def _against_rate(result: SmoothingBoundResult) -> Figure:
    request = result.certification
    noise, order = request.noise_at(request.sigma, result.dimension), ORDERS[request.norm]
    rates = special.expit(np.linspace(0.04, special.logit(0.99999), 40))
    ceilings = {name: evaluate(each, p=rates, noise=noise, order=order).values for name, each in CEILINGS.items()}
    series, tight = ceiling_series(rates, noise.radii(rates, order), ceilings)
    axes = Axis("Vote rate", "rate"), Axis(f"{NORMS[request.norm]} radius", "log")
    caption = f"For this noise, among {result.dimension:,} coordinates. The model decides only the vote rate. {tight}"
    return Figure("ceilings", "Certificate and ceilings against the vote rate", *axes, series, caption.strip())


def _means(mean: MeanGap) -> Table:
    columns = [Column("Ceiling", "text"), Column("Mean"), Column("Above the certificate")]
    certificate = mean.certificate or 0
    rows: list[list[Cell]] = [
        [capital(CEILING_NAMES[name]), None, None]
        if gap is None
        else [capital(CEILING_NAMES[name]), certificate + gap, gap if gap > _SLACK * certificate else 0]
        for name, gap in mean.gap
    ]
    caption = " ".join(dict.fromkeys([f"Over {counted(mean.inputs, 'certified input')}.", *mean.reasons.values()]))
    return Table("ceilings", "Mean ceilings", columns, rows, caption, "ceiling")


def _inputs(rows: Sequence[SmoothingBoundRow]) -> Table:
    columns = [
        Column("Input", "index"),
        Column("Vote rate, at least", rounding=DOWN),
        Column("Top rate, at most", rounding=UP),
        Column("Radius", claim="certificate"),
        Column("From the lower rate", claim="ceiling"),
        Column("From unlimited draws", claim="ceiling"),
        Column("From R_x", claim="ceiling"),
        Column("Limited by", "text", "estimate"),
    ]
    lines: list[list[Cell]] = [
        [
            *(row.index, row.p_lower, row.p_upper, row.radius),
            *(lowest(row.at_p_lower.ceilings), lowest(row.at_p_upper.ceilings), row.tail.wu_rx, row.limited_by),
        ]
        for row in rows
    ]
    caption = (
        "The lowest ceiling at each of the two rates. The lower is that of the class that was chosen, right or wrong, "
        "and the upper is that of the top class. "
        "There is none without a majority, or from unlimited draws when every vote agreed."
    )
    return Table("inputs", "Each input", columns, lines, caption)


def _r_x(result: SmoothingBoundResult, rows: Sequence[SmoothingBoundRow]) -> list[Prose]:
    if not result.r_x_draws:
        return []
    found = (
        "R_x is the length of noise beyond which the class has under half of the votes. It was found for "
        f"{result.r_x_found:,} of {counted(len(rows), 'input')}. It need not exist, and a linear classifier has none."
    )
    return [Prose([found])]
