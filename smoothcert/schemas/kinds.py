"""The schemas of every job kind, by name and as unions."""

from typing import Annotated, NamedTuple

from pydantic import Field

from smoothcert.schemas.attack import AttackRequest, AttackResult, AttackRow
from smoothcert.schemas.base import JobRequest, Result, Row
from smoothcert.schemas.certify import CertifyRequest, CertifyResult, CertifyRow
from smoothcert.schemas.generator_bound import GeneratorBoundRequest, GeneratorBoundResult, GeneratorBoundRow
from smoothcert.schemas.modulus import ModulusRequest, ModulusResult, ModulusRow
from smoothcert.schemas.predict import PredictRequest, PredictResult, PredictRow
from smoothcert.schemas.preflight import DryRunResult
from smoothcert.schemas.smoothing_bound import SmoothingBoundRequest, SmoothingBoundResult, SmoothingBoundRow
from smoothcert.schemas.sweep import SweepRequest, SweepResult, SweepRow
from smoothcert.schemas.train import TrainRequest, TrainResult, TrainRow


class KindSchemas(NamedTuple):
    request: type[JobRequest]
    row: type[Row]
    result: type[Result]


KINDS = {
    "certify": KindSchemas(CertifyRequest, CertifyRow, CertifyResult),
    "predict": KindSchemas(PredictRequest, PredictRow, PredictResult),
    "smoothing_bound": KindSchemas(SmoothingBoundRequest, SmoothingBoundRow, SmoothingBoundResult),
    "sweep": KindSchemas(SweepRequest, SweepRow, SweepResult),
    "modulus": KindSchemas(ModulusRequest, ModulusRow, ModulusResult),
    "generator_bound": KindSchemas(GeneratorBoundRequest, GeneratorBoundRow, GeneratorBoundResult),
    "attack": KindSchemas(AttackRequest, AttackRow, AttackResult),
    "train": KindSchemas(TrainRequest, TrainRow, TrainResult),
}

AnyRequest = Annotated[
    CertifyRequest
    | PredictRequest
    | SmoothingBoundRequest
    | SweepRequest
    | ModulusRequest
    | GeneratorBoundRequest
    | AttackRequest
    | TrainRequest,
    Field(discriminator="kind"),
]
AnyResult = Annotated[
    CertifyResult
    | PredictResult
    | SmoothingBoundResult
    | SweepResult
    | ModulusResult
    | GeneratorBoundResult
    | AttackResult
    | TrainResult
    | DryRunResult,
    Field(discriminator="kind"),
]
AnyRow = CertifyRow | PredictRow | SmoothingBoundRow | SweepRow | ModulusRow | GeneratorBoundRow | AttackRow | TrainRow
