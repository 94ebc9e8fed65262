"""`Network.function`: layouts, heads and units, for modules as users write them."""

import collections

import pytest
import torch
from torch import nn

from smoothcert.errors import InputError
from smoothcert.models.architectures.catalog import fresh_network
from smoothcert.models.load import LoadOptions, from_module, load_network
from tests.support.model_zoo import Lambda, inputs, residual_cnn, save_pt2, seeded

GREY, COLOUR = (1, 4, 4), (3, 4, 5)
FORMS = {
    "flat": (GREY, (16,), lambda x: x.flatten(1)),
    "column": (GREY, (16, 1), lambda x: x.reshape(-1, 16, 1)),
    "no channel axis": (GREY, (4, 4), lambda x: x[:, 0]),
    "grey channels last": (GREY, (4, 4, 1), lambda x: x.permute(0, 2, 3, 1)),
    "channels last": (COLOUR, (4, 5, 3), lambda x: x.permute(0, 2, 3, 1)),
    "flat colour": (COLOUR, (60,), lambda x: x.flatten(1)),
}


def taking(shape):
    """A classifier that fails on any other shape."""

    def forward(m, x):
        assert x.shape[1:] == shape
        return m.head(x.flatten(1))

    return Lambda(forward, head=nn.Linear(torch.Size(shape).numel(), 3))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stated", [False, True])
def test_a_model_in_any_layout_takes_images_normalised_by_channel(tmp_path, form, stated):
    shape, own, convert = FORMS[form]
    model, x = taking(own), inputs(shape)
    mean = torch.tensor([0.1, 0.2, 0.3][: shape[0]])
    options = LoadOptions(mean=mean.tolist(), std=[2.0])
    network = load_network(save_pt2(model, own, tmp_path / "m"), options) if stated else from_module(model, options)
    torch.testing.assert_close(network.function(shape)(x), model(convert((x - mean[:, None, None]) / 2)))


@pytest.mark.parametrize("form", [form for form in FORMS if form != "flat colour"])
@pytest.mark.parametrize("stated", [False, True])
def test_an_image_model_takes_data_in_any_layout(form, stated):
    shape, given, convert = FORMS[form]
    model, x = taking(shape), inputs(shape)
    network = from_module(model, input_shape=shape if stated else None)
    torch.testing.assert_close(network.function(given)(convert(x)), model(x))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 28, 28), r"shape \(1, 28, 28\) do not fit .* takes \(3, 32, 32\)"), ((3072,), "in which order")],
)
def test_data_that_does_not_fit_or_is_ambiguous_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        fresh_network("lenet", (3, 32, 32), 10).function(shape)


@pytest.mark.parametrize(
    ("head", "threshold"), [(lambda s: s, 0), (lambda s: s[:, 0] + 3, 3), (torch.sigmoid, None), (torch.tanh, 0)]
)
def test_one_output_is_thresholded_where_its_class_changes(head, threshold):
    model = Lambda(lambda _, x: head(x[:, :1] - x[:, 1:]))
    x = inputs((2,), 50)
    function = from_module(model, LoadOptions(threshold=threshold)).function((2,))
    assert torch.equal(function(x).argmax(1), (x[:, 0] > x[:, 1]).long())


def test_a_sigmoid_after_a_built_in_model_is_thresholded_at_one_half():
    layer = seeded(lambda: fresh_network("linear", (2,), 1).module)
    x = 20 * inputs((2,), 50) - 10
    classes = from_module(nn.Sequential(layer, nn.Sigmoid())).function((2,))(x).argmax(1)
    assert torch.equal(classes, (layer(x)[:, 0] > 0).long())


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda _, x: x[:, :1].abs(), "threshold is unknown"),
        (lambda _, x: x.argmax(1), "not class numbers"),
        (lambda _, x: (x, -x), "none is called logits"),
        (lambda _, x: x.sum(0, keepdim=True), "for a batch of 2"),
        (lambda _, x: x.flatten(1)[:, None] * x.flatten(1)[:, :, None], "not one score for each class"),
    ],
)
def test_a_head_that_gives_no_classes_is_refused(forward, message):
    with pytest.raises(InputError, match=message):
        from_module(Lambda(forward)).function((5,))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: {"features": -s, "logits": s},
        lambda s: [s],
        lambda s: s[:, :, None, None],
        lambda s: collections.namedtuple("Outputs", "aux logits")(-s, s),
    ],
)
def test_the_logits_are_found_in_what_a_model_returns(wrap):
    assert torch.equal(from_module(Lambda(lambda _, x: wrap(x))).function((3,))(inputs((3,))), inputs((3,)))


def test_the_callers_module_and_inputs_are_left_as_they_were():
    model = nn.Sequential(Lambda(lambda _, x: x.sub_(0.5)), seeded(residual_cnn)).double().train()
    function, x = from_module(nn.DataParallel(model)).function((3, 8, 8)), inputs((3, 8, 8))
    logits = function(x)
    assert torch.equal(x, inputs((3, 8, 8)))
    assert (model.training, next(model.parameters()).dtype) == (True, torch.float64)
    torch.testing.assert_close(logits, model.cpu().eval()(x.double()).float())


def test_plain_tensor_attributes_follow_the_function_to_its_device():
    model = Lambda(lambda m, x: x - m.centre, centre=torch.ones(3, requires_grad=True) * 2)
    assert from_module(model).function((3,)).to("meta")(torch.ones(2, 3, device="meta")).is_meta


@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")  # From torch, on copying its own module.
def test_the_module_of_an_exported_program_is_taken():
    model, x = nn.Linear(3, 2), inputs((3,))
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert torch.equal(from_module(program.module()).function((3,))(x), model(x))


def test_a_module_with_nan_weights_is_refused_by_name():
    model = seeded(residual_cnn)
    model.conv.weight.data[0, 0, 0, 0] = torch.inf
    with pytest.raises(InputError, match=r"'conv\.weight' holds NaN or infinite"):
        from_module(model)


@pytest.mark.parametrize(
    ("ending", "name", "unit"),
    [
        (torch.tanh, "[-1, 1]", lambda y: (y + 1) / 2),
        (torch.sigmoid, "none", lambda y: y),
        (lambda y: 255 * y.sigmoid(), "[0, 255]", lambda y: y / 255),
        (lambda y: y / 10, "none", lambda y: y),
    ],
)
def test_a_generators_images_are_mapped_to_the_unit_range_only_if_bounded(ending, name, unit):
    model = Lambda(lambda m, z: ending(m.layer(z)), layer=nn.ConvTranspose2d(6, 3, 4))
    network, z = from_module(model, LoadOptions(role="generator")), inputs((6,))
    assert (network.input_shape, network.normalization.name) == ((6,), name)
    torch.testing.assert_close(network.function((6,))(z), unit(model(z[:, :, None, None])))


def test_a_denoiser_with_its_own_units_and_layout_gives_the_datas():
    model = Lambda(lambda m, x: x * m.gain, gain=torch.tensor([1.0, 2.0, 3.0]))
    function = from_module(model, LoadOptions(role="denoiser", mean=[0.5], std=[0.25])).function(COLOUR)
    torch.testing.assert_close(function(inputs(COLOUR)), (inputs(COLOUR) - 0.5) * model.gain[:, None, None] + 0.5)
    with pytest.raises(InputError, match="where a denoiser gives the shape that it takes"):
        from_module(taking(COLOUR), LoadOptions(role="denoiser")).function(COLOUR)
