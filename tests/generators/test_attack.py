import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import optimize, stats
from torch import nn

from smoothcert.datasets.arrays import from_arrays
from smoothcert.errors import InputError
from smoothcert.measure.attack.search import Attack
from smoothcert.measure.witness import by_logits, check
from tests.support.toys import Apply, as_generator, curved_generator, distances, image_classifier, linear, run
from tests.support.turns import run_in_shortest_turns

RANDOM = np.random.default_rng(0)
WEIGHT, POINTS = RANDOM.normal(size=(10, 16)), RANDOM.normal(size=(20, 16)).astype(np.float32)
IMAGES = RANDOM.random((6, 1, 4, 4), np.float32).round(1)
DUALS = {"l1": np.inf, "l2": 2, "linf": 1}


def true_distances(weight, points, norm="l2"):
    logits = points @ weight.T
    gaps = logits.max(1, keepdims=True) - logits
    slopes = np.linalg.norm(weight[logits.argmax(1)][:, None] - weight, DUALS[norm], axis=2)
    return np.where(slopes > 0, gaps / np.maximum(slopes, 1e-30), np.inf).min(1)


def assert_just_above(found, truth, share=0.01):
    assert (truth * (1 - 1e-6) <= found).all()
    assert (found <= truth * (1 + share) + 1e-4 * np.median(truth)).all()


@pytest.mark.parametrize("norm", DUALS)
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_a_linear_classifiers_distance_is_found(norm, scale):
    outcome = run("attack", model=linear(WEIGHT), dataset=scale * POINTS, norm=norm, steps=10)
    assert_just_above(distances(outcome), true_distances(WEIGHT, scale * POINTS, norm))


def test_many_classes_and_a_softmax_change_nothing():
    weight = np.random.default_rng(1).normal(size=(100, 16))
    outcome = run("attack", model=nn.Sequential(linear(2 * weight), nn.Softmax(1)), dataset=POINTS, steps=10)
    assert_just_above(distances(outcome), true_distances(weight, POINTS))


@pytest.mark.parametrize("norm", ["l1", "linf"])
def test_images_stay_in_their_range_at_the_linear_programs_distance(norm):
    slope = WEIGHT[0]
    model = nn.Sequential(nn.Flatten(), linear([slope, 0 * slope], [-slope.sum() / 2 - 2.5, 0]))
    outcome = run("attack", model=model, dataset=IMAGES, norm=norm, steps=10)
    truth = []
    for x in IMAGES.reshape(6, 16):
        margin = slope @ (x - 0.5) - 2.5
        room = np.where(slope * margin < 0, 1 - x, x)
        # The moves, then their largest.
        limits = np.r_[[np.r_[-np.abs(slope), 0]], np.c_[np.eye(16), -np.ones(16)]], np.r_[-abs(margin), np.zeros(16)]
        cost = np.r_[np.ones(16), 0] if norm == "l1" else np.r_[np.zeros(16), 1]
        truth.append(optimize.linprog(cost, *limits, bounds=[*((0, each) for each in room), (0, None)]).fun)
    assert_just_above(distances(outcome), np.array(truth))
    assert (distances(run("attack", model=model, dataset=IMAGES, norm=norm, clip=False)) < np.array(truth)).any()


def test_the_three_distances_of_a_linear_generator():
    matrix = np.random.default_rng(2).normal(size=(16, 4)) * [1, 1, 0.5, 2]
    outcome = run("attack", model=linear(WEIGHT), generator=linear(matrix), samples=16)
    arrays = np.load(io.BytesIO(outcome.files[outcome.rows[0].file]))
    z, basis = np.array([arrays[f"{index}_input_z"] for index in range(16)]), np.linalg.qr(matrix)[0]
    assert_just_above(distances(outcome), true_distances(WEIGHT, z @ matrix.T))
    assert_just_above(distances(outcome, "latent"), true_distances(WEIGHT @ matrix, z))
    in_range = distances(outcome, "in_distribution") / true_distances(WEIGHT @ basis, z @ matrix.T @ basis)
    assert in_range.min() > 1 - 1e-6
    assert np.median(in_range) < 1.01
    assert in_range.max() < 1.05


def test_every_stored_witness_checks_out():
    generator, model = curved_generator(), image_classifier()
    outcome = run("attack", model=model, generator=generator, samples=8, pictures=2, steps=10)
    render, classify = generator.function((4,)), model.function((1, 4, 4))
    assert (distances(outcome) <= distances(outcome, "in_distribution")).all()
    for row in outcome.rows:
        arrays = {name: torch.from_numpy(x) for name, x in np.load(io.BytesIO(outcome.files[row.file])).items()}
        for name, witness in row.witnesses.items():
            perturbed, space = arrays[f"{row.index}_{name}"], "_z" * (name == "latent")
            change = arrays[f"{row.index}_{name}{space}"].double() - arrays[f"{row.index}_input{space}"]
            assert witness.distance * (1 - 1e-8) < change.norm() <= witness.distance
            assert classify(perturbed[None]).argmax() == witness.prediction != row.prediction
            assert 0 <= perturbed.min() <= perturbed.max() <= 1
            if name != "unconstrained":
                torch.testing.assert_close(render(arrays[f"{row.index}_{name}_z"][None])[0], perturbed)
            assert (witness.picture is not None) == (row.index < 2)
            if witness.picture:
                pixels = np.array(Image.open(io.BytesIO(outcome.files[witness.picture])))
                assert np.abs(pixels[:, 4:] / 255 - perturbed[0].numpy()).max() < 0.003


def test_a_search_that_lies_gives_no_witness(monkeypatch):
    monkeypatch.setattr(Attack, "search", lambda self, *_, **__: self.origins * 1.5)
    result = run("attack", model=linear(WEIGHT), dataset=POINTS).result
    assert result.witnesses["unconstrained"].found == 0


def test_ties_and_broken_logits_are_no_witnesses():
    logits = torch.tensor([[1, 1.000001], [torch.nan, 2], [0, torch.inf], [1, 1.1]])[:, None]
    found = check(by_logits(lambda _: logits), torch.zeros(4, 1), torch.zeros(4, 1).long(), torch.ones(4, 1), "l2")
    assert found.distance.isfinite().tolist() == [False, False, False, True]


def test_inputs_with_no_witness_stay_in_the_percentiles():
    # Flat from 1 on, so that the search has nothing to follow there.
    model = nn.Sequential(nn.Hardtanh(), linear([[1.0, 0], [-1.0, 0]]))
    points = np.float32([[0.2, 0], [0.4, 0], [5, 0], [6, 0]])
    outcome = run("attack", model=model, dataset=(points, [0, 1, 0, 0]), steps=10)
    summary = outcome.result.witnesses["unconstrained"]
    assert [each.witness and round(each.witness, 2) for each in summary.quantiles] == [0.2, 0.4, None]
    assert (summary.found, summary.not_found, summary.mean_witness, outcome.result.error) == (2, 2, None, 0.25)


def test_one_perturbation_against_two_classifiers_reaches_the_corner():
    first, second = linear([[1.0, 0, 0], [0, 0, 0]]), linear([[0, 1.0, 0], [0, 0, 0]])
    points = np.ascontiguousarray(POINTS[:, :3])
    outcome = run("attack", model=first, second_model=second, dataset=points, steps=10)
    assert_just_above(distances(outcome), np.hypot(points[:, 0], points[:, 1]))
    assert outcome.result.transfer.disagreement == np.mean(points[:, 0] * points[:, 1] < 0)
    assert "generated inputs" in outcome.result.transfer.reason


def test_the_measured_rate_is_above_theorem_3s_bound():
    first, second = np.eye(5), np.eye(5) + 0.03 * np.random.default_rng(0).normal(size=(5, 5))
    fields = {"generator": linear(np.eye(5)), "samples": 60, "distances": ["latent"], "steps": 10}
    transfer = run("attack", model=linear(first), second_model=linear(second), **fields).result.transfer
    z = np.random.default_rng(1).normal(size=(100_000, 5))
    truth = np.mean(z.argmax(1) != (z @ second.T).argmax(1))
    assert transfer.disagreement == pytest.approx(truth, abs=0.01)
    assert truth < transfer.disagreement_upper_bound
    assert all(point.witnessed >= point.estimate for point in transfer.curve)
    last = 1 - np.sqrt(np.pi / 2) * np.exp(-4.5) - 2 * transfer.disagreement_upper_bound
    assert transfer.curve[-1].estimate == pytest.approx(last)


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_a_smoothed_half_space_is_bracketed(noise):
    points = np.float32([[0.1, 1], [-0.5, 0], [1, 2], [4, 0], [0, 1]])
    norm = "l2" if noise == "gaussian" else "l1"
    outcome = run(
        "attack", model=linear([[1.0, 0], [0, 0]]), dataset=points, sigma=0.5, noise=noise, norm=norm, steps=10
    )
    truth, found = np.abs(points[:4, 0]), distances(outcome)
    assert ([row.certified_radius for row in outcome.rows[:4]] <= truth).all()
    assert (truth < found[:4]).all()
    assert (found[:4] < truth + 0.25).all()
    assert outcome.rows[1].certified_radius > 0.4
    # On the boundary the smoothed class is a tie, so nothing is claimed.
    assert (outcome.rows[4].prediction, found[4], outcome.result.abstained) == (None, np.inf, 1)


def test_an_abstention_is_no_witness():
    # Past 0 the two classes tie, each with half of the votes.
    model = Apply(lambda x: torch.stack([-x[:, 0].clamp_max(0), (100 * x[:, 1]).sin() / 100], 1))
    outcome = run("attack", model=model, dataset=np.float32([[-1, 0], [-2, 0]]), sigma=0.3, steps=10, n=400)
    assert [(row.prediction, row.witnesses["unconstrained"]) for row in outcome.rows] == [(0, None)] * 2


def test_false_smoothed_witnesses_are_rarer_than_alpha():
    points = np.float32(np.c_[np.linspace(0.001, 0.6, 60), np.zeros(60)])
    outcome = run("attack", model=linear([[1.0, 0], [0, 0]]), dataset=points, sigma=1, alpha=0.2, n=32, steps=10)
    found = distances(outcome)
    assert np.isfinite(found).sum() > 30
    assert stats.binom.sf((found < points[:, 0]).sum() - 1, 60, 0.2) > 0.9


@pytest.mark.parametrize("target", ["both", "smoothed"])
def test_rows_do_not_depend_on_turns(target):
    things = {"model": image_classifier(), "generator": curved_generator(), "second_model": image_classifier(seed=2)}
    fields = {"samples": 3, "steps": 10}
    if target == "smoothed":
        things = {"model": things["model"], "dataset": from_arrays(IMAGES[:2])}
        fields |= {"sigma": 0.1, "n": 200}
    whole = run("attack", **things, **fields)
    request = {"kind": "attack", "seed": 0, **fields, **{name: name for name in things}}
    result, rows, turns = run_in_shortest_turns(request, things)
    assert turns > 30
    assert np.isfinite(distances(whole)).any()
    assert (rows, result.transfer) == (whole.rows, whole.result.transfer)


class Viewing(nn.Module):
    """As people write them: it changes its input in place, and calls `view` on a feature map."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), linear(WEIGHT)

    def forward(self, x):
        x -= 0.5
        return self.head(self.conv(x).view(len(x), -1))


def test_a_model_that_cannot_be_rewritten_runs_as_it_is():
    torch.manual_seed(0)
    model, pixels = Viewing(), np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    generator = nn.Sequential(nn.Unflatten(1, (5, 1, 1)), nn.ConvTranspose2d(5, 3, 4), nn.Sigmoid())
    generated = {"generator": as_generator(generator, 5), "samples": 24, "steps": 10}
    for fields in ({"dataset": pixels}, generated):
        outcome = run("attack", model=model, **fields)
        assert np.isfinite(distances(outcome)).all()
    first = np.load(io.BytesIO(run("attack", model=model, dataset=pixels).files["witnesses-0.npz"]))["0_input"]
    assert np.abs(255 * first - pixels[0].transpose(2, 0, 1)).max() < 1e-4
    bound = run("generator_bound", model=model, class_samples=500, latent_radii=[3], **generated).result
    assert bound.quantiles[0].estimate > 0


class Outside(nn.Module):
    opaque = True

    def forward(self, x):
        return torch.from_numpy(x.detach().numpy() @ WEIGHT.T).float()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dataset": None}, "Give a dataset"),
        ({"generator": curved_generator()}, "would go unused"),
        ({"project": True}, "needs a generator"),
        ({"distances": ["latent"]}, "need generated inputs"),
        ({"sigma": 1, "second_model": linear(WEIGHT)}, "at most one"),
        ({"sigma": 1, "n": 10}, "at least 16"),
        ({"noise": "laplace"}, "give sigma"),
        ({"model": Outside()}, "none pass through the model"),
        ({"second_model": nn.Sequential(Apply(torch.sign), linear(WEIGHT))}, "none pass through the second model"),
        ({"second_model": linear(WEIGHT[:3])}, "10 and 3 classes"),
        ({"dataset": None, "generator": as_generator(linear(np.eye(3)))}, "does not fit the classifier"),
        ({"generator": linear(np.eye(3)), "project": True}, r"gives shape \(3,\)"),
        ({"model": image_classifier(), "dataset": 254.5 * IMAGES}, "0–255"),
        ({"dataset": (POINTS, np.arange(20))}, "label"),
    ],
)
def test_bad_set_ups_are_refused_with_the_cause(fields, message):
    fields = {"model": linear(WEIGHT), "dataset": POINTS, "dry_run": True, **fields}
    with pytest.raises(InputError, match=message):
        run("attack", **{name: value for name, value in fields.items() if value is not None})
