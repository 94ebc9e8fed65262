"""An XGBoost classifier as a network, whose class is the one that `XGBClassifier.predict` gives."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgboost
from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.network import Network
from smoothcert.models.refusals import damaged, first_line, reading
from smoothcert.models.xgboost.screening import checked_sizes, has_categories, screen

_THRESHOLDS = {
    "binary:logistic": 0.5,
    "binary:hinge": 0.5,
    "binary:logitraw": None,  # A logit, which `predict` cuts at 0.5 all the same. The user says which is meant.
    "multi:softprob": None,
    "multi:softmax": None,
}
"""By each objective that classifies, where its lone score is cut."""
_UBJSON_START = b"{L"
_SOURCE_LINE = re.compile(r"^\[[\d:]+\] \S+: ")


class BoosterModule(nn.Module):
    """Forward only. Several threads may call it at once, and each call keeps to its own thread."""

    opaque = True
    differentiable = False

    def __init__(self, booster: xgboost.Booster, rounds: int, *, margins: bool) -> None:
        """It runs the first `rounds`, or all of them for 0."""
        super().__init__()
        booster.set_param({"nthread": 1})
        self._booster, self._rounds = booster, rounds
        self._kind = "margin" if margins else "value"

    def __deepcopy__(self, memo: dict[int, Any]) -> "BoosterModule":
        return self

    def forward(self, x: Tensor) -> Tensor:
        rows = np.ascontiguousarray(x.detach().float().cpu().numpy())
        scores = self._booster.inplace_predict(
            rows, iteration_range=(0, self._rounds), predict_type=self._kind, validate_features=False
        )
        return torch.tensor(scores.reshape(len(x), -1), device=x.device)


def read_xgboost(path: Path, limits: Limits, *, uploaded: bool) -> Network:
    """From JSON, or from UBJSON unless it was `uploaded`: only XGBoost parses that, so it cannot be checked first."""
    with path.open("rb") as file:
        is_json = file.read(2) != _UBJSON_START
    if uploaded and not is_json:
        raise InputError(
            "The service takes XGBoost's JSON, which it can check before XGBoost loads it, and not its UBJSON:\n"
            '    xgboost.Booster(model_file="model.ubj").save_model("model.json")'
        )
    limits.enforce("json_bytes" if is_json else "tensor_bytes", path.stat().st_size, "The size of the XGBoost model")
    content = path.read_bytes()
    with reading("XGBoost model"):
        if is_json:
            screen(content, limits)
        try:
            return _network(xgboost.Booster(model_file=bytearray(content)), limits)
        except xgboost.core.XGBoostError as error:
            if "bad_alloc" in str(error):
                raise MemoryError(first_line(error)) from error
            raise damaged("XGBoost model", _SOURCE_LINE.sub("", first_line(error))) from error


def _network(booster: xgboost.Booster, limits: Limits) -> Network:
    learner = json.loads(booster.save_config())["learner"]
    features, scores = checked_sizes(learner, limits)
    objective = learner["objective"]["name"]
    if objective not in _THRESHOLDS:
        raise InputError(
            f"The XGBoost model has the objective {objective}, so it is a regressor or a ranker, and only a classifier "
            "can be certified. Fit an XGBClassifier."
        )
    if "c" in (booster.feature_types or ()):
        raise has_categories()
    best = booster.attr("best_iteration")
    if best is not None and not 0 <= int(best) < booster.num_boosted_rounds():
        raise ValueError("its best_iteration is not one of its rounds")
    rounds = 0 if best is None else int(best) + 1
    return Network(
        BoosterModule(booster, rounds, margins=objective == "multi:softmax").eval(),
        "classifier",
        "xgboost",
        (features,),
        format="xgboost",
        threshold=_THRESHOLDS[objective],
        threshold_source="user" if _THRESHOLDS[objective] is None else "output_range",
        class_names=_class_names(booster, max(scores, 2)),
        feature_names=tuple(booster.feature_names) if booster.feature_names else None,
    )


def _class_names(booster: xgboost.Booster, count: int) -> tuple[str, ...] | None:
    """XGBoost 1 took labels of any kind, and saved them. Later versions take only 0, 1 and so on."""
    classes = json.loads(booster.attr("scikit_learn") or "{}").get("classes_")
    if classes in (None, list(range(count))):
        return None
    if len(classes) != count:
        raise ValueError("it names another number of classes than it has")
    return tuple(map(str, classes))
