"""Pickled scikit-learn classifiers, against their own `predict`."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

import smoothcert
from smoothcert import Client, InputError
from smoothcert.errors import UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.options import LoadOptions
from smoothcert.models.sources import open_model
from smoothcert.models.trusted.estimators import Estimator
from smoothcert.models.trusted.files import TrustedModel

TABLE, KINDS = load_iris(return_X_y=True, as_frame=True)
KINDS = KINDS.to_numpy()
NAMES = np.array(["setosa", "versicolor", "a virginica"])[KINDS]
NOISY = pd.concat([TABLE] * 10) + np.random.default_rng(0).normal(size=(1500, 4))
QUICK = {"sigma": 0.01, "n": 100, "seed": 0}


def saved(estimator, labels=NAMES):
    joblib.dump(estimator.fit(TABLE, labels), "model.joblib")
    return estimator


def by_name():
    return make_pipeline(ColumnTransformer([("some", StandardScaler(), list(TABLE)[:0:-1])]), LogisticRegression())


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (by_name(), NAMES),
        (SVC(), KINDS * 2 + 1),
        (SVC(), np.where(KINDS == 1, -1, 1)),
        (make_pipeline(StandardScaler(), LinearSVC()), NAMES),
        (RidgeClassifier(), KINDS == 2),
        (RandomForestClassifier(30, max_features=1, random_state=0), NAMES),
        (RandomForestClassifier(30, max_features=1, random_state=0), (KINDS == 1) * 1.0),
    ],
    ids=["columns", "svc", "binary svc", "linear svc", "decision function", "forest", "binary forest"],
)
def test_the_conversion_gives_the_class_of_predict(estimator, labels):
    saved(estimator, labels)
    model = open_model(TrustedModel("model.joblib"), LoadOptions(), Limits())
    found = model.network.function((4,))(torch.tensor(NOISY.to_numpy(np.float32))).argmax(1)
    assert model.converted == Estimator(estimator).to_onnx()
    assert (estimator.classes_[found] == estimator.predict(NOISY)).all()
    assert (model.network.class_names, model.network.feature_names) == (Estimator(estimator).class_names, tuple(TABLE))
    if isinstance(estimator, RandomForestClassifier):
        second, top = np.sort(estimator.predict_proba(NOISY))[:, -2:].T
        assert (second == top).any()


@pytest.mark.parametrize(("labels", "in_memory"), [(NAMES, True), (KINDS + 1, False)], ids=["names", "from 1"])
def test_columns_and_classes_are_matched_by_name_everywhere(labels, in_memory, service):
    estimator = saved(by_name(), labels)
    models = [("model.joblib", {"trust": True}), (estimator, {})][: 1 + in_memory]
    TABLE[list(TABLE)[::-1]].assign(label=labels)[:100:5].to_csv("data.csv", index=False)
    due = np.searchsorted(estimator.classes_, [estimator.predict(TABLE), labels])[:, :100:5].T.tolist()
    with Client(service.url) as client:
        done = [
            certify(model, "data.csv", **QUICK, **options)
            for certify in (smoothcert.certify, client.certify)
            for model, options in models
        ]
        for each in done:
            assert [[row.prediction, row.label] for row in each.rows] == due
    converted = [done[0], *done[len(models) :]]
    assert len({each.result.provenance.files["model"].function_sha256 for each in converted}) == 1


def test_a_conversion_whose_boundary_has_moved_by_a_hair_is_refused(service, monkeypatch):
    estimator, moved = saved(LogisticRegression(), KINDS == 2), LogisticRegression().fit(TABLE, KINDS == 2)
    moved.intercept_ += 0.02 * 0.3 * np.linalg.norm(moved.coef_)  # A fiftieth of σ.
    assert (moved.predict(TABLE) == estimator.predict(TABLE)).all()
    wrong = Estimator(moved).to_onnx()
    monkeypatch.setattr(Estimator, "to_onnx", lambda self: wrong)
    with Client(service.url) as client:
        for certify in (smoothcert.certify, client.certify):
            with pytest.raises(InputError, match=r"other answers.*joblib\.load"):
                certify("model.joblib", TABLE, sigma=0.3, trust=True)
    smoothed = smoothcert.SmoothedClassifier("model.joblib", sigma=0.3, trust=True)
    with pytest.raises(InputError, match="other answers"):
        smoothed.predict(TABLE)
    rows = smoothcert.certify(joblib.load("model.joblib"), TABLE[::30], **QUICK).rows
    assert [row.prediction for row in rows] == estimator.predict(TABLE[::30]).tolist()


def test_what_cannot_be_converted_runs_here_as_it_is(service):
    estimator = saved(make_pipeline(FunctionTransformer(np.arcsinh), LogisticRegression()), KINDS)
    with Client(service.url) as client, pytest.raises(InputError, match=r"cannot convert.*without --url"):
        client.certify("model.joblib", TABLE, **QUICK, trust=True)
    rows = smoothcert.certify("model.joblib", TABLE[::30], **QUICK, trust=True).rows
    assert [row.prediction for row in rows] == estimator.predict(TABLE[::30]).tolist()


def test_a_scaler_beside_the_classifier_is_not_dropped():
    scaler = StandardScaler().fit(TABLE)
    classifier = LogisticRegression().fit(scaler.transform(TABLE), KINDS)
    joblib.dump({"scaler": scaler, "model": classifier}, "model.joblib")
    with pytest.raises(UnstatedError, match=r"beside scaler.*make_pipeline"):
        smoothcert.certify("model.joblib", TABLE, **QUICK, trust=True)
    joblib.dump(make_pipeline(scaler, classifier), "model.joblib")
    rows = smoothcert.certify("model.joblib", TABLE[::50], **QUICK, trust=True).rows
    assert [row.prediction for row in rows] == [0, 1, 2]


def test_a_threshold_beside_the_classifier_is_not_dropped():
    classifier = LogisticRegression().fit(TABLE, KINDS == 2)
    joblib.dump({"model": classifier, "threshold": 0.9}, "model.joblib")
    with pytest.raises(UnstatedError, match="beside threshold"):
        open_model(TrustedModel("model.joblib"), LoadOptions(), Limits())
    joblib.dump(FixedThresholdClassifier(classifier, threshold=0.9).fit(TABLE, KINDS == 2), "model.joblib")
    network = open_model(TrustedModel("model.joblib"), LoadOptions(), Limits()).network
    found = network.function((4,))(torch.tensor(TABLE.to_numpy(np.float32))).argmax(1)
    assert found.tolist() == (classifier.predict_proba(TABLE)[:, 1] >= 0.9).tolist()


@pytest.mark.parametrize(
    ("thing", "cause"),
    [(LinearRegression().fit(TABLE, KINDS), "no fitted classifier"), (SVC(), "no fitted"), ([1.5], "but: float")],
)
def test_a_pickle_of_anything_else_is_named(thing, cause):
    joblib.dump(thing, "model.joblib")
    with pytest.raises(InputError, match=cause):
        smoothcert.certify("model.joblib", TABLE, **QUICK, trust=True)
