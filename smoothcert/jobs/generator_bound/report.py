"""The report on a `generator_bound` job."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothcert.jobs.attack.report import DISTANCES, attacks_beside
from smoothcert.jobs.attack.schema import AttackResult
from smoothcert.jobs.generator_bound.schema import (
    ConditionShares,
    GeneratorBoundRequest,
    GeneratorBoundResult,
    MeanEstimate,
    QuantileEstimate,
)
from smoothcert.jobs.modulus.report import SEARCH_CAVEAT, modulus_section
from smoothcert.report.document import Axis, Block, Cell, Column, Figure, Prose, Report, Section, Series, Table, Tile
from smoothcert.report.sources import JobSource
from smoothcert.results.wording import NORMS, UP, counted, given, number, sure
from smoothcert.theory.generator import fooled_within


def report(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    result, quantile = source.result(GeneratorBoundResult), source.request(GeneratorBoundRequest).quantile
    attack = _generated_attack(source, beside)
    """`attack` is one on the same classifier and generator, whose witnesses are set beside the limits."""
    asked, norm = next(at for at in result.quantiles if at.quantile == quantile), NORMS[result.norm]
    within = " within each class of the generator" if result.by_condition else ""
    share, tiles = f"{given(100 * quantile)}%", []
    answer = f"No limit was found for the {given(quantile)} quantile. {asked.reason or ''}"
    if asked.estimate is not None:
        answer = (
            f"Whatever the classifier, if it has these class shares{within}, an estimated {share} or more of generated "
            f"images lie within {norm} distance {number(asked.estimate, UP)} of another class."
        )
        tiles.append(Tile(number(asked.estimate, UP), f"limit for {share} of the images", "estimate"))
    for value, label in (
        (asked.latent_estimate, "the same, in latent space"),
        (result.mean.estimate, "limit on the mean distance"),
    ):
        if value is not None:
            tiles.append(Tile(number(value, UP), label, "estimate"))
    not_guaranteed = [
        SEARCH_CAVEAT,
        "Any robustness. These are limits from above, and a classifier may be far below them.",
    ]
    if result.mean.modulus == "assumed":
        not_guaranteed.append("The limit on the mean. It assumes that the largest sampled modulus holds everywhere.")
    return Report(
        title="Limits for any classifier",
        subject=f"{source.subject} · {counted(len(result.class_probabilities), 'class')}",
        answer=answer,
        guaranteed=[
            "The limits in latent space follow from the class shares alone (Fawzi et al., 2018), for data that the "
            f"generator makes. Measured shares are bounded with {sure(result.confidence)}."
        ],
        not_guaranteed=not_guaranteed,
        tiles=[*tiles, Tile(number(result.mean_image_norm), "mean image norm")],
        sections=[
            Section("Distance to another class", _limits(result, attack)),
            modulus_section(result.curve, result.norm, result.confidence),
            Section("Class shares", [*_fooled(result), _shares(result)]),
        ],
    )


def _limits(result: GeneratorBoundResult, attack: AttackResult | None) -> list[Block]:
    columns = [Column("Figure", "text")]
    titles = ("Between images", "Over the mean norm", "Between latents", "Over the latent norm")
    columns += [Column(title, claim="estimate", rounding=UP) for title in titles]
    names = [*(f"{given(at.quantile)} quantile" for at in result.quantiles), "Mean"]
    figures: list[QuantileEstimate | MeanEstimate] = [*result.quantiles, result.mean]
    rows: list[list[Cell]] = [
        [name, at.estimate, at.estimate_normalized, at.latent_estimate, at.latent_estimate_normalized]
        for name, at in zip(names, figures, strict=True)
    ]
    for distance, summary in attack.witnesses.items() if attack else ():
        columns.append(Column(DISTANCES[distance].capitalize(), claim="witness"))
        found = {at.quantile: at.witness for at in summary.quantiles}
        for row, value in zip(
            rows, [*(found.get(at.quantile) for at in result.quantiles), summary.mean_witness], strict=True
        ):
            row.append(value)
    caption = "Quantiles are of the distance within the generator's range. The mean is of the distance to any image"
    if result.mean.wasserstein_estimate is not None:
        caption += f", and includes {number(result.mean.wasserstein_estimate, UP)} for the gap to real data"
    table = Table("limits", "The most that any classifier can have", columns, rows, f"{caption}.")
    reasons = list(dict.fromkeys(at.reason for at in figures if at.reason))
    return [table, Prose(reasons)] if reasons else [table]


def _fooled(result: GeneratorBoundResult) -> list[Figure]:
    upper = np.array([each.class_upper_bounds for each in result.by_condition or ()] or [result.class_upper_bounds])
    if upper.max(1).min() >= 1:
        return []
    radii = np.linspace(0, 3, 61)
    shares = [fooled_within(shares=upper, latent_radius=radius) for radius in radii]
    series = [Series("at least, by Theorem 1", radii, shares, "estimate")]
    return [
        Figure("fooled", "Images with another class nearby", Axis("Latent distance"), Axis("Images", "share"), series)
    ]


def _shares(result: GeneratorBoundResult) -> Table:
    if result.by_condition:
        return _shares_by_condition(result.by_condition)
    columns = [Column("Class", "index"), Column("Share", "percent"), Column("At most", "percent", rounding=UP)]
    rows = [
        [at, *pair] for at, pair in enumerate(zip(result.class_probabilities, result.class_upper_bounds, strict=True))
    ]
    return Table("shares", "Of generated images", columns, rows, "The limits use the last column.")


def _shares_by_condition(conditions: Sequence[ConditionShares]) -> Table:
    columns = [Column("Generator's class", "index"), Column("Likeliest answer", "index"), Column("Share", "percent")]
    columns.append(Column("At most", "percent", rounding=UP))
    rows: list[list[Cell]] = []
    for condition, each in enumerate(conditions):
        top = int(np.argmax(each.class_probabilities))
        rows.append([condition, top, each.class_probabilities[top], each.class_upper_bounds[top]])
    caption = "The limits use the shares of all answers within each class, and are averaged over the classes."
    return Table("shares", "Within each class of the generator", columns, rows, caption)


def _generated_attack(source: JobSource, beside: Sequence[JobSource]) -> AttackResult | None:
    results: list[Any] = [one.job.result for one in attacks_beside(source, beside, "classifier", "model", "generator")]
    return next((result for result in results if result.norm == source.provenance.request["norm"]), None)
