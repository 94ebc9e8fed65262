"""Wu, Bojchevski, Kuvshinov and Günnemann (2021): how far the ceilings on smoothing lie above the certificate.

python -m examples.wu /usr/share/datasets/fashion-mnist
python -m examples.wu cifar-10-python.tar.gz --full
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from examples.experiment import Experiment, script
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundRow
from smoothcert.jobs.sweep.schema import SweepResult
from smoothcert.measure.sector import SectorClassifier
from smoothcert.schemas.smoothing_query import CeilingsAt
from smoothcert.theory.ceilings import worst_sector
from smoothcert.theory.noise import make_noise

NOISY_SIGMAS = [0.01, 0.02, 0.12, 0.25, 0.5, 1.0]
INPUTS = 100
SINGLE_INPUT_DRAWS = 100_000
"""For the worst case, and for the one input that is followed over σ."""
CURVES = {
    "kumar_iid": ("Kumar, independent coordinates", "tab:red", "-"),
    "kumar_generalized_gaussian": ("Kumar, generalised Gaussian", "tab:purple", "-"),
    "wu_rx_simple": ("Wu, 5·R_x/√d", "tab:cyan", "-"),
    "wu_rx": ("Wu, R_x exact", "tab:cyan", "--"),
    "wu_simple": ("Wu, simple", "tab:blue", "-"),
    "wu": ("Wu, exact", "tab:blue", "--"),
    "certificate": ("Certificate (Cohen)", "tab:orange", "-"),
    "hayes_divergence": ("Hayes (not a ceiling)", "tab:green", ":"),
}
Point = Mapping[str, float | None]


@dataclass(frozen=True)
class Setting:
    training: dict[str, Any]
    plain_sigmas: list[float]
    n: int
    """For each of the 100 inputs."""


SMALL = Setting({"architecture": "small_cnn", "epochs": 2}, [0.01, 0.04, 0.07, 0.1], 4000)
FULL = Setting({"architecture": "cifar_resnet110", "preset": "wu"}, [step / 100 for step in range(1, 11)], 100_000)


@dataclass(frozen=True)
class Study:
    """One way to train, at each of its σ."""

    name: str
    sweep: SweepResult
    first_input: list[SmoothingBoundRow]

    @property
    def sigmas(self) -> list[float]:
        return [level.sigma for level in self.sweep.levels]


def study(experiment: Experiment, name: str, models: list[str], sigmas: list[float], n: int) -> Study:
    data = {"dataset": experiment.test}
    sweep = experiment.run(
        "sweep", models=models, sigmas=sigmas, n=n, stopping="fixed", select={"count": INPUTS}, **data
    )
    first_input = [
        experiment.run(
            "smoothing_bound", model=model, sigma=sigma, n=SINGLE_INPUT_DRAWS, select={"count": 1}, **data
        ).rows[0]
        for model, sigma in zip(models, sigmas, strict=True)
    ]
    return Study(name, sweep.result, first_input)


def point(at: CeilingsAt, certificate: float | None) -> Point:
    return {**dict(at.ceilings), **dict(at.comparison), "certificate": certificate or None}


def plot(axes: Axes, x: Sequence[float], points: Sequence[Point], marker: str = "", **settings: Any) -> None:
    for name, (label, colour, style) in CURVES.items():
        if name in points[0]:
            values = np.array([each[name] for each in points], float)  # a null figure leaves a gap
            axes.plot(x, values, label=label, color=colour, linestyle=style, marker=marker)
    axes.set(**settings)
    axes.grid(alpha=0.3)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.2 * count, 3.9), layout="constrained")
    return figure, list(figure.subplots(1, count))


def save(experiment: Experiment, name: str, figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    experiment.figure(name, figure)


def closed_forms(experiment: Experiment) -> None:
    """Figure 4 of the supplement."""

    def at(**fields: Any) -> Point:
        answer = experiment.client.smoothing_bounds(sigma=1, **fields)
        return point(answer, answer.radius)

    figure, (by_rate, *by_dimension) = panels(3)
    rates = [*np.linspace(0.51, 0.95, 23), *(1 - np.geomspace(0.04, 1e-3, 12))]
    points = [at(p=p, dimension=3072) for p in rates]
    plot(by_rate, rates, points, title="ℓ2, d = 3072", xlabel="vote rate p", ylabel="radius / σ", ylim=(0, 11))
    dimensions = [round(size) for size in np.geomspace(100, 1e7, 21)]
    for axes, (norm, name) in zip(by_dimension, [("l2", "ℓ2"), ("linf", "ℓ∞")], strict=True):
        points = [at(p=0.999, dimension=dimension, norm=norm) for dimension in dimensions]
        scales = {"xscale": "log", "yscale": "log" if norm == "linf" else "linear"}
        plot(axes, dimensions, points, title=f"{name}, p = 0.999", xlabel="dimension d", **scales)
    save(experiment, "wu-closed-forms", figure)


def worst_case(experiment: Experiment) -> None:
    """Proposition 2, by sampling: a model with the vote rate p whose majority ends at the ceiling."""
    rows, centre = [], torch.zeros(784)
    for p in (0.6, 0.9, 0.999):
        model = SectorClassifier(worst_sector(p=p, noise=make_noise("gaussian", sigma=1, dimension=784)), centre)
        inputs = torch.stack([centre, centre + model.shift]).numpy()
        files = {
            "model": experiment.client.upload_model(model, example=inputs, normalize="none").id,
            "dataset": experiment.client.upload_dataset(inputs).id,
        }
        here, shifted = experiment.run("certify", sigma=1, n=SINGLE_INPUT_DRAWS, stopping="fixed", **files).rows
        shares = [(row.votes if row.candidate else row.draws - row.votes) / row.draws for row in (here, shifted)]
        rows.append([p, f"{shares[0]:.4f}", here.radius, model.sector.shift, f"{shares[1]:.4f}"])
    experiment.table("wu-worst-case", ["p", "Vote rate", "Certificate", "Ceiling `wu`", "Vote rate there"], rows)


def one_input(experiment: Experiment, studies: Sequence[Study]) -> None:
    """Figure 5 of the supplement, with the sampled bound too."""
    figure, all_axes = panels(len(studies))
    for axes, each in zip(all_axes, studies, strict=True):
        points = [{**point(row.at_p_lower, row.radius), **dict(row.tail)} for row in each.first_input]
        plot(axes, each.sigmas, points, ".", title=each.name, xlabel="σ", ylabel="ℓ2 radius", yscale="log")
    save(experiment, "wu-one-input", figure)


def mean_gaps(experiment: Experiment, studies: Sequence[Study]) -> None:
    """Figure 6 of the supplement, and its numbers."""
    figure, all_axes = panels(len(studies))
    for axes, each in zip(all_axes, studies, strict=True):
        points = [dict(level.mean.gap) for level in each.sweep.levels]
        plot(axes, each.sigmas, points, ".", title=each.name, xlabel="σ", ylabel="ceiling − certificate", yscale="log")
    save(experiment, "wu-mean-gap", figure)

    gaps = ["wu", "wu_simple", "kumar_generalized_gaussian", "kumar_iid"]
    rows = [
        [each.name, level.sigma, level.mean.inputs, level.mean.certificate]
        + [getattr(level.mean.gap, name) for name in gaps]
        + [level.diagnosis.limited_by]
        for each in studies
        for level in each.sweep.levels
    ]
    header = ["Model", "σ", f"Certified of {INPUTS}", "Mean certificate", *(f"Gap, `{name}`" for name in gaps)]
    experiment.table("wu-mean-gap", [*header, "Limited by"], rows)


@script
def main(experiment: Experiment) -> None:
    """Train a plain model and one for each σ on TRAINING, and draw the figures of Wu et al. (2021)."""
    setting = FULL if experiment.full else SMALL
    closed_forms(experiment)
    worst_case(experiment)
    plain = [experiment.train("plain", **setting.training)] * len(setting.plain_sigmas)
    noisy = [experiment.train(f"noise {sigma:g}", sigma=sigma, **setting.training) for sigma in NOISY_SIGMAS]
    studies = [
        study(experiment, "Plain", plain, setting.plain_sigmas, setting.n),
        study(experiment, "Trained with noise", noisy, NOISY_SIGMAS, setting.n),
    ]
    one_input(experiment, studies)
    mean_gaps(experiment, studies)


if __name__ == "__main__":
    main()
