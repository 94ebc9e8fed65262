"""Generators G(z, y), against a linear one whose distances are known: G(z, y) = 2z + centre of y."""

from functools import partial

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy import optimize, stats
from torch import nn
from torch.nn import functional as F

import smoothcert
from smoothcert.cli.main import main
from smoothcert.datasets.arrays import from_arrays
from smoothcert.errors import InputError, UnstatedError
from smoothcert.jobs.generator_bound.report import report
from smoothcert.jobs.searching import generator_for, projection_onto
from smoothcert.models.export import export_network
from smoothcert.models.identity import function_hash
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.report.sources import JobSource
from smoothcert.results.function import function_facts
from smoothcert.results.saved import SavedJob
from smoothcert.theory.generator import latent_quantile
from tests.support.toys import distances, linear, run

CPU = torch.device("cpu")
DEPTHS = np.array([1.5, -1.5, 1.0, -1.0])
"""How far each class's centre lies from the classifier's boundary, in latent space."""
HALVES = linear([[-1.0, 0, 0], [1.0, 0, 0]])


class Indexed(nn.Module):
    def __init__(self, depths=DEPTHS):
        super().__init__()
        centres = torch.tensor([[2 * depth, 5.0 * place, 0] for place, depth in enumerate(depths)], dtype=torch.float32)
        self.centres, self.scale = nn.Embedding.from_pretrained(centres), linear(2 * np.eye(3))

    def forward(self, z, y):
        return self.scale(z) + self.centres(y)


class OneHot(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear(np.hstack([2 * np.eye(3), Indexed().centres.weight.T]))

    def forward(self, z, y):
        return self.layer(torch.cat([z, y], 1))


class ClassFirst(OneHot):
    def forward(self, labels, noise):
        return super().forward(noise, labels)


class EncodesItself(OneHot):
    def forward(self, z, y):
        return super().forward(z, F.one_hot(y, 4).float())


class Convolutional(OneHot):
    def __init__(self):
        super().__init__()
        weight, self.layer = self.layer.weight, nn.ConvTranspose2d(7, 3, 1, bias=False)
        self.layer.weight.data = weight.T[..., None, None].detach().contiguous()


def conditional(module=None, **options):
    return from_module(module or Indexed(), LoadOptions(role="generator", normalize="none", **options))


def drawn(module=None):
    return conditional(module, condition="random", conditions=4)


def true_quantile(depths, level):
    """Of the latent distance |z₀ + depth|, with each depth equally likely."""

    def within(radius):
        return np.mean(stats.norm.cdf(radius - depths) - stats.norm.cdf(-radius - depths)) - level

    return optimize.brentq(within, 0, 100)


def assert_is_the_linear_generator(make):
    """`make` gives the network for some options."""
    rows = (generator := generator_for(make(condition="random", conditions=4), CPU)).latents(0, range(40))
    z, y = rows[:, :3], rows[:, 3].long()
    assert (generator.latent, set(y.tolist())) == (3, {0, 1, 2, 3})
    with torch.no_grad():
        torch.testing.assert_close(generator.forms.tuned(rows), Indexed()(z, y))
        fixed = generator_for(make(condition=2, conditions=4), CPU)
        torch.testing.assert_close(fixed.forms.tuned(z), Indexed()(z, torch.full_like(y, 2)))


@pytest.mark.parametrize("kind", [Indexed, OneHot, ClassFirst, EncodesItself, Convolutional])
def test_a_module_gives_its_own_images(kind):
    assert_is_the_linear_generator(lambda **options: conditional(kind(), **options))


def examples(kind, batch):
    z, y = torch.zeros(batch, 3), torch.zeros(batch, dtype=torch.int64)
    return {Indexed: (z, y), OneHot: (z, torch.zeros(batch, 4)), ClassFirst: (torch.zeros(batch, 4), z)}[kind]


def save_graph(kind, path, *, batch=2, dynamic=False, names=None):
    if path.suffix == ".onnx":
        axes = {name: {0: "batch"} for name in names} if dynamic else None
        torch.onnx.export(kind(), examples(kind, batch), path, dynamo=False, input_names=names, dynamic_axes=axes)
    else:
        sizes = ({0: torch.export.Dim.AUTO},) * 2 if dynamic else None
        torch.export.save(torch.export.export(kind().eval(), examples(kind, batch), dynamic_shapes=sizes), path)
    return lambda **options: load_network(path, LoadOptions(role="generator", normalize="none", **options))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
@pytest.mark.parametrize(
    ("kind", "form"), [(Indexed, {"batch": 1}), (Indexed, {"dynamic": True}), (OneHot, {}), (ClassFirst, {})]
)
def test_a_graph_gives_its_modules_images(tmp_path, suffix, kind, form):
    make = save_graph(kind, tmp_path / f"g{suffix}", names=["a", "b"], **form)
    assert_is_the_linear_generator(make)
    network = make(condition="random", conditions=4)
    assert (network.differentiable, network.slow_path) == (True, None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_graphs_questions_have_answers_that_work(tmp_path):
    unnamed = save_graph(OneHot, tmp_path / "g.onnx", names=["a", "b"])
    with pytest.raises(UnstatedError, match="nothing shows which is the class") as asked:
        unnamed(condition=1)
    assert unnamed(condition=1, **asked.value.readings[0].options).input_shape == (3,)
    assert save_graph(OneHot, tmp_path / "g.pt2")(condition="random").drawn_classes == 4
    for suffix in (".pt2", ".onnx"):
        indexed = save_graph(Indexed, tmp_path / f"i{suffix}")
        with pytest.raises(UnstatedError, match="Give it `conditions`"):
            indexed(condition="random")
        assert indexed(condition=3).condition == 3
        for options in ({"condition": 4}, {"condition": "random", "conditions": 5}):
            with pytest.raises(InputError, match="may have no class 4"):
                indexed(**options)


@pytest.mark.parametrize("kind", [Indexed, Convolutional])
def test_an_export_keeps_the_class_as_an_input(tmp_path, kind):
    network = conditional(kind(), condition=0, conditions=4)
    (tmp_path / "g.pt2").write_bytes(export_network(network, network.input_shape))
    options = {"role": "generator", "normalize": "none"}
    assert_is_the_linear_generator(lambda **more: load_network(tmp_path / "g.pt2", LoadOptions(**options, **more)))


def test_a_checkpoint_and_its_class_go_through_the_service(service, tmp_path):
    torch.save(Indexed().state_dict(), tmp_path / "g.pth")
    options = {"model_class": Indexed, "condition": "random", "conditions": 4, "normalize": "none"}
    with smoothcert.Client(service.url) as client:
        done = client.run("modulus", generator=tmp_path / "g.pth", latent_radii=[1], samples=2, steps=10, **options)
    assert done.result.curve[0].mean == pytest.approx(2, rel=1e-4)
    assert "takes 3; class drawn from 4" in function_facts(done.result.functions)["generator"]


@pytest.mark.parametrize(("condition", "recorded"), [("random", "random"), ("2", 2)])
def test_the_command_line_takes_a_class_or_random(tmp_path, condition, recorded):
    save_graph(OneHot, tmp_path / "g.pt2")
    torch.save(HALVES.state_dict(), tmp_path / "halves.pth")
    words = ["generator-bound", tmp_path / "g.pt2", "--model", tmp_path / "halves.pth", "--condition", condition]
    done = CliRunner().invoke(main, [*map(str, words), "--dry-run", "--save", str(tmp_path / "result")])
    assert done.exit_code == 0, done.output
    assert SavedJob.read(tmp_path / "result").result.functions[0].stages[0].condition == recorded


def test_a_modules_questions_have_answers_that_work():
    with pytest.raises(UnstatedError, match=r"G\(z, y\)") as first:
        conditional()
    options = first.value.readings[0].options
    with pytest.raises(UnstatedError, match="how many") as second:
        conditional(**options)
    assert conditional(**options, **second.value.readings[0].options).drawn_classes == 4
    with pytest.raises(InputError, match="one-hot, give `conditions`"):
        conditional(OneHot(), condition=1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inputs_of_one_size_are_told_apart_by_the_advised_names(tmp_path):
    class Square(OneHot):
        def forward(self, first, second):
            return super().forward(second[:, :3], first)

    def exported(*names):
        torch.onnx.export(Square(), (torch.zeros(2, 4), torch.ones(2, 4)), path, dynamo=False, input_names=names)
        return load_network(path, LoadOptions(role="generator", normalize="none", condition=2))

    path, z = tmp_path / "g.onnx", torch.eye(4)
    with pytest.raises(UnstatedError, match="Call them z and y"):
        exported("a", "b")
    torch.testing.assert_close(exported("y", "z").function((4,))(z), Indexed()(z[:, :3], torch.full((4,), 2)))


def test_the_advised_wrappers_work():
    class Wrapper(nn.Module):
        def __init__(self, inner, call):
            super().__init__()
            self.inner, self.call = inner, call

        def forward(self, z, y):
            return self.call(self.inner, z, F.one_hot(y, 4).float())

    class EitherForm(OneHot):
        def forward(self, z, y):
            return super().forward(z, y.view(len(z), -1).expand(-1, 4))

    for inner, message, call in [
        (OneHot().layer, "takes the two and joins them", lambda layer, z, y: layer(torch.cat([z, y], 1))),
        (EitherForm(), "takes class numbers", lambda module, z, y: module(z, y)),
    ]:
        with pytest.raises(InputError, match=message):
            drawn(inner)
        assert_is_the_linear_generator(partial(conditional, Wrapper(inner, call)))


def test_a_latent_size_that_no_layer_shows_can_be_given():
    class Pools(Indexed):
        def forward(self, z, y):
            return super().forward(z.view(len(z), 3, 7).sum(2), y)

    with pytest.raises(InputError, match=r"ran on none.*give input_shape"):
        conditional(Pools(), condition=0)
    assert from_module(Pools(), LoadOptions(role="generator", condition=0), (21,)).input_shape == (21,)


def test_two_latent_sizes_are_not_chosen_between():
    class Truncates(Indexed):
        def __init__(self):
            super().__init__()
            self.spare = nn.Linear(8, 8)

        def forward(self, z, y):
            return super().forward(z[:, :3], y)

    with pytest.raises(InputError, match="give input_shape"):
        conditional(Truncates(), condition=0)
    assert from_module(Truncates(), LoadOptions(role="generator", condition=0), (8,)).input_shape == (8,)


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (Indexed(), {"condition": 4}, "classes 0 to 3"),
        (Indexed(), {"condition": -1}, "class number or random"),
        (OneHot(), {"condition": 4, "conditions": 4}, "classes are 0 to 3"),
        (linear(np.eye(3)), {"condition": 0}, "this model is not one"),
    ],
)
def test_a_class_that_the_generator_lacks_is_refused(module, options, message):
    with pytest.raises(InputError, match=message):
        conditional(module, **options)


def test_each_class_is_another_function():
    networks = [conditional(condition=0), conditional(condition=1), drawn()]
    networks.append(conditional(condition="random", conditions=3))
    assert len({function_hash("the same file", network) for network in networks}) == 4


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_search_never_changes_the_class(norm):
    rows = run("modulus", generator=drawn(), latent_radii=[0.5, 30], samples=8, steps=20, norm=norm).rows
    np.testing.assert_allclose([row.suprema for row in rows], [[1, 60]] * 8, rtol=1e-4)


@pytest.mark.parametrize(("condition", "depths"), [("random", DEPTHS), (0, DEPTHS[:1])])
def test_the_bounds_hold_and_are_nearly_tight_where_pooled_shares_would_be_false(condition, depths):
    generator = conditional(condition=condition, conditions=4)
    result = run("generator_bound", generator=generator, model=HALVES, samples=200, steps=10, lipschitz=2).result
    for at in result.quantiles:
        truth = true_quantile(depths, at.quantile)
        assert latent_quantile(shares=[0.5, 0.5], quantile=at.quantile) < truth / 1.5
        assert truth <= at.latent_estimate < 1.35 * truth
        assert 2 * truth <= at.estimate < 3 * truth
    mean = np.mean(stats.foldnorm.mean(np.abs(depths)))
    assert 2 * mean <= result.mean.estimate < 2.3 * mean
    assert "within each class of the generator" in " ".join(result.notes)
    if condition == "random":
        shares = [each.class_probabilities[1] for each in result.by_condition]
        assert shares == pytest.approx(stats.norm.cdf(DEPTHS), abs=0.03)


def test_a_class_with_one_answer_leaves_only_the_figures_that_still_hold():
    depths = np.array([40.0, -40.0, 0.5, 0.5, 0.5, 0.5])
    generator = conditional(Indexed(depths), condition="random", conditions=6)
    outcome = run("generator_bound", generator=generator, model=HALVES, samples=100, steps=10)
    low, middle, high = outcome.result.quantiles
    assert 2 * true_quantile(depths, 0.25) <= low.estimate
    assert true_quantile(depths, 0.5) <= middle.latent_estimate
    assert (high.estimate, high.latent_estimate, outcome.result.mean.estimate) == (None, None, None)
    *_, fooled, shares = report(JobSource(outcome.saved()), None, []).sections[-1].blocks
    assert max(fooled.series[0].y) < 4 / 6
    assert [row[:2] for row in shares.rows[:2]] == [[0, 1], [1, 0]]


def test_a_classifier_that_never_errs_has_no_limit_until_more_samples_find_its_errors():
    job = {"generator": conditional(Indexed([3.6, -3.6]), condition="random", conditions=2), "model": HALVES}
    with pytest.raises(InputError, match="raise class_samples"):
        run("generator_bound", **job, class_samples=100, steps=10)
    at = run("generator_bound", **job, class_samples=100_000, steps=10).result.quantiles[0]
    assert at.latent_estimate > true_quantile(np.array([3.6]), 0.25)


def test_shares_that_may_be_pooled_are_refused():
    for generator, shares in [
        (drawn(), {"classes": 2}),
        (drawn(), {"class_probabilities": [0.5, 0.5]}),
        (conditional(condition=0), {"classes": 2}),
    ]:
        with pytest.raises(InputError, match="would give a false one"):
            run("generator_bound", generator=generator, **shares)
    given = {"class_probabilities": stats.norm.cdf([-1.5, 1.5]).tolist(), "samples": 40, "steps": 10}
    at = run("generator_bound", generator=conditional(condition=0), **given).result.quantiles[0]
    assert at.latent_estimate == pytest.approx(true_quantile(DEPTHS[:1], 0.25), rel=1e-4)
    with pytest.raises(InputError, match="at least 200"):
        run("generator_bound", generator=drawn(), model=HALVES, class_samples=100)
    assert run("generator_bound", generator=drawn(), model=HALVES, class_samples=200, dry_run=True)


def test_real_data_is_matched_with_every_class():
    y = torch.arange(400) % 4
    real = Indexed()(torch.randn(400, 3, generator=torch.Generator().manual_seed(5)), y).detach().numpy()
    job = {"model": HALVES, "dataset": from_arrays(real), "samples": 40, "steps": 10}
    assert run("generator_bound", generator=drawn(), **job).result.mean.wasserstein_estimate < 2.5


def test_an_attack_finds_the_true_distances_and_leaves_theorem_3_out():
    network = drawn()
    outcome = run("attack", generator=network, model=HALVES, second_model=HALVES, samples=8, steps=20)
    rows = generator_for(network, CPU).latents(0, range(8)).numpy()
    truth = np.abs(rows[:, 0] + DEPTHS[rows[:, 3].astype(int)])
    np.testing.assert_allclose(distances(outcome, "latent"), truth, rtol=0.02, atol=1e-3)
    assert {point.estimate for point in outcome.result.transfer.curve} == {None}
    assert "Give that class as its condition" in outcome.result.transfer.reason


def test_theorem_3_has_its_estimate_within_one_class():
    thirds = linear([[1.0, 0, 0], [-0.5, 0, 0.87], [-0.5, 0, -0.87]])
    generator = conditional(Indexed([0.0, 0.0]), condition=1)
    transfer = run(
        "attack", generator=generator, model=thirds, second_model=thirds, samples=4, steps=10
    ).result.transfer
    assert transfer.reason is None
    assert None not in {point.estimate for point in transfer.curve}


def test_a_projection_reaches_every_class():
    planes = Indexed()
    planes.scale = linear([[2.0, 0], [0, 0], [0, 2.0]])
    x = torch.tensor([[1.0, 0.4, 1], [-1, 14.0, 2]])
    projected = projection_onto(drawn(planes), (3,))(x)
    torch.testing.assert_close(projected, torch.tensor([[1.0, 0, 1], [-1, 15, 2]]), atol=1e-3, rtol=0)
