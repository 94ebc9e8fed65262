"""XGBoost's files, against `XGBClassifier.predict`."""

import json
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xgboost
from xgboost import XGBClassifier

import smoothcert
from smoothcert.errors import InputError, LimitError, UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.load import LoadOptions, load_network
from tests.models.test_onnx_sklearn import FRAME, PROBES, X, due, labels, predicted


def fitted(x=X, classes=3, fit=None, **settings):
    return XGBClassifier(**{"n_estimators": 6, "n_jobs": 1} | settings).fit(x, labels(range(classes)), **fit or {})


@pytest.fixture
def save(tmp_path):
    def save(model, name="model.json"):
        model.save_model(tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (2, {"objective": "binary:hinge"}),
        (2, {"tree_method": "exact", "gamma": 3}),
        (3, {}),
        (3, {"objective": "multi:softmax"}),
        (3, {"booster": "dart", "rate_drop": 0.5}),
        (3, {"num_parallel_tree": 2, "subsample": 0.5, "grow_policy": "lossguide"}),
    ],
)
def test_the_class_is_the_one_that_predict_gives(save, name, classes, settings):
    model = fitted(classes=classes, **settings)
    assert len(set(due(model))) == classes
    assert predicted(load_network(save(model, name))) == due(model)


def test_rounds_after_the_best_are_left_out(save):
    watched = {"eval_set": [(PROBES, PROBES[:, :3].argmax(1))], "verbose": False}
    model = fitted(n_estimators=50, learning_rate=1, early_stopping_rounds=8, fit=watched)
    assert (model.get_booster().inplace_predict(PROBES).argmax(1) != model.predict(PROBES)).any()
    assert predicted(load_network(save(model))) == due(model)


def test_a_stated_threshold_cuts_the_probability(save):
    model = fitted(classes=2)
    found = predicted(load_network(save(model), LoadOptions(threshold=0.75)))
    assert found == [str(int(p > 0.75)) for p in model.predict_proba(PROBES)[:, 1]]


def test_a_raw_logit_needs_its_threshold(save):
    path = save(model := fitted(classes=2, objective="binary:logitraw"))
    with pytest.raises(UnstatedError):
        predicted(load_network(path))
    assert predicted(load_network(path, LoadOptions(threshold=0.5))) == due(model)


def test_a_job_gives_the_columns_by_name(save, tmp_path):
    model = fitted(FRAME)
    frame = pd.DataFrame(PROBES[:20], columns=FRAME.columns)
    frame.iloc[:, ::-1].assign(label=model.predict(frame)).to_csv(tmp_path / "table.csv", index=False)
    outcome = smoothcert.certify(save(model), tmp_path / "table.csv", sigma=1e-4, n=200, seed=0)
    assert [row.prediction for row in outcome.rows] == model.predict(frame).tolist()


def test_ubjson_is_no_upload_and_its_advice_works(save):
    path = save(model := fitted(), "model.ubj")
    with pytest.raises(InputError, match=r'save_model\("model.json"\)'):
        load_network(path, uploaded=True)
    assert predicted(load_network(save(xgboost.Booster(model_file=path)), uploaded=True)) == due(model)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xgboost.XGBRegressor(n_estimators=2).fit(X, X[:, 0]), "reg:squarederror.*Fit an XGBClassifier"),
        (lambda: xgboost.XGBRanker(n_estimators=2).fit(X, labels([0, 1]), qid=np.zeros(90)), "rank:.*XGBClassifier"),
        (lambda: XGBClassifier(n_estimators=2).fit(X, X[:, :2] > 0), "one model for each label"),
        (lambda: fitted(booster="gblinear"), 'booster="gbtree"'),
    ],
)
def test_other_models_are_refused(save, name, make, message):
    with pytest.raises(InputError, match=message):
        load_network(save(make(), name))


def test_trees_with_several_outputs_are_refused_with_advice_that_works(save):
    with pytest.raises(InputError, match="one_output_per_tree"):
        load_network(save(fitted(multi_strategy="multi_output_tree")))
    model = fitted(multi_strategy="one_output_per_tree", booster="gbtree")
    assert predicted(load_network(save(model))) == due(model)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_categories_are_refused_with_advice_that_works(save, name):
    frame = FRAME.assign(town=pd.Categorical(labels(["Ayr", "Ely"])))
    with pytest.raises(InputError, match="get_dummies"):
        load_network(save(fitted(frame, enable_categorical=True), name))
    frame = pd.get_dummies(frame).astype("float32")
    model = fitted(frame)
    assert predicted(load_network(save(model, name)), frame) == due(model, frame)


@pytest.mark.parametrize("limit", [{"json_bytes": 1000}, {"graph_nodes": 17}, {"tensor_bytes": 1000}])
def test_the_limits_hold(save, limit):
    with pytest.raises(LimitError, match=next(iter(limit))):
        load_network(save(fitted()), limits=Limits(**limit))


@cache
def sound_text():
    return bytes(fitted().get_booster().save_raw("json"))


def changed(folder, place, value):
    """The sound model with one value changed. `place` is the way to it from the learner."""
    part = (model := json.loads(sound_text()))["learner"]
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    (folder / "changed").write_text(json.dumps(model))
    return folder / "changed"


FOREST = ("gradient_booster", "model")
TREE = (*FOREST, "trees", 1)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ((*TREE, "left_children", 0), 10**8, "children are outside"),
        ((*TREE, "left_children", 0), 0, "children are outside"),
        ((*TREE, "right_children", 0), -5, "children are outside"),
        ((*TREE, "parents", 2), 10**8, "parent is outside"),
        ((*TREE, "parents", 2), 1, "two parents"),
        ((*TREE, "split_indices", 0), 4, "no feature"),
        ((*TREE, "sum_hessian"), [1.0], "differ in length"),
        ((*TREE, "default_left"), [], "differ in length"),
        ((*TREE, "split_type"), [0], "differ in length"),
        ((*TREE, "split_indices", 0), None, "could not convert"),
        ((*TREE, "parents"), 3, "not lists of numbers"),
        ((*TREE, "sum_hessian", 0), [1, 2], "not lists of numbers"),
        ((*TREE, "sum_hessian", 0), "1,2", "not lists of numbers"),
        ((*TREE, "id"), 10**6, "miscounted"),
        ((*FOREST, "tree_info", 0), 3, "no class"),
        ((*FOREST, "iteration_indptr", 1), 99, "rounds"),
        (("objective", "softmax_multiclass_param", "num_class"), "0", "classes differ"),
        (("learner_model_param", "num_feature"), "-1", "whole number"),
        (("feature_names",), ["a"], "another number"),
    ],
)
def test_xgboost_never_sees_numbers_that_point_outside(tmp_path, monkeypatch, place, value, cause):
    path = changed(tmp_path, place, value)
    monkeypatch.setattr(xgboost, "Booster", lambda **_: pytest.fail("It was loaded."))
    with pytest.raises(InputError, match=f"damaged.*{cause}"):
        load_network(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"id":1,', b'"id":99,"id":1,', "key is repeated"),
        (b'"id":1,', b'"parents":[0],"id":1,', "key is repeated"),
        (b'"num_target"', b'"num_targe\\u0074"', "written as an escape"),
    ],
)
def test_a_key_that_xgboost_might_read_otherwise_is_refused(tmp_path, old, new, cause):
    (tmp_path / "m").write_bytes(sound_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_network(tmp_path / "m")


def test_a_file_that_was_indented_is_read(tmp_path):
    (tmp_path / "m").write_text(json.dumps(json.loads(sound_text()), indent=1))
    assert predicted(load_network(tmp_path / "m")) == due(fitted())


def test_the_labels_that_xgboost_1_saved_name_the_classes(tmp_path):
    path = changed(tmp_path, ("attributes", "scikit_learn"), json.dumps({"classes_": [2, 4, 7]}))
    assert load_network(path).class_names == ("2", "4", "7")


def test_the_missing_extra_is_named(save, monkeypatch):
    path = save(fitted())
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.delitem(sys.modules, "smoothcert.models.xgboost.reader", raising=False)
    with pytest.raises(InputError, match=r"\[xgboost\]"):
        load_network(path)
