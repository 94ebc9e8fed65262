"""Image files as they reach a Hugging Face model, against the library's own processors, pixel for pixel."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES, AutoImageProcessor

from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.resizing import resized
from smoothcert.errors import InputError
from smoothcert.jobs.fitting import fitted_to
from smoothcert.models.architectures.catalog import build
from smoothcert.models.huggingface.preprocessing import timm_resize, transformers_normalization, transformers_resize
from smoothcert.models.huggingface.processors import KIND_BY_MODEL_TYPE, PROCESSORS, processor_for
from smoothcert.models.load import load_network
from smoothcert.resize import Resize
from tests.models.test_huggingface import save
from tests.support.data_files import picture
from tests.support.model_zoo import seeded

RNG = np.random.default_rng(0)
PHOTOS = [
    RNG.integers(0, 256, (*size, 3), dtype=np.uint8) for size in ((37, 59), (61, 43), (45, 46), (16, 16), (9, 30))
]
CROP = {"do_center_crop": True, "crop_size": 16}
VARIANTS = [
    {"size": 21, "crop_size": 18},
    {"size": 21, "default_to_square": False} | CROP,
    {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 12}, "resample": 1},
    {"size": {"shortest_edge": 13}, "resample": 0} | CROP,
    {"size": {"height": 23, "width": 19}, "resample": 5} | CROP,
    {"size": [14, 22], "do_center_crop": False, "resample": 4},
    {"size": 16, "crop_size": 16, "crop_pct": 0.7, "do_rescale": False, "rescale_offset": True},
    {"size": 16, "crop_size": 16, "do_normalize": False, "do_flip_channel_order": False},
    {"size": [16, 16], "do_center_crop": None, "do_normalize": None, "do_rescale": None, "do_flip_channel_order": None},
    {"size": 16, "crop_size": 16, "do_normalize": True, "do_flip_channel_order": True, "include_top": False},
    {"size": 16, "crop_size": 16, "rescale_factor": 2 / 255, "rescale_offset": True, "image_std": [0.3, 0.4, 0.6]},
    {"size": 16, "crop_size": 16, "image_mean": 0.25, "image_std": 2.0},
]


def assert_same_pixels(kind, settings, photos):
    """False if the settings are refused."""
    try:
        processor = processor_for(settings | {"image_processor_type": f"{kind}ImageProcessor"}, {})
        resize, units = transformers_resize(processor), transformers_normalization(processor)
    except InputError:
        return False
    if resize.unavailable:
        return False
    theirs = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    for photo in photos:
        ours = ((resized(photo, resize, 3) / 255 - units.mean) / units.std).transpose(2, 0, 1)
        expected = theirs(Image.fromarray(photo), return_tensors="np").pixel_values[0]
        found = ours[::-1] if processor.do_flip_channel_order else ours
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=f"{kind} {settings}")
    return True


@pytest.mark.parametrize("kind", PROCESSORS)
def test_a_processor_gives_the_librarys_pixels(kind):
    saved = json.loads(getattr(transformers, f"{kind}ImageProcessorPil")().to_json_string())
    assert assert_same_pixels(kind, {}, PHOTOS[:2])
    assert assert_same_pixels(kind, saved, PHOTOS[:1])
    taken = sum(assert_same_pixels(kind, settings, PHOTOS) for settings in VARIANTS)
    assert taken >= {"ConvNext": 7, "Segformer": 9, "Siglip": 4}.get(kind, 10)  # The rest give no single size.


def test_a_repository_that_names_no_processor_gets_that_of_its_model_type():
    for model_type, kind in KIND_BY_MODEL_TYPE.items():
        assert IMAGE_PROCESSOR_MAPPING_NAMES[model_type]["pil"] == f"{kind}ImageProcessorPil"


def photo_set(folder, photos):
    (folder / "photos").mkdir()
    for number, photo in enumerate(photos):
        (folder / "photos" / f"{number}.png").write_bytes(picture(photo))
    return load_dataset(folder / "photos", folder / "stored")


@pytest.mark.parametrize("photos", [PHOTOS, [PHOTOS[3]]], ids=["mixed sizes", "the model's size"])
@pytest.mark.parametrize(
    ("kind", "file", "settings"),
    [
        ("vit", "preprocessor", {"feature_extractor_type": "DeiTFeatureExtractor", "size": 19, "crop_size": 16}),
        ("vit", "processor", {"image_processor": {"image_processor_type": "LevitImageProcessor", "size": 16} | CROP}),
        ("resnet", "preprocessor", {"image_processor_type": "MobileViTImageProcessor", "size": 19} | CROP),
    ],
)
def test_image_files_get_the_logits_that_the_library_gives_them(tmp_path, kind, file, settings, photos):
    model = save(tmp_path / "model", kind)
    (tmp_path / "model" / f"{file}_config.json").write_text(json.dumps(settings))
    processor = AutoImageProcessor.from_pretrained(tmp_path / "model", backend="pil")
    expected = model(**processor([Image.fromarray(photo) for photo in photos], return_tensors="pt")).logits
    network = load_network(tmp_path / "model")
    dataset = fitted_to(photo_set(tmp_path, photos), network)
    found = network.function(dataset.shape)(torch.from_numpy(dataset.take(range(len(photos)))))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_processor_type": "PerceiverImageProcessor"}, "PerceiverImageProcessor is not one"),
        ({"do_pad": True}, "'do_pad'"),
        ({"do_equalize": True}, "'do_equalize'"),
        ({"auto_map": {"AutoImageProcessor": "code.Mine"}}, "'auto_map'"),
        ({"image_processor_type": "MobileViTImageProcessor", "do_flip_channels": False}, "'do_flip_channels'"),
        ({"size": {"shortest_edge": 16, "longest_edge": 20}}, "longest_edge, shortest_edge"),
        ({"resample": 9}, "no filter"),
        ({"image_mean": None}, "image_mean is null"),
    ],
)
def test_a_processor_that_is_not_reproduced_is_refused_with_the_way_out(tmp_path, settings, message):
    save(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=rf"{message}.*Export the model"):
        load_network(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (None, "no preprocessor_config.json"),
        ({"size": 16, "do_resize": False}, "scales no image"),
        ({"size": {"shortest_edge": 16}}, "does not crop"),
    ],
)
def test_without_steps_to_one_size_only_images_of_that_size_are_taken(tmp_path, settings, message):
    save(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").unlink()
    if settings:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    network = load_network(tmp_path)
    (tmp_path / "a").mkdir()
    prepared = photo_set(tmp_path / "a", [PHOTOS[3]])
    assert fitted_to(prepared, network) is prepared
    with pytest.raises(InputError, match=message):
        fitted_to(photo_set(tmp_path, PHOTOS), network)


@pytest.mark.parametrize(
    ("width", "library", "kept"),
    [
        *((5, "torchvision", [1, 2, 3, 4]), (7, "torchvision", [3, 4, 5, 6]), (7, "timm", [3, 4, 5, 6])),
        *((5, "transformers", [1, 2, 3, 4]), (7, "transformers", [2, 3, 4, 5])),
        *((1, "torchvision", [0, 1, 0, 0]), (1, "transformers", [0, 0, 1, 0])),
    ],
)
def test_an_odd_margin_falls_where_each_library_puts_it(width, library, kept):
    """torchvision rounds half the margin to the even number, and pads the smaller half first."""
    row = np.arange(1, width + 1, dtype=np.uint8).reshape(1, width, 1)
    assert resized(row, Resize((1, 4), scaled=(1, width), library=library), 1).ravel().tolist() == kept


def test_timms_crop_modes_and_defaults(tmp_path):
    settings = {"input_size": [3, 16, 12], "crop_pct": 0.8, "crop_mode": "squash"}
    safetensors.torch.save_file(seeded(build, "resnet18", (3, 16, 12), 2).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": settings}))
    found = fitted_to(photo_set(tmp_path, PHOTOS), load_network(tmp_path)).take([0])[0].transpose(1, 2, 0)
    expected = Image.fromarray(PHOTOS[0]).resize((15, 20), Image.Resampling.BICUBIC).crop((2, 2, 14, 18))
    np.testing.assert_array_equal(np.rint(255 * found), expected)
    assert timm_resize({}) == Resize((224, 224), 256, "bicubic", library="timm")
    assert all(timm_resize(settings | {"crop_mode": mode}).unavailable for mode in ("border", "center"))


def test_a_resize_is_read_back_from_a_new_record_and_from_a_released_one():
    resize = Resize((4, 5), scaled=(6, 7), library="transformers")
    assert Resize.from_record(json.loads(json.dumps(vars(resize)))) == resize
    assert Resize.from_record({"size": [4, 4], "shortest_edge": 5, "interpolation": "bicubic"}) == Resize(
        (4, 4), 5, "bicubic"
    )
