import numpy as np
import pytest

from smoothcert.datasets import raw, stored
from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import convert
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError, SmoothcertError
from tests.support import data_files

X, Y = data_files.images()
CLEAN = X.transpose(0, 3, 1, 2).astype(np.float32) / 255


@pytest.mark.parametrize(
    "x", [X, X.transpose(0, 3, 1, 2), X / 255, X.tolist(), list(X), X.astype(np.uint16), CLEAN[:, None]]
)
def test_channels_first_or_last_in_any_type(x):
    np.testing.assert_array_equal(from_arrays(x).take(range(12)), CLEAN, strict=True)


@pytest.mark.parametrize("x", [X[..., 0], X[..., :1], CLEAN[:, :1]])
def test_grey_images_with_or_without_a_channel_axis(x):
    np.testing.assert_array_equal(from_arrays(x).take(range(12)), CLEAN[:, :1], strict=True)


def test_tensors_are_copied():
    import torch

    x = torch.tensor(CLEAN, requires_grad=True)
    datasets = [from_arrays(x, torch.tensor(Y)), from_arrays(list(x), list(torch.tensor(Y)))]
    x.data.zero_()
    for dataset in datasets:
        dataset.take([3])[:] = 0
        np.testing.assert_array_equal(dataset.take([3]), CLEAN[3:4])
        assert dataset.labels.tolist() == Y.tolist()


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1), (2, 1, 3)])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f8"])
def test_flat_vectors_keep_their_units(shape, dtype):
    dataset = from_arrays(np.array([[0, 7, 255], [1, 2, 3]], dtype).reshape(shape))
    assert (dataset.shape, dataset.take([0]).tolist(), dataset.value_range) == ((3,), [[0, 7, 255]], (0, 255))


def test_flat_rows_are_images_when_given_a_shape():
    for flat, shape in ((X.reshape(12, -1), (32, 32, 3)), (data_files.planes(X), (3, 32, 32))):
        np.testing.assert_array_equal(from_arrays(flat, options=DataOptions(shape=shape)).take(range(12)), CLEAN)
    with pytest.raises(InputError, match="784 values, but each input has 3,072"):
        from_arrays(data_files.planes(X), options=DataOptions(shape=(28, 28)))


def test_float_images_are_never_rescaled():
    assert from_arrays(X.astype(float)).value_range == (0, 255)
    assert from_arrays(CLEAN * 4 - 2).value_range == (-2, 2)


def test_integer_images_are_scaled_by_their_depth():
    np.testing.assert_array_equal(from_arrays(X.astype(np.uint16) * 257).take([0]), CLEAN[:1])
    assert from_arrays(X > 127).value_range == from_arrays((X > 127).astype(int)).value_range == (0, 1)


def test_an_unclear_channel_axis_is_noted_and_can_be_stated():
    x = np.arange(2 * 27, dtype=float).reshape(2, 3, 3, 3)
    assert "channels first" in from_arrays(x).info.notes[0]
    stated = from_arrays(x, options=DataOptions(layout="channels_last"))
    np.testing.assert_array_equal(stated.take([0, 1]), x.transpose(0, 3, 1, 2))
    assert from_arrays(np.zeros((1, 8, 8, 13))).shape == from_arrays(np.zeros((1, 13, 8, 8))).shape == (13, 8, 8)


@pytest.mark.parametrize(
    ("x", "y", "shape"),
    [(X[0], None, (3, 32, 32)), (CLEAN[0], 3, (3, 32, 32)), (X[0, ..., 0], [3], (1, 32, 32)), ([1.0, 2.0], None, (2,))],
)
def test_one_input_without_a_batch_axis(x, y, shape):
    dataset = from_arrays(x, y)
    assert (len(dataset), dataset.shape) == (1, shape)


@pytest.mark.parametrize(
    "y",
    [
        np.eye(10)[Y],
        np.eye(10, dtype=bool)[Y],
        Y[:, None],
        Y[None],
        Y.astype("f4"),
        Y.astype(str),
        Y.astype(object),
        Y.tolist(),
    ],
)
def test_labels_in_every_form(y):
    np.testing.assert_array_equal(from_arrays(X, y).labels, Y, strict=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1.5, 2], "row 1 is 1.5"),
        ([0, 1, -1], "row 2 is -1"),
        ([0, np.nan, 1], "row 1 is nan"),
        ([0, 1, 1e30], "row 2 is 1e"),
        ([[1, 0], [0.3, 0.7], [0, 1]], "row 1 is not one-hot"),
        ([[1, 0], [0, 1], [1, 1]], "row 2 is not one-hot"),
        (["cat", "", "dog"], "row 1 is missing"),
        (["cat", "Cat", "dog"], "look like one class"),
        (["cat", "cat.", "dog"], "look like one class"),
        (["cat", "ｃａｔ", "dog"], "look like one class"),
        (["0", "1", "l"], "row 2 is 'l'"),
        ([0, 1], "3 inputs"),
        ([0, None, 1], "type object"),
    ],
)
def test_bad_labels_are_refused_with_the_first_bad_row(y, message):
    with pytest.raises(InputError, match=message):
        from_arrays(X[:3], y)


def test_labels_outside_the_models_classes_are_refused():
    with pytest.raises(InputError, match="row 6 is 5, but the model's classes are 0 to 4"):
        from_arrays(X, Y).for_classes(5)
    with pytest.raises(InputError, match="count from 1"):
        from_arrays(X, Y + 1).for_classes(10)
    assert from_arrays(X).for_classes(2).labels is None


def test_spaces_and_the_form_of_an_accent_make_no_new_class():
    assert from_arrays(X[:3], ["café noir", " cafe\u0301  noir", "tea"]).labels.tolist() == [0, 0, 1]


def test_names_are_matched_to_the_models():
    dataset = from_arrays(X[:3], ["water_ouzel", "Tench", "water_ouzel"])
    matched = dataset.for_classes(3, ["water ouzel, dipper", "goldfish", "tench, Tinca tinca"])
    assert matched.labels.tolist() == [0, 2, 0]
    assert matched.for_classes(3, matched.info.class_names).labels.tolist() == [0, 2, 0]


def test_names_are_sorted_only_if_they_fill_the_model_and_it_is_said():
    dataset = from_arrays(X[:3], ["dog", "cat", "eel"])
    assert dataset.for_classes(3).labels.tolist() == [1, 0, 2]
    assert "sorted order" in dataset.for_classes(3, ["LABEL_0", "LABEL_1", "LABEL_2"]).info.notes[-1]
    with pytest.raises(InputError, match=r"3 classes .* 10 outputs"):
        dataset.for_classes(10)
    with pytest.raises(InputError, match="'eel'"):
        dataset.for_classes(3, ["dog", "cat", "fish"])
    with pytest.raises(InputError, match="'dog'"):
        dataset.for_classes(4, ["eel", "dog", "dog", "cat"])


def test_the_option_classes_gives_the_order():
    options = DataOptions(classes=("eel", "ant", "dog", "cat"))
    assert from_arrays(X[:3], ["dog", "cat", "eel"], options).for_classes(4).labels.tolist() == [2, 3, 0]
    with pytest.raises(InputError, match="row 1 is 'cow'"):
        from_arrays(X[:2], ["dog", "cow"], options)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e300, "infinite")])
def test_what_is_not_finite_is_refused_with_its_place(value, word, monkeypatch):
    monkeypatch.setattr(raw, "BLOCK_BYTES", 50_000)
    x = CLEAN.astype(float)
    x[7, 2, 4, 5] = value
    with pytest.raises(InputError, match=f"Input 7 is {word}.* row 4, column 5, channel 2"):
        from_arrays(x)


@pytest.mark.parametrize(
    "x", [[], [[1, 2], [3]], [["a"]], np.zeros((2, 2), complex), np.zeros((2,) * 6), None, {"x": 1}]
)
def test_what_is_no_array_of_inputs_is_refused(x):
    with pytest.raises(InputError):
        from_arrays(x)


def test_the_fingerprint_follows_the_inputs_alone(monkeypatch):
    nudged = CLEAN.copy()
    nudged[5, 0, 0, 0] += 1e-6
    different = [X, nudged, X[::-1], X[:11], X.reshape(12, 16, 64, 3), X.astype(float)]
    prints = [from_arrays(x).info.fingerprint for x in different]
    assert len(set(prints)) == len(different)
    monkeypatch.setattr(raw, "BLOCK_BYTES", 30_000)
    assert [from_arrays(x, np.zeros(len(x))).info.fingerprint for x in different] == prints


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "upload").write_bytes(data_files.npz(x=X, y=Y))
    assert (
        convert(tmp_path / "upload", tmp_path / "stored")
        == stored.open_dataset(stored.folder_reader(tmp_path / "stored")).info
    )
    return tmp_path / "stored"


def test_a_task_reads_only_its_own_rows(folder):
    reads = []

    def read_range(*request):
        reads.append(request)
        return stored.folder_reader(folder)(*request)

    dataset = stored.open_dataset(read_range)
    np.testing.assert_array_equal(dataset.take([9, 2, 3, 2]), CLEAN[[9, 2, 3, 2]])
    assert [read[1:] for read in reads if read[0] == stored.ROWS] == [(2 * 3072, 4 * 3072), (9 * 3072, 10 * 3072)]
    assert dataset.take([]).shape == (0, 3, 32, 32)
    for index in (-1, 12):
        with pytest.raises(IndexError):
            dataset.take([index])


def test_damaged_or_newer_stored_data_is_never_misread(folder):
    (folder / stored.ROWS).write_bytes(bytes(5000))
    with pytest.raises(SmoothcertError, match="cut short"):
        stored.open_dataset(stored.folder_reader(folder)).take([1])
    (folder / stored.INFO).write_text('{"version": 3}')
    with pytest.raises(SmoothcertError, match="format 3"):
        stored.open_dataset(stored.folder_reader(folder))
