import csv
import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from smoothcert.datasets.convert import load_dataset
from smoothcert.errors import InputError
from tests.support import data_files
from tests.support.data_files import picture, zipped
from tests.support.shared import shared

X, Y = data_files.images()
RNG = np.random.default_rng(1)


def pixels(dataset, row=0):
    return np.rint(dataset.take([row])[0] * 255).astype(np.uint8).transpose(1, 2, 0)


def dot(value):
    return picture(np.full((2, 2), value, np.uint8))


def dots(dataset):
    return [int(pixels(dataset, row)[0, 0, 0]) for row in range(len(dataset))]


@pytest.mark.parametrize(
    ("format", "settings"), [("PNG", {}), ("BMP", {}), ("TIFF", {}), ("PPM", {}), ("WEBP", {"lossless": True})]
)
def test_a_lone_lossless_image_is_exact(load, format, settings):
    np.testing.assert_array_equal(pixels(load(picture(X[0], format, **settings))), X[0])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_exif_rotation_is_applied(load, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = X[0, :, :20]
    dataset = load({"a": picture(np.rot90(upright), format, exif=exif), "b.png": picture(upright)})
    assert dataset.shape == (3, 32, 20)
    np.testing.assert_array_equal(pixels(dataset), upright)


def test_alpha_palettes_and_grey_among_colour(load):
    palette = Image.fromarray(X[1]).quantize(16)
    alpha = np.dstack([X[0], X[5, ..., 0]])
    dataset = load({"0.png": picture(alpha), "1.png": picture(palette, transparency=3), "2.png": picture(X[2, ..., 0])})
    np.testing.assert_array_equal(pixels(dataset, 0), X[0])
    np.testing.assert_array_equal(pixels(dataset, 1), np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)])
    np.testing.assert_array_equal(pixels(dataset, 2), X[2][..., [0, 0, 0]])
    assert "alpha channel, as torchvision does: 2 of the 3" in " ".join(dataset.info.notes)


def test_grey_stays_one_channel(load):
    grey = X[0, ..., 0]
    dataset = load({"0.gif": picture(grey // 64 * 64, "GIF"), "1.png": picture(grey > 127), "2.png": picture(grey)})
    assert dataset.shape == (1, 32, 32)
    np.testing.assert_array_equal(
        [pixels(dataset, row)[..., 0] for row in range(3)], [grey // 64 * 64, (grey > 127) * 255, grey]
    )


def test_sixteen_bits_are_kept(load):
    deep = RNG.integers(0, 65536, (8, 8), dtype=np.uint16)
    dataset = load({"0.png": picture(deep), "1.png": picture(X[0, :8, :8, 0])})
    np.testing.assert_allclose(dataset.take([0, 1])[:, 0], [deep / 65535, X[0, :8, :8, 0] / 255], rtol=1e-6)
    fitted = dataset.fitted((20, 20), None, "bicubic", channels=3).take([0, 1])
    assert (fitted.shape, fitted.min() >= 0, fitted.max() <= 1) == ((2, 3, 20, 20), True, True)


def test_clutter_is_passed_over_and_numbers_sort_as_numbers(load):
    files = {"set/10/1.png": dot(4), "set/9/10.png": dot(3), "set/9/9.png": dot(2), "set/2/z.PNG": dot(1)}
    clutter = [
        "__MACOSX/set/9/._9.png",
        "set/.DS_Store",
        "set/9/Thumbs.db",
        "set/.ipynb_checkpoints/a.png",
        "set/README.txt",
    ]
    for content in (files, zipped(files), zipped({name.replace("/", "\\"): data for name, data in files.items()})):
        if content is files:
            content = files | dict.fromkeys(clutter, b"\x00\x05\x16\x07")
        dataset = load(content)
        assert (dots(dataset), dataset.labels.tolist()) == ([1, 2, 3, 4], [2, 9, 9, 10])
    assert dots(load(zipped(files | dict.fromkeys(clutter, b"\x00\x05\x16\x07")))) == [1, 2, 3, 4]
    trained_by_imagefolder = sorted(map(str, range(11)))
    assert dataset.for_classes(11, trained_by_imagefolder).labels.tolist() == [3, 10, 10, 2]


def test_named_folders_keep_their_names(load):
    dataset = load({"train/a.png": dot(1), "bus/deep/b.png": dot(2), "car/c.png": dot(3)})
    assert (dots(dataset), dataset.info.class_names) == ([2, 3, 1], ("bus", "car", "train"))
    assert dataset.for_classes(4, ["train", "boat", "car", "bus"]).labels.tolist() == [3, 2, 0]


def test_one_part_of_a_divided_folder_is_read(load):
    files = {f"{part}/{label}/a.png": dot(at + label) for part, at in (("train", 10), ("val", 20)) for label in (0, 1)}
    assert dots(load(files)) == [20, 21]
    assert dots(load(files, split="train")) == dots(load(files, inputs="train")) == [10, 11]


IMAGES = {"set/img/a 1.png": dot(1), "set/img/é.png": dot(2), "set/img/c.png": dot(3)}


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nc.png,2\na 1.png,0\né.png,1\n",
        "c.png,2\na 1.png,0\né.png,1",
        "\ufeffLabel ;File\r\n2;c.png\r\n\r\n0,0; a 1.png \r\n1;e\u0301.png\r\n;\r\n",
        "My labels,,\n,,\n,path,class_id\n0,img/c.png,2\n1,img/a 1.png,0\n2,img/é.png,1.0\n",
        "id\tspecies\nc\t2\na 1\t0\né\t1\n",
        'sep=,\nimage,class,label\nC:\\me\\img\\C.PNG,eel,2\n"./img/a 1.png",ant,0\n/home/me/é.png,cat,1\n',
        "# made by hand\nfile,label\nc.png,2\n# checked\na 1.png,0\nfile,label\né.png,1\n",
    ],
)
def test_a_labels_csv_as_people_save_it(load, text):
    dataset = load({**IMAGES, "set/labels.csv": text})
    assert (dots(dataset), dataset.labels.tolist()) == ([3, 1, 2], [2, 0, 1])


def test_a_list_with_spaces_and_numbered_images(load):
    files = {f"{number}.png": dot(number) for number in range(3)}
    assert load({**files, "val.txt": "2.png 7\n0.png  5\n1.png 6\n", "README.txt": "Hello"}).labels.tolist() == [
        7,
        5,
        6,
    ]
    dataset = load({**files, "list.csv": ",id,label\n0,2,1\n1,0,2\n2,1,0\n"})
    assert (dots(dataset), dataset.labels.tolist()) == ([2, 0, 1], [1, 2, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\nc.png,2\nb.png,0\n", "line 3 of 'labels.csv', 'b.png' is not among the files"),
        ("b.png,0\nc.png,2\na 1.png,0\né.png,1\n", "line 1 .* 'b.png' is not among"),
        ("b.png,ant\nc.png,eel\na 1.png,ant\né.png,cat\n", "line 1 .* 'b.png' is not among"),
        ("file,label\nc.png,2\na 1.png,0\n", "no line .* 'set/img/é.png'"),
        ("file,label\nc.png,2\nc.png,1\n", "line 3 .* listed again, after line 2"),
        ("file,label\nc.png,2\na 1.png,\né.png,1\n", "line 3 .* is missing"),
        ("file,label\nc.png,2\na 1.png,0,1\né.png,1\n", "line 3 .* more cells"),
        ("file,a,b\nc.png,2,1\na 1.png,0,1\né.png,1,1\n", "any of the columns 'a', 'b'"),
        ("x,y\n1,2\n", "No column"),
    ],
)
def test_a_labels_csv_that_does_not_fit_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load({**IMAGES, "labels.csv": text})


def test_parts_that_number_their_images_alike_do_not_share_a_list(load):
    files = {"train/1.png": dot(1), "test/1.png": dot(2)}
    with pytest.raises(InputError, match="could be any of"):
        load({**files, "labels.csv": "1.png,5\n"})
    assert load({**files, "train.csv": "1.png,5\n"}).labels is None
    assert load({**files, "train.csv": "1.png,5\n"}, split="train").labels.tolist() == [5]
    assert load({**files, "labels.csv": "train/1.png,5\ntest/1.png,6\n"}).labels.tolist() == [6]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0/a.png": dot(1), "1/b.png": dot(1)[:45]}, "'1/b.png'"),
        ({"0/a.png": dot(1), "1/b.jpg": b"Not found"}, "'1/b.jpg'"),
        ({"0/a.png": dot(1), "b.png": dot(1)}, "beside the class folders"),
        ({"a.png": dot(1), "b.heic": b"\0\0\0\x18ftypheic"}, "'b.heic'"),
        ({"a.png": dot(1), "labels.json": b'{"a": 1}'}, "'labels.json'"),
        ({"a.png": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n"}, "none of PNG"),
        ({"a.gif": picture(X[0], "GIF", save_all=True, append_images=[Image.fromarray(X[1])])}, "several frames"),
        ({"a.tif": picture(np.full((2, 2), np.nan, np.float32), "TIFF")}, "'a.tif'.* NaN"),
    ],
)
def test_no_image_is_dropped_silently(load, files, message):
    with pytest.raises(InputError, match=message):
        load(files)


def test_prepared_inputs_are_not_fitted(load):
    for dataset, size in ((load(data_files.class_folders(X, Y)), (32, 32)), (load(data_files.npz(x=X)), (224, 224))):
        assert dataset.fitted(size, 256, "bicubic", 3) is dataset


def test_grey_saved_as_colour_fits_a_grey_model_exactly(load):
    dataset = load(picture(X[0][..., [0, 0, 0]])).fitted((32, 32), 40, channels=1)
    np.testing.assert_array_equal(pixels(dataset), X[0, ..., :1])


def test_mixed_sizes_need_a_model_and_thin_strips_stay_small(load):
    strip = np.zeros((1, 60000), np.uint8)
    strip[0, 29990:30010] = 200
    dataset = load({"a.png": picture(strip), "b.png": dot(9)})
    with pytest.raises(InputError, match="mixed sizes"):
        dataset.take([0])
    fitted = dataset.fitted((224, 224), 256)
    assert (np.unique(pixels(fitted, 0)).tolist(), np.unique(pixels(fitted, 1)).tolist()) == ([200], [9])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_fitting_agrees_with_transformers(load, interpolation):
    image_transforms = pytest.importorskip("transformers.image_transforms")

    photos = [RNG.integers(0, 256, (*size, 3), dtype=np.uint8) for size in ((60, 90), (100, 50), (20, 20))]
    dataset = load({f"{row}.png": picture(photo) for row, photo in enumerate(photos)})
    resample = Image.Resampling[interpolation.upper()]
    for row, photo in enumerate(photos):
        scaled = image_transforms.resize(
            photo, image_transforms.get_resize_output_image_size(photo, 40, False), resample
        )
        np.testing.assert_array_equal(
            pixels(dataset.fitted((32, 32), 40, interpolation), row), image_transforms.center_crop(scaled, (32, 32))
        )
        np.testing.assert_array_equal(
            pixels(dataset.fitted((24, 32), None, interpolation), row),
            image_transforms.resize(photo, (24, 32), resample),
        )


def test_real_photographs(tmp_path):
    path = shared("images/imagenet_50.zip")
    dataset = load_dataset(path, tmp_path).fitted((224, 224), 256).for_classes(1000)
    with zipfile.ZipFile(path) as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("labels.csv").decode())))
    assert dataset.labels.tolist() == [int(row["class_index"]) for row in rows]
    assert dataset.take(range(0, 50, 7)).shape == (8, 3, 224, 224)
    assert (tmp_path / "rows.bin").stat().st_size < 1.1 * path.stat().st_size
