"""The report on a `modulus` job."""

from collections.abc import Sequence

from smoothcert.jobs.modulus.schema import ModulusPoint, ModulusResult
from smoothcert.report.document import Axis, Column, Figure, Report, Section, Series, Table, Tile
from smoothcert.report.sources import JobSource
from smoothcert.results.wording import DOWN, NORMS, counted, given, number, percent, sure

SEARCH_CAVEAT = "The image distances. A search finds a supremum from below, so the true values may be larger."


def report(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    result = source.result(ModulusResult)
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
        not_guaranteed=[
            SEARCH_CAVEAT,
            "Anything about a classifier. A generator_bound job turns this into a limit on one.",
        ],
        tiles=[
            Tile(number(middle.mean), f"mean, at latent radius {given(middle.latent_radius)}", "estimate"),
            Tile(number(middle.maximum, DOWN), f"largest of {counted(result.samples, 'latent')}", "estimate"),
            Tile(number(result.mean_image_norm), "mean image norm"),
            Tile(number(result.mean_latent_norm), "mean latent norm"),
        ],
        sections=[modulus_section(result.curve, result.norm, result.confidence)],
    )


def modulus_section(curve: Sequence[ModulusPoint], norm: str, confidence: float) -> Section:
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
