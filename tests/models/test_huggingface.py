"""Folders as Transformers itself writes them, against its own models and image processors."""

import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

from smoothcert.errors import InputError
from smoothcert.models.architectures.catalog import build
from smoothcert.models.huggingface.preprocessing import transformers_normalization, transformers_resize
from smoothcert.models.load import load_network
from smoothcert.models.network import Resize
from tests.support.model_zoo import inputs, seeded

SHAPE = (3, 16, 16)
PROCESSOR = {"size": 16, "do_normalize": True, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
CONFIGS = {
    "vit": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8},
    "resnet": {"depths": [1] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"},
    "convnext": {"depths": [1, 1], "hidden_sizes": [4, 8], "num_stages": 2},
}


def save(folder, kind, **changes):
    config = transformers.AutoConfig.for_model(kind, id2label={0: "cat", 1: "dog"}, **CONFIGS[kind] | changes)
    model = seeded(transformers.AutoModelForImageClassification.from_config, config)
    model.save_pretrained(folder, max_shard_size="10MB")
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return model


def edit(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def assert_same(network, model):
    x = inputs(SHAPE)
    expected = model((x - torch.tensor(PROCESSOR["image_mean"])[:, None, None]) / 0.5).logits
    torch.testing.assert_close(network.function(SHAPE)(x), expected)


@pytest.mark.parametrize(
    ("kind", "changes", "architecture"),
    [
        ("vit", {}, "ViTForImageClassification"),
        ("convnext", {}, "ConvNextForImageClassification"),
        ("resnet", {}, "resnet10"),
        ("resnet", {"hidden_act": "gelu"}, "ResNetForImageClassification"),
    ],
)
def test_a_folder_gives_transformers_own_logits(tmp_path, kind, changes, architecture):
    model = save(tmp_path, kind, **changes)
    network = load_network(tmp_path)
    assert (network.architecture, network.class_names, network.input_shape) == (architecture, ("cat", "dog"), SHAPE)
    assert network.normalization.source == "file"
    assert_same(network, model)


@pytest.mark.parametrize("inside", [".", "model"])
def test_a_zip_of_the_folder_gives_the_same(tmp_path, inside):
    model = save(tmp_path / "outer" / inside, "vit")
    save(tmp_path / "outer" / inside / "checkpoint-1", "convnext")
    assert_same(load_network(shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "outer")), model)


def test_settings_that_name_code_or_downloads_are_not_passed_on(tmp_path):
    model = save(tmp_path, "vit")
    edit(tmp_path, attn_implementation="not a/kernel", _attn_implementation="not a/kernel", num_labels=10**12)
    assert_same(load_network(tmp_path), model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "code.Model"}}, "code of its own"),
        ({"model_type": "gpt2"}, "no plain image classifier of the type 'gpt2'"),
        ({"num_hidden_layers": 2}, "they lack"),
        ({"qkv_bias": False}, "have an unknown key"),
        ({"num_hidden_layers": 10**9}, "more than the weights could fill"),
        ({"hidden_size": 10**6}, "tensor_bytes"),
        ({"hidden_size": 4}, "cannot build"),
    ],
)
def test_a_configuration_that_does_not_match_the_weights_is_refused(tmp_path, changes, message):
    save(tmp_path, "vit")
    edit(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        load_network(tmp_path)


def test_timms_resnets_load_with_their_constants_and_its_other_models_are_refused(tmp_path):
    model = seeded(build, "resnet10", SHAPE, 2)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    settings = {"input_size": SHAPE, "crop_pct": 0.8, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [2] * 3}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet10", "pretrained_cfg": settings}))
    network = load_network(tmp_path)
    assert network.resize == Resize((16, 16), 20, "bicubic")
    torch.testing.assert_close(network.function(SHAPE)(inputs(SHAPE)), model((inputs(SHAPE) - 0.5) / 2))
    edit(tmp_path, architecture="resnetblur18")
    with pytest.raises(InputError, match=r"(?s)resnetblur18.*timm\.create_model"):
        load_network(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"do_rescale": False}),
        ("ConvNext", {"size": {"shortest_edge": 28}}),
        ("DeiT", {}),
        ("MobileViT", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 2 / 255}),
    ],
)
def test_sizes_and_constants_are_those_of_transformers_processors(name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    expected = processor(Image.new("RGB", (400, 300), (51, 51, 51)), return_tensors="np").pixel_values[0]
    saved = json.loads(processor.to_json_string())
    units = transformers_normalization(saved)
    assert transformers_resize(saved, None).size == expected.shape[1:]
    found = (0.2 - np.array(units.mean)) / units.std
    np.testing.assert_allclose(
        np.broadcast_to(found, 3), expected[:, len(expected[0]) // 2, len(expected[0]) // 2], rtol=1e-5
    )


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "m.onnx").write_bytes(b"\x08\x07")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "smoothcert.models.onnx.reader", raising=False)
    with pytest.raises(InputError, match=r"needs onnx.*pip install '\.\[onnx\]'"):
        load_network(tmp_path / "m.onnx")
