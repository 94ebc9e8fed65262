"""A model that knows its feature names gets a table's columns by name."""

from dataclasses import replace

import numpy as np
import pytest

import smoothcert
from smoothcert.errors import InputError
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.save import to_safetensors
from tests.support.toys import linear, run

VALUES = np.random.default_rng(0).normal(size=(200, 4)).round(2)
VALUES[:, 0] += np.where(VALUES[:, 0] > 0, 1, -1)
COLUMNS = dict(zip("abcd", VALUES.T, strict=True)) | {"label": (VALUES[:, 0] > 0).astype(int)}
UNNAMED = from_module(linear([[-1.0, 0, 0], [1.0, 0, 0]]))
NAMED = replace(UNNAMED, feature_names=("a", "b", "c"))
JOB = {"sigma": 0.2, "n": 100, "select": {"count": 20}}


@pytest.fixture
def table(tmp_path):
    def table(order):
        path, names = tmp_path / f"{order}.csv", [*order, "label"]
        values = np.column_stack([COLUMNS[name] for name in names])
        np.savetxt(path, values, "%g", ",", header=",".join(names), comments="")
        return path

    return table


@pytest.mark.parametrize(("order", "note"), [("cab", "by name"), ("dbca", "does not take 'd'")])
def test_the_order_of_the_columns_does_not_matter(table, order, note):
    due, found = (run("certify", model=NAMED, dataset=table(each), **JOB) for each in ("abc", order))
    assert found.rows == due.rows
    assert all(row.prediction == row.label for row in found.rows)
    assert found.result.preflight.columns == ["a", "b", "c"]
    assert note in " ".join(found.result.notes)
    assert "by name" not in " ".join(due.result.notes)


def test_a_missing_column_is_named(table):
    with pytest.raises(InputError, match=r"takes the features 'c'.*It has 'd'"):
        run("certify", model=NAMED, dataset=table("abd"), **JOB)


def test_two_models_that_get_the_same_rows_must_take_the_same_order(table):
    job = {"model": NAMED, "dataset": table("cab"), "select": {"count": 2}, "steps": 10}
    with pytest.raises(InputError, match="in the same order"):
        run("attack", second_model=replace(UNNAMED, feature_names=("c", "a", "b")), **job)
    assert run("attack", second_model=replace(NAMED), **job).result.error == 0
    denoiser = replace(from_module(linear(np.eye(3)), LoadOptions(role="denoiser")), feature_names=("c", "a", "b"))
    with pytest.raises(InputError, match="in the same order"):
        run("certify", model=NAMED, denoiser=denoiser, dataset=table("cab"), **JOB)


def test_a_prediction_takes_the_order_that_was_certified(table):
    certified = run("certify", model=UNNAMED, dataset=table("abc"), **JOB)
    request = {"kind": "predict", "job": "job", "model": "model", "dataset": "data", "select": {"count": 20}}
    rows = smoothcert.run(request, {"job": certified, "model": UNNAMED, "data": table("cba")}, device="cpu").rows
    assert [row.prediction for row in rows] == COLUMNS["label"][:20].tolist()


def test_a_trained_model_records_its_columns(table, tmp_path):
    request = {"kind": "train", "architecture": "linear", "dataset": "data", "validation": "other", "seed": 0}
    files = {"data": table("abc"), "other": table("cba")}
    trained = smoothcert.run(request | {"sigma": 0.2, "epochs": 8, "learning_rate": 0.2}, files, device="cpu")
    assert trained.rows[-1].clean_accuracy > 0.95
    (tmp_path / "model").write_bytes(to_safetensors(trained.models[trained.result.model]))
    assert load_network(tmp_path / "model").feature_names == ("a", "b", "c")
    due, found = (run("certify", model=tmp_path / "model", dataset=table(each), **JOB).rows for each in ("abc", "bca"))
    assert found == due
    assert np.mean([row.prediction == row.label for row in found]) >= 0.9
