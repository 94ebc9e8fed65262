"""The schemas of every job kind, by name and as unions."""

from typing import Annotated, NamedTuple

from pydantic import Field

from smoothcert.jobs.attack.schema import AttackRequest, AttackResult, AttackRow
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyResult, CertifyRow
from smoothcert.jobs.generator_bound.schema import GeneratorBoundRequest, GeneratorBoundResult, GeneratorBoundRow
from smoothcert.jobs.modulus.schema import ModulusRequest, ModulusResult, ModulusRow
from smoothcert.jobs.predict.schema import PredictRequest, PredictResult, PredictRow
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundRequest, SmoothingBoundResult, SmoothingBoundRow
from smoothcert.jobs.sweep.schema import SweepRequest, SweepResult, SweepRow
from smoothcert.jobs.train.schema import TrainRequest, TrainResult, TrainRow
from smoothcert.schemas.base import JobRequest, Result, Row
from smoothcert.schemas.preflight import DryRunResult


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
