"""The reports on `modulus` and `generator_bound` jobs."""

from collections.abc import Sequence

import numpy as np

from smoothcert.jobs.attack.report import DISTANCES
from smoothcert.jobs.attack.schema import AttackResult
from smoothcert.jobs.generator_bound.schema import GeneratorBoundResult, MeanEstimate, QuantileEstimate
from smoothcert.jobs.modulus.schema import ModulusPoint, ModulusResult
from smoothcert.report.document import Axis, Block, Cell, Column, Figure, Prose, Report, Section, Series, Table, Tile
from smoothcert.report.sources import JobSource
from smoothcert.results.wording import DOWN, NORMS, UP, counted, given, number, percent, sure
from smoothcert.theory.generator import fooled_within

_SEARCH = "The image distances. A search finds a supremum from below, so the true values may be larger."


def modulus_report(source: JobSource, result: ModulusResult) -> Report:
    middle = result.curve[len(result.curve) // 2]
    return Report(
        title="Generator's modulus",
        subject=f"{source.subject} · {result.latent_dimension:,} latent dimensions",
        answer=(
            f"Moving a latent by {given(middle.latent_radius)} can move its image by an estimated "
            f"{number(middle.mean)} in {NORMS[result.norm]} on average, which is "
            f"{percent(middle.mean / (result.mean_image_norm or 1))} of the mean image norm."
        ),
        guaranteed=["Each distance was reached by a real pair of latents, so the true supremum is at least as large."],
        not_guaranteed=[_SEARCH, "Anything about a classifier. A generator_bound job turns this into a limit on one."],
        tiles=[
            Tile(number(middle.mean), f"mean, at latent radius {given(middle.latent_radius)}", "estimate"),
            Tile(number(middle.maximum, DOWN), f"largest of {counted(result.samples, 'latent')}", "estimate"),
            Tile(number(result.mean_image_norm), "mean image norm"),
            Tile(number(result.mean_latent_norm), "mean latent norm"),
        ],
        sections=[_modulus_section(result.curve, result.norm, result.confidence)],
    )


def _modulus_section(curve: Sequence[ModulusPoint], norm: str, confidence: float) -> Section:
    radii, levels = [point.latent_radius for point in curve], list(curve[0].quantiles)
    level = min(levels, key=lambda text: abs(float(text) - 0.5))
    intervals = [point.quantile_intervals[level] for point in curve]
    band = [each.lower for each in intervals], [each.upper for each in intervals]
    name = "median" if float(level) == 0.5 else f"{level} quantile"
    series = [
        Series(name, radii, [point.quantiles[level] for point in curve], "estimate", "marked", 0, band),
        Series("largest", radii, [point.maximum for point in curve], "estimate", "marked", 1),
    ]
    caption = f"Shading allows for the sampling of latents, at {sure(confidence)}, but not for what the search missed."
    columns = [Column("Latent radius"), Column("Mean"), *(Column(f"q = {each}") for each in levels)]
    columns += [Column("Largest", rounding=DOWN), Column("Converged", "percent", rounding=DOWN)]
    rows = [[at.latent_radius, at.mean, *at.quantiles.values(), at.maximum, at.converged] for at in curve]
    axes = Axis("Latent radius"), Axis(f"{NORMS[norm]} distance between images")
    return Section(
        "The modulus curve",
        [
            Figure("modulus", "The farthest image within a latent radius", *axes, series, caption),
            Table("modulus", "At each latent radius", columns, rows, "q: a quantile over the latents.", "estimate"),
        ],
    )


def generator_bound_report(
    source: JobSource, result: GeneratorBoundResult, quantile: float, attack: AttackResult | None
) -> Report:
    """`attack` is one on the same classifier and generator, whose witnesses are set beside the limits."""
    asked, norm = next(at for at in result.quantiles if at.quantile == quantile), NORMS[result.norm]
    share, tiles = f"{given(100 * quantile)}%", []
    answer = f"No limit was found for the {given(quantile)} quantile. {asked.reason or ''}"
    if asked.estimate is not None:
        answer = (
            f"Whatever the classifier, if it has these class shares, an estimated {share} or more of generated images "
            f"lie within {norm} distance {number(asked.estimate, UP)} of another class."
        )
        tiles.append(Tile(number(asked.estimate, UP), f"limit for {share} of the images", "estimate"))
    for value, label in (
        (asked.latent_estimate, "the same, in latent space"),
        (result.mean.estimate, "limit on the mean distance"),
    ):
        if value is not None:
            tiles.append(Tile(number(value, UP), label, "estimate"))
    not_guaranteed = [_SEARCH, "Any robustness. These are limits from above, and a classifier may be far below them."]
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
            _modulus_section(result.curve, result.norm, result.confidence),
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
    if max(result.class_upper_bounds) >= 1:
        return []
    radii = np.linspace(0, 3, 61)
    shares = [fooled_within(shares=result.class_upper_bounds, latent_radius=radius) for radius in radii]
    series = [Series("at least, by Theorem 1", radii, shares, "estimate")]
    return [
        Figure("fooled", "Images with another class nearby", Axis("Latent distance"), Axis("Images", "share"), series)
    ]


def _shares(result: GeneratorBoundResult) -> Table:
    columns = [Column("Class", "index"), Column("Share", "percent"), Column("At most", "percent", rounding=UP)]
    rows = [
        [at, *pair] for at, pair in enumerate(zip(result.class_probabilities, result.class_upper_bounds, strict=True))
    ]
    return Table("shares", "Of generated images", columns, rows, "The limits use the last column.")
