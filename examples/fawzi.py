"""Fawzi, Fawzi and Fawzi (2018): how near real classifiers come to the limit that holds for any classifier.

python -m examples.fawzi /usr/share/datasets/fashion-mnist
python -m examples.fawzi cifar-10-python.tar.gz --full
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from examples.experiment import Experiment, script
from smoothcert.client import Finished
from smoothcert.jobs.attack.schema import AttackResult, AttackRow, Distance
from smoothcert.jobs.generator_bound.schema import GeneratorBoundResult

DISTANCES: dict[Distance, str] = {"latent": "r_Z", "in_distribution": "r_in", "unconstrained": "r_unc"}
PAIRS = 6
Attacked = Finished[AttackResult, AttackRow]


@dataclass(frozen=True)
class Setting:
    generator: dict[str, Any]
    classifiers: dict[str, dict[str, Any]]
    """Two plain ones, and then the second again with adversarial training."""
    samples: int
    projected_samples: int
    bound: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the `generator_bound` jobs."""


SMALL = Setting(
    {"architecture": "dcgan-32", "epochs": 2},
    {
        "LeNet": {"architecture": "fawzi_lenet", "epochs": 2},
        "Small CNN": {"architecture": "small_cnn", "epochs": 2},
        "Small CNN, PGD": {"architecture": "small_cnn", "epochs": 2, "epsilon": 1.0},
    },
    samples=200,
    projected_samples=32,
)
PGD = {"epsilon": 8 / 255, "norm": "linf", "attack_steps": 7}
FULL = Setting(
    {"architecture": "dcgan", "preset": "fawzi-dcgan"},
    {
        "VGG": {"architecture": "fawzi_vgg", "preset": "fawzi-cifar10"},
        "WRN-28-10": {"architecture": "wrn-28-10", "preset": "fawzi-cifar10"},
        "WRN-28-10, PGD": {"architecture": "wrn-28-10", "preset": "fawzi-cifar10", **PGD},
    },
    samples=1000,
    projected_samples=200,
)


@dataclass(frozen=True)
class Study:
    name: str
    model: str
    error: float
    bound: GeneratorBoundResult
    attack: Attacked


def study(experiment: Experiment, name: str, recipe: Mapping[str, Any], generator: str, setting: Setting) -> Study:
    trained = experiment.run("train", dataset=experiment.training, validation=experiment.test, name=name, **recipe)
    model, error = trained.result.model, 1 - trained.result.last_epoch.clean_accuracy
    bound = experiment.run(
        "generator_bound", generator=generator, model=model, dataset=experiment.test, **setting.bound
    )
    attack = experiment.run("attack", generator=generator, model=model, samples=setting.samples, pictures=PAIRS)
    return Study(name, model, error, bound.result, attack)


def first_quartile(attack: Attacked, distance: Distance) -> float | None:
    return attack.result.witnesses[distance].quantiles[0].witness_normalized


def results(experiment: Experiment, studies: list[Study]) -> None:
    """The paper's table: 25th percentiles, divided by the mean norm of latents or of images."""
    rows = []
    for each in studies:
        limit = each.bound.quantiles[0]
        latent, in_range, unconstrained = (first_quartile(each.attack, distance) for distance in DISTANCES)
        limits = limit.latent_estimate_normalized, limit.estimate_normalized
        plain = limit.plain_estimate and limit.plain_estimate / each.bound.mean_image_norm
        rows.append([each.name, f"{each.error:.1%}", latent, limits[0], in_range, limits[1], plain, unconstrained])
    header = ["Classifier", "Error", "r_Z", "Bound on r_Z", "r_in", "Bound on r_in", "Plain Algorithm 1", "r_unc"]
    experiment.table("fawzi-percentiles", header, rows)


def distributions(experiment: Experiment, studies: list[Study]) -> None:
    """Each classifier's distances, with the first one's bounds on the quartiles."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    limits = studies[0].bound.quantiles
    for axes, (distance, symbol) in zip(figure.subplots(1, 3, sharey=True), DISTANCES.items(), strict=True):
        for each in studies:
            found = [witness.distance if (witness := row.witnesses[distance]) else np.inf for row in each.attack.rows]
            axes.step(np.sort(found), np.arange(1, len(found) + 1) / len(found), where="post", label=each.name)
        bounds = [limit.latent_estimate if distance == "latent" else limit.estimate for limit in limits]
        levels = [limit.quantile for limit in limits]
        axes.plot(np.array(bounds, float), levels, "k<", label=f"Limit at the class shares of {studies[0].name}")
        axes.set(xlabel=f"{symbol}, ℓ2", xlim=(0, None), ylim=(0, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("share with a witness")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    experiment.figure("fawzi-distances", figure)


def pairs(experiment: Experiment, studies: list[Study]) -> None:
    """Figures 2 and 3 of the supplement: generated images, and the nearest generated image of another class."""
    figure = Figure(figsize=(1.6 * PAIRS, 1.25 * len(studies)), layout="constrained")
    for line, each in zip(figure.subplots(len(studies), PAIRS), studies, strict=True):
        line[0].set_ylabel(each.name, fontsize=8)
        for axes, row in zip(line, each.attack.rows, strict=False):
            axes.set(xticks=[], yticks=[])
            if (witness := row.witnesses["in_distribution"]) and witness.picture:
                picture = Image.open(io.BytesIO(experiment.client.jobs.file(each.attack.id, witness.picture)))
                axes.imshow(picture.convert("RGB"), interpolation="nearest")
                axes.set_title(f"{row.prediction} → {witness.prediction} at {witness.distance:.2f}", fontsize=9)
    experiment.figure("fawzi-pairs", figure)


def transfer(experiment: Experiment, first: Study, second: Study, generator: str, samples: int) -> None:
    """Theorem 3: one latent step that fools two classifiers."""
    fields = {"model": first.model, "second_model": second.model, "distances": ["latent"], "pictures": 0}
    found = experiment.run("attack", generator=generator, samples=samples, **fields).result.transfer
    rows = [[point.latent_radius, point.witnessed, point.estimate] for point in found.curve]
    header = ["Latent radius", f"Fools {first.name} and {second.name}", f"Theorem 3, δ = {found.disagreement:.3f}"]
    experiment.table("fawzi-transfer", header, rows)


def projection(experiment: Experiment, plain: Study, generator: str, samples: int) -> None:
    """Theorem 2: projecting onto the generator's range turns in-distribution robustness into unconstrained."""
    fields = {"generator": generator, "model": plain.model, "samples": samples, "pictures": 0}
    before, after = (experiment.run("attack", project=project, **fields).result.witnesses for project in (False, True))
    summaries = {
        f"r_unc of {plain.name}": before["unconstrained"],
        "r_unc after projection": after["unconstrained"],
        "r_in": before["in_distribution"],
    }
    rows = [[name, *(each.witness for each in summary.quantiles)] for name, summary in summaries.items()]
    experiment.table("fawzi-projection", ["Distance", "25%", "50%", "75%"], rows)


def checkerboard(experiment: Experiment, dimension: int = 10) -> None:
    """Figure 1 of the supplement."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    board, curves = figure.subplots(1, 2, width_ratios=[2, 3])
    board.imshow(np.indices((6, 6)).sum(0) % 2, cmap="Greys", vmin=-0.3, vmax=2, extent=(-3, 3, -3, 3))
    board.set(xlabel="z₁", ylabel="z₂", title="The two classes")
    radii = np.linspace(0, 1.2, 49)
    answers = [
        experiment.client.generator_bounds(classes=2, latent_radius=radius, latent_dimension=dimension)
        for radius in radii
    ]
    latents = np.random.default_rng(0).normal(size=(20_000, dimension))
    nearest = np.abs(latents - latents.round()).min(1)
    curves.plot(radii, [answer.fooled_within for answer in answers], label="Theorem 1; exact for two half-spaces")
    curves.plot(radii, [answer.checkerboard_fooled_within for answer in answers], "r", label="Checkerboard, bound")
    curves.plot(radii, (nearest[:, None] <= radii).mean(0), "r:", label="Checkerboard, sampled")
    curves.set(xlabel="latent radius", ylabel="share fooled", title=f"{dimension} latent dimensions")
    curves.legend(loc="lower right", fontsize=8)
    curves.grid(alpha=0.3)
    experiment.figure("fawzi-checkerboard", figure)


@script
def main(experiment: Experiment) -> None:
    """Train a generator and three classifiers on TRAINING, and draw the table and figures of Fawzi et al. (2018)."""
    setting = FULL if experiment.full else SMALL
    checkerboard(experiment)
    generator = experiment.train("generator", **setting.generator)
    studies = [study(experiment, *each, generator, setting) for each in setting.classifiers.items()]
    results(experiment, studies)
    distributions(experiment, studies)
    pairs(experiment, studies)
    transfer(experiment, studies[0], studies[1], generator, setting.samples)
    projection(experiment, studies[1], generator, setting.projected_samples)


if __name__ == "__main__":
    main()
