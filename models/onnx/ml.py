"""The operators of the domain ai.onnx.ml that linear models and their pipelines use, in ATen operators."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from smoothcert.models.graphs.values import Tracer, aten, example, shape_of
from smoothcert.models.onnx.layers import require


def _table(x: Any) -> Any:
    require(len(shape_of(x)) == 2 and example(x).dtype == torch.float32)
    return x


def scaler(trace: Tracer, x: Any, *, offset: list[float], scale: list[float]) -> Any:
    return trace(aten.mul.Tensor, trace(aten.sub.Tensor, _table(x), torch.tensor(offset)), torch.tensor(scale))


def normalizer(trace: Tracer, x: Any, *, norm: str) -> Any:
    """A row of zeros stays as it is."""
    require(norm in ("L1", "L2"))
    size = trace(aten.linalg_vector_norm.default, _table(x), int(norm[1]), [1], True)
    return trace(aten.div.Tensor, x, trace(aten.masked_fill.Scalar, size, trace(aten.eq.Scalar, size, 0), 1))


def imputer(trace: Tracer, x: Any, *, imputed_value_floats: list[float], replaced_value_float: float = 0) -> Any:
    require(math.isnan(replaced_value_float))
    return trace(aten.where.self, trace(aten.isnan.default, _table(x)), torch.tensor(imputed_value_floats), x)


def array_feature_extractor(trace: Tracer, x: Any, indices: Any) -> Any:
    require(isinstance(indices, Tensor))
    return trace(aten.index_select.default, _table(x), 1, indices.flatten())


def feature_vectorizer(trace: Tracer, *parts: Any, inputdimensions: list[int]) -> Any:
    require([shape_of(_table(part))[1] for part in parts] == inputdimensions)
    return trace(aten.cat.default, list(parts), 1)


def linear_classifier(
    trace: Tracer,
    x: Any,
    *,
    coefficients: list[float],
    intercepts: list[float],
    post_transform: str = "NONE",
    multi_class: int = 0,
    classlabels_ints: Any = None,
    classlabels_strings: Any = None,
) -> Any:
    """The scores, without the label."""
    del multi_class, classlabels_ints, classlabels_strings  # They do not change the scores.
    require(post_transform == "NONE" and len(intercepts) > 1, "a LinearClassifier's probability")
    weight = torch.tensor(coefficients).reshape(len(intercepts), -1)
    return [None, trace(aten.linear.default, _table(x), weight, torch.tensor(intercepts))]


ML_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": array_feature_extractor,
    "FeatureVectorizer": feature_vectorizer,
    "Imputer": imputer,
    "LinearClassifier": linear_classifier,
    "Normalizer": normalizer,
    "Scaler": scaler,
}
