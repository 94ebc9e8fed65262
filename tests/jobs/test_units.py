"""σ and radii are in the units that the user means: pixels are told from features, or the job asks."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch import nn

import smoothcert
from smoothcert.datasets import stored
from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError, UnstatedError
from smoothcert.jobs.fitting import fit
from smoothcert.jobs.preflight.units import check_units
from smoothcert.models.load import from_module
from tests.support import data_files, toys

RANDOM = np.random.default_rng(0)


def check(x, value_range=None, **options):
    dataset = from_arrays(x, None, DataOptions(**options))
    dataset, network, _ = fit(dataset, from_module(nn.Sequential(nn.Flatten(), nn.Linear(x[0].size, 2))))
    check_units(dataset, 0.5, value_range, network)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
@pytest.mark.parametrize("shape", [(64,), (256,), (784,), (784, 1), (48 * 48,), (3072,), (62 * 47,), (3 * 150 * 150,)])
def test_flat_pixels_are_asked_about(shape, dtype):
    x = (np.random.default_rng(0).random((4, *shape)) * 255).astype(dtype)
    with pytest.raises(UnstatedError, match="flattened images") as raised:
        check(x)
    assert [reading.options for reading in raised.value.readings] == [{"divide_by": 255}, {"divide_by": 1}]
    check(x, divide_by=255)
    check(x, divide_by=1)
    check(x, value_range=[0, 255])


@pytest.mark.parametrize("shape", [(3, 1024), (1024, 3)])
def test_flattened_planes_are_not_taken_for_a_series(shape):
    with pytest.raises(UnstatedError, match="flattened images"):
        check(np.random.default_rng(0).integers(0, 256, (4, *shape), "u1"))


def test_narrow_pictures_for_a_model_of_images_are_not_taken_for_a_series():
    dataset = from_arrays(np.random.default_rng(0).integers(0, 256, (4, 4, 32), "u1"))
    dataset, network, _ = fit(dataset, from_module(nn.Sequential(nn.Conv2d(1, 2, (4, 32)), nn.Flatten())))
    with pytest.raises(UnstatedError, match="divide_by=255"):
        check_units(dataset, 0.5, None, network)


def test_dark_and_sixteen_bit_flat_pixels_are_asked_about():
    for x, white in [(RANDOM.integers(0, 60, (4, 784)), 255), (RANDOM.integers(0, 2**16, (4, 784), "u2"), 65535)]:
        with pytest.raises(UnstatedError, match=f"divide_by={white}"):
            check(x)


@pytest.mark.parametrize(
    "x",
    [
        RANDOM.integers(0, 200, (8, 13)),
        RANDOM.integers(0, 17, (8, 64)),
        RANDOM.integers(0, 5000, (8, 784)),
        RANDOM.normal(size=(8, 784)) * 40,
        RANDOM.random((8, 100)) * 200,
        RANDOM.random((8, 784)),
    ],
)
def test_features_run_in_their_own_units(x):
    check(x)


def test_a_table_of_pixels_is_certified_in_the_units_that_are_stated(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (6, 784))
    normal = np.resize([1, -1], 784) / 28
    distances = (x / 255) @ normal
    path, model = tmp_path / "pixels.csv", toys.linear([0 * normal, normal])
    header = ",".join(["label", *(f"pixel{number}" for number in range(784))])
    np.savetxt(path, np.c_[distances > 0, x], fmt="%d", delimiter=",", header=header, comments="")
    with pytest.raises(UnstatedError, match="divide_by=255"):
        smoothcert.certify(model, path, sigma=0.5)
    for divisor, sigma in [(255, 0.5), (1, 127.5)]:
        outcome = smoothcert.certify(model, path, sigma=sigma, divide_by=divisor, n=2000, stopping="fixed", seed=0)
        shares = [row.votes / row.draws if row.candidate else 1 - row.votes / row.draws for row in outcome.rows]
        np.testing.assert_allclose(shares, stats.norm.cdf(distances / 0.5), atol=0.045)
        intake = outcome.result.preflight.intake
        assert (intake.divided_by, intake.units_stated) == (divisor, True)
    with pytest.raises(InputError, match="drowns images"):
        smoothcert.certify(model, path, sigma=127.5, divide_by=255)


def test_inline_pixels_are_told_a_way_out_that_needs_no_upload():
    with pytest.raises(UnstatedError, match=r"send the fractions.*value_range") as raised:
        toys.run("predict", model=nn.Linear(784, 2), inputs=[[255, 0] * 392], sigma=0.5)
    assert (raised.value.field, raised.value.readings) == ("inputs", ())


def test_a_range_up_to_255_is_not_ignored_for_images_that_were_divided():
    with pytest.raises(UnstatedError, match="value_range reaches 255"):
        check(RANDOM.integers(0, 256, (2, 3, 8, 8), "u1"), value_range=[0, 255])


def test_a_square_float_series_is_offered_its_own_units():
    x = RANDOM.normal(size=(4, 16, 16))
    with pytest.raises(UnstatedError, match="time series") as raised:
        check(x)
    check(x, **raised.value.readings[0].options)


@pytest.mark.parametrize(("dtype", "top", "divisor"), [("u1", 255, 255), ("u2", 65535, 65535), ("f4", 1, 1)])
def test_image_files_record_their_own_divisor(tmp_path, dtype, top, divisor):
    pixels = (np.random.default_rng(0).random((8, 8)) * top).astype(dtype)
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    dataset = load_dataset(tmp_path / "a.tif", tmp_path / "stored")
    assert dataset.info.divided_by == divisor
    np.testing.assert_allclose(dataset.take([0])[0, 0] * divisor, pixels, rtol=1e-5)
    check_units(dataset, 0.5, None)


@pytest.mark.parametrize("version", [1, 2])
def test_image_files_of_floats_outside_the_unit_range_need_it_stated(tmp_path, version):
    Image.fromarray(np.random.default_rng(0).random((8, 8), "f4") * 255).save(tmp_path / "a.tif")
    load_dataset(tmp_path / "a.tif", folder := tmp_path / "stored")
    (folder / stored.INFO).write_text(json.dumps(json.loads((folder / stored.INFO).read_text()) | {"version": version}))
    dataset = stored.open_dataset(stored.folder_reader(folder))
    with pytest.raises(InputError, match=r"must be in \[0, 1\].*state value_range"):
        check_units(dataset, 0.5, None)
    check_units(dataset, 25, [0, 255])


def test_a_divisor_is_refused_for_image_files_and_unless_it_is_above_zero(tmp_path):
    (tmp_path / "a.png").write_bytes(data_files.picture(data_files.images()[0][0]))
    with pytest.raises(InputError, match="image files are always read in"):
        load_dataset(tmp_path / "a.png", tmp_path / "stored", DataOptions(divide_by=1))
    for divisor in (0, -1, np.nan, np.inf, "255"):
        with pytest.raises(InputError, match="above 0"):
            DataOptions(divide_by=divisor)


def certified(model, x, **options):
    """The classes under next to no noise."""
    outcome = smoothcert.certify(model.eval(), x, sigma=1e-3, n=100, seed=0, **options)
    return [row.prediction for row in outcome.rows]


def convolving(kind, *shape):
    torch.manual_seed(0)
    model = nn.Sequential(kind(shape[0], 5, shape[1:]), nn.Flatten())
    return model, lambda x: model(torch.tensor(x, dtype=torch.float32)).argmax(1).tolist()


@pytest.mark.parametrize(("kind", "shape"), [(nn.Conv1d, (8, 8)), (nn.Conv3d, (2, 5, 6, 7)), (nn.Conv3d, (1, 5, 6, 7))])
def test_series_and_volumes_are_not_images(kind, shape, tmp_path):
    (model, classes), random = convolving(kind, *shape), np.random.default_rng(0)
    floats, whole = random.normal(size=(6, *shape)) * 50, random.integers(0, 256, (6, *shape), "u1")
    np.save(tmp_path / "x.npy", floats)
    assert certified(model, floats) == certified(model, tmp_path / "x.npy") == classes(floats)
    with pytest.raises(UnstatedError, match="need not be pixels") as raised:
        certified(model, whole)
    assert certified(model, whole, **raised.value.readings[1].options) == classes(whole)


def test_sounds_keep_their_own_units(tmp_path):
    (model, classes), x = convolving(nn.Conv1d, 1, 256), np.random.default_rng(0).uniform(-1, 1, (4, 1, 256))
    for number, sound in enumerate(x):
        (tmp_path / f"{number}.wav").write_bytes(data_files.wav(sound[0], subtype="FLOAT"))
    assert certified(model, tmp_path) == classes(x)
