import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models.batches import Regrouped
from smoothcert.models.graphs.lowering import to_module
from smoothcert.models.load import load_network
from smoothcert.models.onnx.runtime import OnnxModule
from smoothcert.models.onnx.translation import translate
from tests.support import model_zoo as zoo
from tests.support.model_zoo import IMAGE, ZOO, Lambda, inputs, save_onnx, seeded

node = helper.make_node
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def model_of(nodes, shape=(1, 3), opset=13, kind=TensorProto.FLOAT, **constants):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    ends = [helper.make_tensor_value_info("x", kind, shape)], [helper.make_tensor_value_info("y", kind, None)]
    graph = helper.make_graph(nodes, "graph", *ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture
def load(tmp_path):
    def load(model):
        (tmp_path / "m").write_bytes(model.SerializeToString())
        return load_network(tmp_path / "m")

    return load


@pytest.mark.parametrize("way", [{"opset": 11}, {"batch": 2}, {"dynamic": True}])
@pytest.mark.parametrize("make", [zoo.residual_cnn, zoo.mobile_net, zoo.conv_next, zoo.vision_transformer])
def test_an_exported_model_is_translated_with_its_gradients(tmp_path, make, way):
    model, shape = seeded(make), ZOO[make]
    if make is zoo.vision_transformer:
        way = way | {"opset": 17}
    if make is zoo.residual_cnn:
        model.conv.padding = (1, 1)
    network = load_network(save_onnx(model, shape, tmp_path / "m", **way))
    assert network.differentiable
    x = inputs(shape, 5).requires_grad_()
    found, expected = network.function(shape)(x), model(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y[:, 0].sum(), x)[0] for y in (found, expected)))


@pytest.mark.parametrize(
    ("kind", "opset", "settings", "constants"),
    [
        ("Conv", 11, {"auto_pad": "SAME_UPPER", "strides": [2, 2]}, {"w": floats(2, 4, 3, 2)}),
        ("Conv", 11, {"auto_pad": "SAME_LOWER"}, {"w": floats(2, 4, 2, 4), "b": floats(2)}),
        ("Conv", 11, {"pads": [0, 1, 2, 0], "group": 2, "dilations": [1, 2]}, {"w": floats(2, 2, 2, 2)}),
        (
            "ConvTranspose",
            11,
            {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 0]},
            {"w": floats(4, 2, 3, 3)},
        ),
        ("MaxPool", 12, {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}, {}),
        ("MaxPool", 12, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}, {}),
        ("AveragePool", 11, {"kernel_shape": [3, 3], "pads": [1] * 4}, {}),
        ("AveragePool", 11, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}, {}),
        ("GlobalMaxPool", 11, {}, {}),
        ("BatchNormalization", 9, {"epsilon": 0.1}, {**{name: floats(4) for name in "sbm"}, "v": floats(4) ** 2}),
        ("InstanceNormalization", 11, {}, {"s": floats(4), "b": floats(4)}),
        ("PRelu", 11, {}, {"slope": floats(4, 1, 1)}),
        ("HardSigmoid", 11, {}, {}),
        ("LeakyRelu", 11, {}, {}),
        ("Elu", 11, {"alpha": 0.5}, {}),
        ("Clip", 9, {"min": -0.5, "max": 0.25}, {}),
        ("Clip", 13, {}, {"low": np.float32(0)}),
        ("Pad", 9, {"pads": [0, 0, 1, 0, 0, 1, 0, 2], "value": 1.5}, {}),
        ("Pad", 13, {"mode": "edge"}, {"pads": [0, 0, 1, 0, 0, 0, 2, 1]}),
        ("Slice", 9, {"starts": [1], "ends": [-1], "axes": [2]}, {}),
        ("Slice", 13, {}, {"starts": [0, -4], "ends": [9, 2**62], "axes": [1, -1], "steps": [2, 3]}),
        ("Slice", 13, {}, {"starts": [-1, 4], "ends": [-(2**63) + 1, 0], "axes": [2, 3], "steps": [-1, -2]}),
        ("ReduceL2", 13, {"axes": [2, 3]}, {}),
        ("Gather", 13, {"axis": -2}, {"indices": [[0, -1], [2, 2]]}),
        ("Unsqueeze", 13, {}, {"axes": [-1, 1]}),
        ("Reshape", 13, {}, {"sizes": [0, -1, 0]}),
        ("Flatten", 13, {"axis": -1}, {}),
        ("ReduceSum", 13, {"keepdims": 0}, {"axes": [1, -1]}),
        ("LogSoftmax", 11, {"axis": 3}, {}),
        ("Mod", 13, {"fmod": 1}, {"by": np.float32(0.3)}),
        ("Max", 13, {}, {"other": floats(7)}),
        ("Resize", 11, {"mode": "linear"}, {"roi": floats(0), "scales": np.float32([1, 1, 2, 3])}),
        ("Resize", 11, NEAREST, {"roi": floats(0), "scales": floats(0), "sizes": [2, 4, 18, 14]}),
        ("Transpose", 13, {}, {}),
    ],
)
def test_an_operator_is_translated_as_onnxruntime_runs_it(kind, opset, settings, constants):
    shape = (2, 4, 6, 7)
    model = model_of([node(kind, ["x", *constants], ["y"], **settings)], shape, opset, **constants)
    x = torch.from_numpy(floats(*shape))
    expected = OnnxModule(model, model.graph.input[0], "y")(x)
    torch.testing.assert_close(to_module(translate(model, "x", shape, "y", Limits()))(x), expected)


def test_an_untranslated_graph_with_a_batch_of_one_runs_whole_batches_from_several_threads(tmp_path):
    model = Lambda(lambda m, x: m.head(m.act(m.conv(x)).view(1, -1)), conv=nn.Conv2d(3, 2, 8), act=nn.SELU())
    model.head = nn.Linear(2, 3)
    network = load_network(save_onnx(model, IMAGE, tmp_path / "m"))
    assert (type(network.module.model), network.differentiable) == (OnnxModule, False)
    function, batches = copy.deepcopy(network.function(IMAGE)), [inputs(IMAGE, 5, seed) for seed in range(4)]
    with ThreadPoolExecutor(2) as pool:
        for x, found in zip(batches, pool.map(function, batches), strict=True):
            torch.testing.assert_close(found, torch.cat([model(row[None]) for row in x]))


def test_a_rewrite_that_would_mix_the_inputs_is_not_used(load):
    model = model_of([node("Softmax", ["x"], ["y"], axis=0)], opset=11)
    network = load(model)
    assert isinstance(network.module, Regrouped)
    torch.testing.assert_close(network.function((3,))(inputs((3,))), inputs((3,)).softmax(1))


def test_float64_and_free_image_sizes_are_taken(load):
    model = model_of([node("ReduceMean", ["x"], ["y"], axes=[2, 3])], ("n", 3, "h", "w"), kind=TensorProto.DOUBLE)
    x = inputs((3, 5, 6))
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x.double().numpy()})
    torch.testing.assert_close(load(model).function((3, 5, 6))(x), torch.from_numpy(expected).float().flatten(1))


def test_dropout_in_training_mode_is_turned_off(load):
    nodes = [node("Dropout", ["x", "ratio", "on"], ["kept"]), node("Selu", ["kept"], ["y"])]
    function = load(model_of(nodes, ratio=np.float32(0.5), on=True)).function((3,))
    torch.testing.assert_close(function(inputs((3,))), torch.selu(inputs((3,))))


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (
            model_of([node("Gelu", "x", "y", domain="com.microsoft")]),
            InputError,
            "'Gelu' of the domain 'com.microsoft'",
        ),
        (model_of([node("Affine", "x", "y")]), InputError, "operator 'Affine'"),
        (model_of([node("RandomNormalLike", "x", "y")]), InputError, r"random numbers \(RandomNormalLike"),
        (model_of([node("Add", "xw", "y")], w=np.float32([1, np.inf, 2])), InputError, "'w' holds NaN or infinite"),
        (model_of([node("Identity", "x", "y")], kind=TensorProto.UINT8), InputError, r"takes: 'x' \(UINT8\)"),
        (model_of([node("MatMul", "xw", "y")], w=floats(5, 2)), InputError, "onnxruntime cannot run"),
        (model_of([node("Softmax", "x", "y", axis=0)], ("n", 3)), InputError, "other inputs in its batch"),
        (model_of([node("Tile", "xr", "y")], r=[1, 10**10]), LimitError, "tensor_bytes"),
        (model_of([node("Relu", "x", "y")], (1, 10**6, 10**6)), LimitError, "tensor_bytes"),
    ],
)
def test_a_graph_that_cannot_be_certified_is_refused(load, model, error, message):
    with pytest.raises(error, match=message):
        load(model)


def test_the_scores_are_found_beside_the_class(load):
    model = model_of([node("ArgMax", "x", "c", axis=1), node("Neg", "x", "y")])
    model.graph.output.insert(0, onnx.helper.make_tensor_value_info("c", TensorProto.INT64, None))
    assert torch.equal(load(model).function((3,))(inputs((3,))), -inputs((3,)))
