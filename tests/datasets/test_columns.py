"""What a table's columns are for, what they are called, and which class each label stands for."""

import numpy as np
import pandas as pd
import pytest

from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.given import write_given
from smoothcert.errors import InputError, UnstatedError
from tests.support import data_files

X, Y = np.float32([[1.5, -2], [0.25, 4], [3, 7.5]]), np.array([0, 2, 1])


def saved(values, **settings):
    return data_files.written(lambda file: np.savetxt(file, values, **settings)).decode()


def is_clean(dataset):
    return (dataset.take(range(3)).tolist(), dataset.labels.tolist(), dataset.info.columns) == (
        X.tolist(),
        [0, 2, 1],
        ("a", "b"),
    )


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("header", ["a b label", "a,b,label", "a, b, label", "Spring\na\tb\tlabel"])
def test_savetxt_with_a_header(load, header, delimiter):
    assert is_clean(load(saved(np.c_[X, Y], header=header, delimiter=delimiter)))


@pytest.mark.parametrize(
    ("names", "order", "options"),
    [
        ("label_0,label_1,label_2", [0, 1, 2], {}),
        ("y2,y0,y1", [2, 0, 1], {}),
        ("Class 1,Class 2,Class 3", [0, 1, 2], {"first_label": 1}),
        ("target_ant,target_bee,target_cat", [0, 1, 2], {}),
        ("kind_ant,kind_bee,kind_cat", [0, 1, 2], {"labels": "kind"}),
    ],
)
def test_one_hot_columns(load, names, order, options):
    content = saved(np.c_[X, np.eye(3)[Y][:, order]], header=f"a,b,{names}", delimiter=",")
    assert is_clean(load(content, **options))
    with pytest.raises(InputError, match=r"line 5, the columns .* are not one-hot"):
        load(content + "1,2,1,1,0\n", **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,ant,bee,cat\n1.5,-2,1,0,0\n.25,4,0,0,1\n3,7.5,0,1,0\n", "one-hot in the columns 'ant', 'bee', 'cat'"),
        ("a,b,y_c,y_b,y_a\n1.5,-2,1,0,0\n.25,4,0,0,1\n3,7.5,0,1,0\n", "in that order or sorted"),
        ("a,b,kind,Remarks\n1.5,-2,ant,ok\n.25,4,cat,ok\n3,7.5,bee,ok\n", "column 'Remarks' holds remarks"),
        ("a,b,label,Notiz\n1.5,-2,0\n.25,4,2,neu\n3,7.5,1\n", "column 'Notiz' holds remarks"),
        ("a,b,kind,Stand\n1.5,-2,ant,ok\n.25,4,cat,ok\n3,7.5,bee,ok\n", "'kind', 'Stand' hold text"),
        ("a,c,b,kind\n1.5,,-2,ant\n.25,,4,cat\n3,,7.5,bee\n", "column 'c' is empty"),
        ("a,b,kind,c\n1.5,-2,ant,\n.25,4,cat,\n3,7.5,bee,\n", "column 'c' is empty"),
    ],
)
def test_the_cause_is_named_and_its_first_reading_works(load, text, cause):
    with pytest.raises(UnstatedError, match=cause) as raised:
        load(text)
    assert is_clean(load(text, **raised.value.readings[0].options))


@pytest.mark.parametrize("units", ["cm,cm,", "cm,kg,name", "[m],-,", "-,-,"])
def test_a_row_of_units_is_named(load, units):
    text = "a,b,kind\n{}1.5,-2,ant\n.25,4,cat\n3,7.5,bee\n"
    with pytest.raises(InputError, match=r"line 2.*units.*Remove the line"):
        load(text.format(f"{units}\n"))
    assert is_clean(load(text.format("")))


def test_features_follow_their_names_also_from_an_uploaded_frame(load, tmp_path):
    frame = pd.DataFrame({"b (cm)": X[:, 1], "other": 9, "a": X[:, 0]})
    write_given(frame, Y, tmp_path / "frame.npz")
    for dataset in (from_arrays(frame, Y), load((tmp_path / "frame.npz").read_bytes())):
        ordered = dataset.with_columns(["a", "b__cm_"])
        assert (ordered.take(range(3)).tolist(), ordered.info.fingerprint) == (X.tolist(), dataset.info.fingerprint)
        with pytest.raises(InputError, match=r"features 'B'.*It has 'b \(cm\)', 'other'"):
            dataset.with_columns(["a", "B"])


@pytest.mark.parametrize("form", ["npz", "csv", "class folders in zip", "images and csv"])
def test_labels_that_count_from_one(load, form):
    content = data_files.FORMATS[form](data_files.images(3)[0], np.array([1, 2, 3]))
    with pytest.raises(UnstatedError, match="count from 1") as raised:
        load(content).for_classes(3)
    assert load(content, **raised.value.readings[0].options).for_classes(3).labels.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="Leave first_label out"):
        load(data_files.FORMATS[form](data_files.images(3)[0], Y), first_label=1)


@pytest.mark.parametrize(
    ("y", "names", "outputs"),
    [
        ([1, 2, 2], "1 2 3", [0, 1, 1]),
        ([4, 2, 4], "2 4", [1, 0, 1]),
        ([1, -1, 1], "-1 1", [1, 0, 1]),
        ([0, 1, 1], "2 4", [0, 1, 1]),
    ],
)
def test_numbers_are_matched_to_a_model_whose_classes_are_numbers(y, names, outputs):
    assert from_arrays(X, y).for_classes(len(names.split()), names.split()).labels.tolist() == outputs
    with pytest.raises(InputError, match="model's classes are"):
        from_arrays(X, [1, 7, 1]).for_classes(len(names.split()), names.split())


def test_the_part_that_was_read_is_recorded(load):
    assert load(data_files.npz(x_train=X, y_train=Y)).info.split == "train"
    assert load(data_files.class_folders(*data_files.images(2), "set/train/")).info.split == "train"
    assert load(data_files.npz(x=X, y=Y)).info.split is None


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("top", ["# index of refraction\n", "# run id 7b\n", "# made last week\na,b,c\n"])
def test_a_remark_with_a_word_for_each_column_is_no_header(load, top, delimiter):
    dataset = load(f"{top}1.5,2.5,3.5\n4.5,5.5,6.5\n".replace(",", delimiter))
    assert dataset.take([0, 1]).tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]
