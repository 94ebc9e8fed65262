import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import load_dataset
from smoothcert.errors import InputError
from tests.support import data_files
from tests.support.data_files import FORMATS, npy, npz, zipped
from tests.support.shared import shared

X, Y = data_files.images()
INPUTS = X.transpose(0, 3, 1, 2).astype(np.float32) / 255


def everything(dataset):
    return dataset.take(range(len(dataset)))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_inputs_labels_and_fingerprint(load, name):
    dataset = load(FORMATS[name](X, Y), shape=(3, 32, 32) if name.startswith("csv") else None)
    np.testing.assert_array_equal(everything(dataset), INPUTS, strict=True)
    np.testing.assert_array_equal(dataset.labels, Y, strict=True)
    assert dataset.info.fingerprint == from_arrays(X).info.fingerprint
    assert dataset.value_range == (0, 1)


@pytest.mark.parametrize(
    "files", [{"x.npy": npy(X), "y.npy": npy(Y)}, data_files.class_folders(X, Y), data_files.listed(X, Y)]
)
def test_a_folder_reads_as_its_archive_does(load, files):
    dataset = load(files)
    np.testing.assert_array_equal(everything(dataset), INPUTS)
    np.testing.assert_array_equal(dataset.labels, Y)


def test_a_lone_array_has_no_labels(load):
    for content in (npy(X), data_files.idx(X), data_files.pt(lambda torch: torch.tensor(X)), npz(anything=X)):
        dataset = load(content)
        assert dataset.labels is None
        np.testing.assert_array_equal(everything(dataset), INPUTS)


def test_bfloat16_is_read_exactly(load):
    import torch
    from safetensors.torch import save

    values = torch.tensor(INPUTS).bfloat16().contiguous()
    for content in (save({"x": values}), data_files.pt(lambda _: values)):
        np.testing.assert_array_equal(everything(load(content)), values.float().numpy())


def test_the_test_part_is_read_unless_another_is_asked_for(load):
    content = npz(x_train=X[:8], y_train=Y[:8], x_test=X[8:], y_test=Y[8:])
    assert load(content).labels.tolist() == Y[8:].tolist()
    assert [load(content, split=split).info.guessed_split for split in (None, "test")] == ["test", None]
    assert "test part" in load(content).info.notes[0]
    assert load(content, split="train").labels.tolist() == Y[:8].tolist()
    assert load(content, inputs="x_train").labels.tolist() == Y[:8].tolist()
    with pytest.raises(InputError, match="no validation part"):
        load(content, split="validation")


def test_test_inputs_never_get_the_training_labels(load):
    assert load(npz(x_train=X, y_train=Y, x_test=X)).labels is None
    with pytest.raises(InputError, match=r"whether 'y\.npy' holds the labels"):
        load(npz(x=X, y=Y, x_test=X))


def test_cifar_training_batches_are_joined_in_order_and_named(load):
    names = [f"class {chr(106 - number)}" for number in range(10)]
    files = {f"cifar/data_batch_{at + 1}": data_files.cifar_batch(X[at : at + 1], Y[at : at + 1]) for at in range(11)}
    files["cifar/test_batch"] = data_files.cifar_batch(X[11:], Y[11:])
    files["cifar/batches.meta"] = pickle.dumps({"label_names": names, "num_vis": 3072}, 2)
    files["cifar/readme.html"] = b"<meta>"
    dataset = load(data_files.tarred(files, "gz"), split="train")
    np.testing.assert_array_equal(everything(dataset), INPUTS[:11])
    assert dataset.labels.tolist() == Y[:11].tolist()
    assert dataset.info.class_names == tuple(names)
    assert dataset.for_classes(10).labels.tolist() == Y[:11].tolist()


def test_cifar_100_gives_fine_labels_unless_told(load):
    content = data_files.cifar_binary(X, Y, Y + 90)
    assert load(content).labels.tolist() == (Y + 90).tolist()
    assert load(content, labels="coarse_labels").labels.tolist() == Y.tolist()


def test_a_cifar_batch_that_starts_like_idx_is_still_cifar(load):
    x = X.copy()
    x[0, 0, :3, 0] = 0, 8, 1
    assert load(data_files.cifar_binary(x, Y)).shape == (3, 32, 32)


def test_a_cut_batch_among_whole_ones_is_not_passed_over(load):
    batch = data_files.cifar_binary(X, Y)
    with pytest.raises(InputError, match="data_batch_2"):
        load({"data_batch_1.bin": batch, "data_batch_2.bin": batch[:-5]})


def test_svhn_ten_is_zero_even_for_one_image(load):
    dataset = load(data_files.mat(X=X[0], y=np.array([[10]])))
    assert dataset.labels.tolist() == [0]
    np.testing.assert_array_equal(everything(dataset), INPUTS[:1])


def test_a_matlab_table_keeps_its_units(load):
    x = np.arange(6.0).reshape(3, 2) - 2.5
    dataset = load(data_files.mat(X=x, y=np.array([1, 0, 1]), note="text", settings={"a": 1}))
    assert (everything(dataset).tolist(), dataset.labels.tolist()) == (x.tolist(), [1, 0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(a=X, b=X), "could be any of 'a.npy', 'b.npy'"),
        (npz(x=X, gt=Y), "whether 'gt.npy' holds the labels"),
        (npz(x=X, y=Y[:5]), "12 inputs, but the labels have shape"),
        (data_files.idx(Y), "but no inputs"),
        (npz(x=np.array([X[0], None], dtype=object)), "pickled Python objects"),
        (data_files.safetensors(**{"fc.weight": X[0], "fc.bias": Y}), "a model's weights"),
        (zipped({"x.npy": npy(X), "labels.csv": b"1\n2\n"}), "Cannot take labels from 'labels.csv'"),
        (zipped({"x.npy": npy(X), "y.npy": b""}), "'y.npy': it is empty"),
        (zipped({"x.npy": npy(X), "a.png": data_files.picture(X[0])}), "both images"),
        (npy(X) + npy(Y), "length does not fit"),
        (npy(X[:0]), "no inputs"),
        (b"", "it is empty"),
        (zipped({}), "holds no samples"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "damaged"),
        (b"MATLAB 7.3 MAT-file" + bytes(200), "damaged"),
        (b"PAR1\x15" + bytes(99), "damaged"),
        (b"<!DOCTYPE html><p>404", "failed download"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"x": [[1, 2]]}', "JSON"),
        (zipped({"xl/workbook.bin": b"<a/>"}), "Save the sheet as CSV"),
        (b"a,b,label\n1.5,2.5,cat\n2.5,3.5,d\0og\n", "NUL byte in line 3"),
        (bytes(range(256)), r"np\.savez"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_options_settle_what_names_do_not(load):
    content = npz(clean=X, attacked=X[::-1], gt=Y)
    dataset = load(content, inputs="attacked", labels="gt")
    np.testing.assert_array_equal(everything(dataset), INPUTS[::-1])
    assert dataset.labels.tolist() == Y.tolist()
    assert load(content, inputs="clean", labels="none").labels is None
    assert "'x.npy'" in load(npz(x=X, x_adv=X[::-1], y=Y)).info.notes[0]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_of_any_order_and_byte_order(load, protocol):
    looped = {"x": np.asfortranarray(INPUTS).astype(">f8"), "y": list(Y), "more": []}
    looped["more"].append(looped)
    for item in (looped, (X, Y), list(zip(X, Y, strict=True))):
        dataset = load(pickle.dumps(item, protocol))
        np.testing.assert_array_equal(everything(dataset), INPUTS)
        assert dataset.labels.tolist() == Y.tolist()


def test_nothing_in_a_pickle_is_executed(load, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    for content in (pickle.dumps({b"data": Trap()}), data_files.pt(lambda _: {"x": Trap()}), npz(x=np.array([Trap()]))):
        with pytest.raises(InputError, match="could run code"):
            load(content)
    assert not (tmp_path / "executed").exists()


def test_a_missing_file_is_the_users_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_dataset(tmp_path / "absent.npz", tmp_path / "stored")


def test_converting_does_not_import_torch(tmp_path):
    (tmp_path / "data").write_bytes(npz(x=X, y=Y))
    script = (
        "import sys, pathlib; from smoothcert.datasets.convert import convert;"
        "convert(*map(pathlib.Path, sys.argv[1:])); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "data", tmp_path / "stored"], check=True)


def test_real_cifar_images_agree_with_numpy(tmp_path):
    path = shared("images/cifar10_test.npz")
    dataset = load_dataset(path, tmp_path)
    with np.load(path) as arrays:
        np.testing.assert_array_equal(
            np.rint(dataset.take(range(0, 10000, 20)) * 255), arrays["x"][::20].transpose(0, 3, 1, 2)
        )
        np.testing.assert_array_equal(dataset.labels, arrays["y"])
    assert (tmp_path / "rows.bin").stat().st_size == 10000 * 3072


def test_real_idx_files(tmp_path):
    if not (folder := Path("/usr/share/datasets/fashion-mnist")).exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    dataset = load_dataset(folder, tmp_path)
    assert (dataset.shape, np.bincount(dataset.labels).tolist()) == ((1, 28, 28), [1000] * 10)
