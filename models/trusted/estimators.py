"""A fitted scikit-learn classifier or pipeline. Its class is the one that `predict` gives."""

import copy
import json
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.errors import InputError, needing_extra
from smoothcert.models.export import IN_PROCESS
from smoothcert.models.refusals import first_line

_TIE = 5e-6
"""Shares of a forest's votes that are closer than this are equal. Summing in float32 leaves them some 1e-7 apart."""


class UnconvertibleError(InputError):
    """skl2onnx has no graph for the estimator."""


def is_estimator(value: Any) -> bool:
    return not isinstance(value, type) and all(hasattr(value, name) for name in ("get_params", "predict"))


@dataclass(frozen=True)
class Estimator:
    fitted: Any

    def __post_init__(self) -> None:
        classes = getattr(self.fitted, "classes_", None)
        if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(classes) < 2:
            raise InputError(
                f"The {self.name} has no list of two or more classes (classes_), so it is no fitted classifier with "
                "one label for each input.",
                field="model",
            )
        if not hasattr(self.fitted, "n_features_in_"):
            raise InputError(f"The {self.name} does not take rows of numbers (n_features_in_).", field="model")

    @property
    def name(self) -> str:
        return type(self.fitted).__name__

    @property
    def features(self) -> int:
        return int(self.fitted.n_features_in_)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return tuple(map(str, getattr(self.fitted, "feature_names_in_", ()))) or None

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """None where the classes are 0, 1 and so on."""
        classes = self.fitted.classes_.tolist()
        if classes == list(range(len(classes))):
            return None
        return tuple(each if isinstance(each, str) else str(int(each)) for each in classes)

    def one_hot(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        """A score of 1 for the class of each row, and 0 for the others."""
        rows: Any = np.asarray(x, np.float64)
        if self.feature_names and find_spec("pandas"):
            import pandas

            rows = pandas.DataFrame(rows, columns=self.feature_names)
        chosen = np.asarray(self.fitted.predict(rows)).reshape(len(x), 1) == self.fitted.classes_
        if not chosen.any(1).all():
            raise InputError(f"The {self.name} predicts a class that is not among its classes_.", field="model")
        scores: NDArray[np.float32] = chosen.astype(np.float32)
        return scores

    def to_onnx(self) -> bytes:
        """With one input, and the names of its columns beside it. Equal estimators give equal bytes."""
        with needing_extra("A scikit-learn model", "sklearn"):
            import skl2onnx

        try:
            with warnings.catch_warnings(action="ignore"):
                plain = _by_position(copy.deepcopy(getattr(self.fitted, "best_estimator_", self.fitted)))
                last = _steps(plain)[-1]
                rows = np.zeros((1, self.features), np.float32)
                # Given no options at all, a pipeline hands `zipmap` even to a LinearSVC, which refuses it.
                options = {id(last): {"zipmap": False} if _averages_votes(last) else {}}
                model = skl2onnx.to_onnx(plain, rows, name="model", options=options)
        except Exception as error:  # Its converters raise all kinds for what they do not cover.
            raise UnconvertibleError(
                f"skl2onnx cannot convert the {self.name}, so no service can run it: {first_line(error)} {IN_PROCESS}",
                field="model",
            ) from error
        if _averages_votes(last):
            _break_ties_as_numpy(model.graph, last.classes_)
        model.opset_import.sort(key=lambda opset: opset.domain)
        if self.feature_names:
            model.metadata_props.add(key="feature_names", value=json.dumps(self.feature_names))
        data: bytes = model.SerializeToString()
        return data


def _steps(estimator: Any) -> list[Any]:
    """Those of a pipeline and of the pipelines in it, in their order."""
    inner = [step for _, step in getattr(estimator, "steps", ()) if step not in (None, "passthrough")]
    return [each for step in inner for each in _steps(step)] or [estimator]


def _by_position(estimator: Any) -> Any:
    """Change a first step that picks columns by name, for which skl2onnx would want an input for each column."""
    first = _steps(estimator)[0]
    if hasattr(first, "transformers_") and (names := list(getattr(first, "feature_names_in_", ()))):

        def positions(columns: Any) -> Any:
            if isinstance(columns, slice | str):
                return columns
            return [names.index(column) if isinstance(column, str) else column for column in columns]

        first.transformers_ = [(name, step, positions(columns)) for name, step, columns in first.transformers_]
    return estimator


def _averages_votes(classifier: Any) -> bool:
    from sklearn import ensemble, tree

    forests = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier, ensemble.BaggingClassifier
    return type(classifier) in (*forests, tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)


def _break_ties_as_numpy(graph: Any, classes: NDArray[Any]) -> None:
    """Make the label that of the first class with the most votes. Trees tie on whole regions of their inputs."""
    from onnx import helper, numpy_helper

    label, shares = (output.name for output in graph.output)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["tie_unused" if name == label else name for name in names]
    labels = classes.astype(object if isinstance(classes[0], str) else np.int64)
    constants = {"tie_width": np.array(_TIE, np.float32), "tie_classes": labels, "tie_flat": np.array([-1])}
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.node.extend(
        [
            helper.make_node("ArgMax", [shares], ["tie_top_class"], axis=1),
            helper.make_node("GatherElements", [shares, "tie_top_class"], ["tie_top"], axis=1),
            helper.make_node("Sub", ["tie_top", "tie_width"], ["tie_floor"]),
            helper.make_node("Min", [shares, "tie_floor"], ["tie_shares"]),
            helper.make_node("ArgMax", ["tie_shares"], ["tie_winner"], axis=1, keepdims=0),
            helper.make_node("ArrayFeatureExtractor", ["tie_classes", "tie_winner"], ["tie_row"], domain="ai.onnx.ml"),
            helper.make_node("Reshape", ["tie_row", "tie_flat"], [label]),
        ]
    )
