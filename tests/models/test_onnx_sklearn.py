"""scikit-learn's models as skl2onnx writes them by default, against their own `predict`."""

import json
import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn import preprocessing
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

import smoothcert
from smoothcert.errors import InputError
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.models.onnx.runtime import LabelModule

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 4)).astype(np.float32)
BLURRED = X + 0.7 * RANDOM.normal(size=X.shape)
PROBES = (RANDOM.normal(size=(1500, 4)) * RANDOM.choice([0.3, 1, 3], (1500, 1))).astype(np.float32)
FRAME = pd.DataFrame(X, columns=["a", "b b", "c", "d"])

WITH_GRADIENTS = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "linear SVM": LinearSVC,
    "normalised": lambda: make_pipeline(preprocessing.Normalizer(), preprocessing.RobustScaler(), LogisticRegression()),
    "MLP": lambda: make_pipeline(
        SimpleImputer(), preprocessing.MinMaxScaler(), PCA(3), SelectKBest(k=2), MLPClassifier((8,), random_state=0)
    ),
}
WITHOUT = {
    "SVM": lambda: make_pipeline(StandardScaler(), SVC()),
    "forest with ties": lambda: RandomForestClassifier(4, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=5, random_state=0),
    "neighbours with ties": lambda: KNeighborsClassifier(4),
}


def labels(classes):
    return np.array(classes)[BLURRED[:, : len(classes)].argmax(1)]


def fitted(model, x=X, classes=(0, 1, 2)):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, labels(classes))


@pytest.fixture
def save(tmp_path):
    def save(model, example=X[:1], **settings):
        with warnings.catch_warnings(action="ignore"):
            graph = model if isinstance(model, onnx.ModelProto) else to_onnx(model, example, **settings)
        onnx.save(graph, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def predicted(network, x=PROBES):
    """The classes by their names, as text."""
    x = torch.tensor(np.asarray(x, np.float32))
    positions = network.function(x.shape[1:])(x).argmax(1).numpy()
    return (np.array(network.class_names)[positions] if network.class_names else positions.astype(str)).tolist()


def due(model, x=PROBES):
    return model.predict(x).astype(str).tolist()


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), ("b", "c", "a")])
@pytest.mark.parametrize("kind", WITH_GRADIENTS | WITHOUT)
def test_the_class_is_the_one_that_predict_gives(save, kind, classes):
    model = fitted((WITH_GRADIENTS | WITHOUT)[kind](), classes=classes)
    network = load_network(save(model))
    assert predicted(network) == due(model)
    assert network.class_names == (None if classes == (0, 1) else tuple(map(str, sorted(classes))))
    assert network.differentiable == (kind in WITH_GRADIENTS)
    assert isinstance(network.module, LabelModule) == (kind in WITHOUT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_linear_pipeline_has_its_own_scores_and_gradients(save, dtype):
    model = fitted(WITH_GRADIENTS["logistic"](), classes=("x", "y", "z"))
    x = torch.tensor(PROBES[:9], requires_grad=True)
    scores = load_network(save(model, X[:1].astype(dtype))).function((4,))(x)
    np.testing.assert_allclose(scores.detach(), model.decision_function(PROBES[:9]), atol=1e-5)
    (gradient,) = torch.autograd.grad(scores[0, 1], x)
    np.testing.assert_allclose(gradient[0], model[1].coef_[1] / model[0].scale_, atol=1e-5)


@pytest.mark.parametrize("zipmap", [True, False])
def test_an_svm_is_its_votes_and_not_its_probabilities(save, zipmap):
    model = fitted(SVC(probability=True, random_state=0))
    assert (model.predict_proba(PROBES).argmax(1) != model.predict(PROBES)).sum() > 10
    assert predicted(load_network(save(model, options={"zipmap": zipmap}))) == due(model)


def test_sigmoids_that_round_to_a_tie_are_left_to_onnxruntime(save):
    network = load_network(save(fitted(OneVsRestClassifier(LogisticRegression())), X[:1].astype(np.float64)))
    assert isinstance(network.module, LabelModule)


def test_a_model_whose_trial_inputs_are_all_of_one_class_still_runs_whole_batches(save):
    model = fitted(RandomForestClassifier(4, random_state=0), X + 5000)
    network = load_network(save(model))
    assert isinstance(network.module, LabelModule)
    assert predicted(network, X + 5000) == due(model, X + 5000)


def test_a_stated_threshold_cuts_the_score(save):
    model = fitted(LinearSVC(), classes=(0, 1))
    network = load_network(save(model), LoadOptions(threshold=0.4))
    assert predicted(network) == (model.decision_function(PROBES) > 0.4).astype(int).astype(str).tolist()


def test_a_zipmap_alone_gives_the_scores_and_their_names(save):
    model = fitted(LogisticRegression(), classes=("x", "y", "z"))
    graph = onnx.load(save(model))
    del graph.graph.output[0]
    assert predicted(load_network(save(graph))) == due(model)


@pytest.mark.parametrize("classes", [(1, 2, 3), ("b", "c", "a")])
@pytest.mark.parametrize("kind", ["logistic", "SVM"])
def test_a_job_matches_the_labels_to_the_classes(save, kind, classes):
    model = fitted((WITH_GRADIENTS | WITHOUT)[kind](), classes=classes)
    x = PROBES[model.predict(PROBES) != sorted(classes)[2]][:20]
    outcome = smoothcert.certify(save(model), x, model.predict(x), sigma=1e-3, n=200, seed=0)
    assert [row.prediction for row in outcome.rows] == [row.label for row in outcome.rows]
    assert [sorted(classes)[row.label] for row in outcome.rows] == model.predict(x).tolist()


@pytest.mark.parametrize("model", [KMeans(2, random_state=0), OneVsOneClassifier(LogisticRegression())])
def test_a_label_that_is_no_listed_class_is_refused(save, model):
    with pytest.raises(InputError, match="not one class from a list"):
        load_network(save(fitted(model)))


def test_a_weight_that_is_nan_is_refused(save):
    model = fitted(LogisticRegression())
    model.coef_[0, 0] = np.nan
    with pytest.raises(InputError, match=r"LinearClassifier\.coefficients.*NaN"):
        load_network(save(model))


def test_float64_that_onnxruntime_lacks_is_refused_with_advice_that_works(save):
    model, x = fitted(make_pipeline(SimpleImputer(), LogisticRegression())), X.astype(np.float64)
    with pytest.raises(InputError, match=r'(?s)Imputer.*to_onnx\(model, x\[:1\].astype\("float32"\)\)'):
        load_network(save(model, x[:1]))
    assert predicted(load_network(save(model, x[:1].astype("float32")))) == due(model)


def by_columns(*steps):
    return make_pipeline(ColumnTransformer([("scaled", StandardScaler(), ["d", "a"]), *steps]), LogisticRegression())


@pytest.mark.parametrize("types", ["float32", "float64"])
@pytest.mark.parametrize("make", [WITH_GRADIENTS["logistic"], lambda: by_columns(("rest", "passthrough", ["b b"]))])
def test_an_input_for_each_column_becomes_a_table(save, make, types):
    model = fitted(make(), FRAME)
    network = load_network(save(model, FRAME[:1].astype(types)))
    assert network.feature_names == ("a", "b_b", "c", "d")
    assert predicted(network) == due(model, pd.DataFrame(PROBES, columns=FRAME.columns))
    assert network.differentiable


def test_a_job_gives_the_columns_by_name(save, tmp_path):
    model = fitted(WITH_GRADIENTS["logistic"](), FRAME)
    FRAME.iloc[:20, ::-1].assign(label=model.predict(FRAME[:20])).to_csv(tmp_path / "table.csv", index=False)
    outcome = smoothcert.certify(save(model, FRAME[:1]), tmp_path / "table.csv", sigma=1e-3, n=200, seed=0)
    assert [row.prediction for row in outcome.rows] == model.predict(FRAME[:20]).tolist()


def test_names_in_the_metadata_must_be_one_for_each_column(save):
    graph = onnx.load(save(fitted(LogisticRegression())))
    onnx.helper.set_model_props(graph, {"feature_names": json.dumps(list("wxyz"))})
    assert load_network(save(graph)).feature_names == tuple("wxyz")
    onnx.helper.set_model_props(graph, {"feature_names": json.dumps(list("wxy"))})
    with pytest.raises(InputError, match="name each column once"):
        load_network(save(graph))


def test_a_text_column_is_refused_with_advice_that_works(save):
    frame = FRAME.assign(town=["Ayr", "Ely"] * 45)
    assert load_network(save(fitted(by_columns(), frame), frame[:1])).feature_names == ("a", "b_b", "c", "d")
    with pytest.raises(InputError, match=r"(?s)'town' \(STRING\).*get_dummies"):
        load_network(save(fitted(by_columns(("towns", OneHotEncoder(), ["town"])), frame), frame[:1]))
    frame = pd.get_dummies(frame).astype("float32")
    model = fitted(WITH_GRADIENTS["logistic"](), frame)
    assert predicted(load_network(save(model, frame[:1])), frame) == due(model, frame)


def test_a_column_of_integers_is_refused_with_advice_that_works(save):
    frame = FRAME.assign(grade=[1, 2, 3] * 30)
    model = fitted(by_columns(("grades", OneHotEncoder(), ["grade"])), frame)
    with pytest.raises(InputError, match=r"(?s)'grade' \(INT64\).*astype"):
        load_network(save(model, frame[:1]))
    with pytest.raises(InputError, match=r'Unknown Category.*handle_unknown="ignore"'):
        load_network(save(model, frame[:1].astype("float32")))
    model = fitted(by_columns(("grades", OneHotEncoder(handle_unknown="ignore"), ["grade"])), frame)
    assert predicted(load_network(save(model, frame[:1].astype("float32"))), frame) == due(model, frame)
