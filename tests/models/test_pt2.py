import copy
import json
import operator

import pytest
import torch
from torch import fx, nn
from torch.nn import functional as F

from smoothcert.errors import InputError, LimitError
from smoothcert.models.batches import Regrouped
from smoothcert.models.export import export_module
from smoothcert.models.graphs.values import aten
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.models.pt2.operators import ALLOWED
from tests.support import model_zoo as zoo
from tests.support.model_zoo import IMAGE, ZOO, Lambda, inputs, rewritten, save_pt2, seeded

WAYS = {"batch of 1": {"batch": 1}, "batch of 2": {"batch": 2}, "any batch": {"dynamic": [0]}}


def assert_same(function, model, shape):
    for rows in (1, 7):
        x = inputs(shape, rows).requires_grad_()
        found, expected = function(x), model(x.clone())
        torch.testing.assert_close(found, expected)
        direction = inputs(expected.shape[1:], rows, seed=2)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, direction)[0] for y in (found, expected)))
        assert torch.equal(x, inputs(shape, rows))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", ZOO)
def test_logits_and_gradients_equal_the_originals_at_any_batch(tmp_path, make, way):
    model, shape = seeded(make), ZOO[make]
    role = "generator" if make is zoo.upsampling_generator else "classifier"
    network = load_network(save_pt2(model, shape, tmp_path / "m", **WAYS[way]), LoadOptions(role=role))
    function = network.function(shape)
    if make is not zoo.writes_in_place or way == "any batch":
        function = fx.symbolic_trace(copy.deepcopy(function))
        assert copy.deepcopy(function).to("meta")(torch.ones(3, *shape, device="meta")).is_meta
    assert_same(function, model, shape)


@pytest.mark.parametrize("make", [zoo.residual_cnn, zoo.vision_transformer, zoo.signal_cnn, zoo.dense_shuffle_net])
def test_a_decomposed_graph_equals_the_original(tmp_path, make):
    model, shape = seeded(make), ZOO[make]
    assert_same(load_network(save_pt2(model, shape, tmp_path / "m", decompose=True)).function(shape), model, shape)


def test_the_graph_is_in_the_form_that_the_engine_fuses(tmp_path):
    graph = load_network(save_pt2(seeded(zoo.residual_cnn), IMAGE, tmp_path / "m", batch=1)).module.model
    steps = [type(graph.get_submodule(n.target)) if n.op == "call_module" else n.target for n in graph.graph.nodes]
    assert steps[1:-1] == [
        *(nn.Conv2d, nn.BatchNorm2d, torch.relu, nn.Conv2d, nn.BatchNorm2d, operator.add, torch.relu),
        *(nn.MaxPool2d, nn.AvgPool2d, "reshape", nn.Linear),
    ]


@pytest.mark.parametrize("make", [zoo.residual_cnn, zoo.vision_transformer])
def test_a_model_exported_in_training_mode_is_evaluated(tmp_path, make):
    path = save_pt2(seeded(make).train(), IMAGE, tmp_path / "m")
    assert_same(load_network(path).function(IMAGE), seeded(make), IMAGE)


def test_a_half_precision_export_is_read_as_float32(tmp_path):
    model = seeded(zoo.residual_cnn).half()
    path = save_pt2(model, IMAGE, tmp_path / "m", dtype=torch.float16)
    assert_same(load_network(path).function(IMAGE), model.float(), IMAGE)


def rarely_mixing(m, x):
    return x / x.abs().max().clamp(min=1e4)


@pytest.mark.parametrize("forward", [rarely_mixing, lambda _, x: x.squeeze() * 2, lambda _, x: x - x.mean()])
def test_a_graph_for_one_input_gives_each_input_its_own_answer(tmp_path, forward):
    function = load_network(save_pt2(Lambda(forward), (3,), tmp_path / "m", batch=1)).function((3,))
    x = inputs((3,)) * torch.tensor([[1], [1e6], [1], [1]])
    torch.testing.assert_close(function(x), torch.stack([forward(None, row[None]).flatten() for row in x]))


def masking(m, x):
    x = x[:, m.chosen] - 0.5
    x[x < 0] = 0
    return x


def test_masks_select_and_write(tmp_path):
    model = Lambda(masking, chosen=torch.tensor([True, False, True]))
    assert_same(load_network(save_pt2(model, (3,), tmp_path / "m", batch=1)).function((3,)), model, (3,))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_mask_for_each_window_is_repeated_for_each_input(tmp_path, batch):
    def forward(m, x):
        return (x.reshape(-1, 2) + m.mask.repeat(x.shape[0], 1)).softmax(1).reshape(-1, 8)

    model = Lambda(forward, mask=inputs((2,), 4))
    network = load_network(save_pt2(model, (8,), tmp_path / "m", batch=batch))
    assert isinstance(network.module.model, fx.GraphModule)
    assert_same(network.function((8,)), model, (8,))


def test_attention_runs_quietly_under_vmap(capfd):
    model, x = seeded(zoo.Lambda, lambda _, x: F.scaled_dot_product_attention(x, x, x)), inputs(IMAGE)
    torch.testing.assert_close(Regrouped(model, 1, at_once=True)(x), model(x))
    assert capfd.readouterr().err == ""


def test_groups_are_padded_and_cut_back():
    layer = Lambda(lambda _, x: x.reshape(4, 3) * 2)
    assert torch.equal(Regrouped(layer, 4)(inputs((3,), 6)), inputs((3,), 6) * 2)


def counting(m, x):
    return x * m.calls.add_(1)


def with_buffer(module, **buffers):
    for name, value in buffers.items():
        module.register_buffer(name, value)
    return module


@pytest.mark.parametrize(
    ("model", "way", "message"),
    [
        (Lambda(rarely_mixing), "batch of 2", "over the whole batch"),
        (Lambda(rarely_mixing), "any batch", "over the whole batch"),
        (Lambda(lambda _, x: x + x.flip(0) / 100), "batch of 2", "different scores in different batches"),
        (Lambda(lambda _, x: x.softmax(0)), "any batch", "different scores in different batches"),
        (nn.BatchNorm1d(3, track_running_stats=False), "batch of 2", "without running statistics"),
        (Lambda(lambda _, x: x + torch.randn_like(x)), "batch of 2", r"random numbers \(aten.randn_like"),
        (with_buffer(Lambda(counting), calls=torch.ones(1)), "batch of 2", "changes its own 'calls'"),
        (Lambda(lambda _, x: torch.special.i0(x)), "batch of 2", r"(?s)'aten.special_i0.default'.*run_decompositions"),
        (Lambda(lambda _, x: x + x[x > 0].sum()), "batch of 2", "depends on the input's values"),
        (Lambda(lambda _, x: (x, -x)), "batch of 2", "2 outputs"),
        (Lambda(lambda m, x: x * m.w, w=nn.Parameter(torch.tensor(torch.nan))), "batch of 2", "'w' holds NaN"),
    ],
)
def test_a_graph_that_is_no_plain_function_of_one_input_is_refused(tmp_path, model, way, message):
    with pytest.raises(InputError, match=message):
        load_network(save_pt2(model, (3,), tmp_path / "m", **WAYS[way]))


def test_the_logits_are_found_among_several_outputs(tmp_path):
    path = save_pt2(Lambda(lambda _, x: {"features": -x, "logits": 2 * x}), (3,), tmp_path / "m")
    assert torch.equal(load_network(path).function((3,))(inputs((3,))), 2 * inputs((3,)))


def test_a_graph_with_free_image_sizes_takes_those_in_its_range_only(tmp_path):
    model = Lambda(lambda m, x: x - m.conv(F.pad(x, (1, 1, 1, 1))), conv=nn.Conv2d(3, 3, 3))
    side = torch.export.Dim("side", min=4, max=16)
    free = {0: torch.export.Dim("batch"), 2: side, 3: side}
    torch.export.save(torch.export.export(model, (inputs(IMAGE),), dynamic_shapes=(free,)), tmp_path / "m.pt2")
    network = load_network(tmp_path / "m.pt2", LoadOptions(role="denoiser"))
    assert_same(network.function((3, 12, 12)), model, (3, 12, 12))
    for shape in ((3, 12, 10), (3, 20, 20)):
        with pytest.raises(InputError, match="exported for other sizes"):
            network.function(shape)


@pytest.fixture(scope="module")
def padding_file(tmp_path_factory):
    model = Lambda(lambda m, x: m.head(F.pad(x, (1, 1), "reflect"))[:, :2], head=nn.Linear(5, 3))
    return save_pt2(model, (3,), tmp_path_factory.mktemp("pt2") / "m", dynamic=[0])


def with_text(path, target, old, new):
    def change(name, data):
        return data.replace(old.encode(), new.encode()) if name.endswith(".json") else data

    assert old.encode() in path.read_bytes()
    return rewritten(path, target, change)


@pytest.mark.parametrize(
    ("old", "loads"),
    [
        *(('"head.weight"', True), ('"p_head_weight"', True), ('"x"', True), ('"linear"', True)),
        *(("positive=True", True), ('"reflect"', False), ('"mode"', False), ('"torch.ops.aten.pad.default"', False)),
    ],
)
def test_no_text_from_the_archive_is_run_or_reaches_the_generated_code(padding_file, tmp_path, old, loads):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    path = with_text(padding_file, tmp_path / "m", old, json.dumps(code) if old.startswith('"') else code)
    if loads:
        assert "open" not in load_network(path).module.model.code
    else:
        with pytest.raises(InputError):
            load_network(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("aten.pad.default", "aten.from_file.default", InputError, "'aten.from_file.default'"),
        ("aten.pad.default", "aten.add.out", InputError, "'aten.add.out'"),
        ("aten.pad.default", "aten.mul.left_t", InputError, "'aten.mul.left_t'"),
        ("aten.pad.default", "aten.pad.__class__", InputError, "not among those"),
        ('"use_pickle": false', '"use_pickle": true', InputError, "pickles are not opened"),
        ('"major": 8', '"major": 9', InputError, "schema version 9"),
        ('"sizes": [{"as_int": 3}]', '"sizes": [{"as_int": 300}]', InputError, "damaged"),
        ('"sizes": [{"as_int": 3}]', '"sizes": [{"as_int": 300000000000}]', LimitError, "tensor_bytes"),
    ],
)
def test_an_altered_archive_is_refused(padding_file, tmp_path, old, new, error, message):
    with pytest.raises(error, match=message):
        load_network(with_text(padding_file, tmp_path / "m", old, new))


@pytest.mark.parametrize(
    "forward", [lambda _, x: x.repeat(1, 10**10)[:, :2], lambda _, x: x + torch.ones(10**11).sum()]
)
def test_a_graph_that_makes_a_huge_tensor_is_refused_before_it_runs(tmp_path, forward):
    with pytest.raises(LimitError, match="tensor_bytes"):
        load_network(save_pt2(Lambda(forward), (3,), tmp_path / "m"))


def test_every_allowed_operator_exists():
    assert [name for name in ALLOWED if not hasattr(aten, name)] == []


def test_an_exported_module_holds_no_sample_and_no_source(tmp_path):
    model, x = seeded(zoo.residual_cnn).train(), inputs(IMAGE, 1, seed=9)
    data = export_module(model, x.permute(0, 2, 3, 1).numpy())
    assert data == export_module(model, x.permute(0, 2, 3, 1))
    assert model.training
    assert b"model_zoo.py" not in data
    assert x[0, 0, 0].numpy().tobytes() not in data
    (tmp_path / "m").write_bytes(data)
    assert_same(load_network(tmp_path / "m").function(IMAGE), model.eval(), IMAGE)


def test_a_module_that_branches_on_its_input_is_told_the_other_way():
    with pytest.raises(InputError, match=r"smoothcert\.certify"):
        export_module(Lambda(lambda _, x: x if x[0, 0] > 0 else -x), inputs((3,)))
