"""Hold a `predict` job to the function that the job it cites has certified."""

from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyResult
from smoothcert.jobs.context import Context
from smoothcert.jobs.functions import source_of
from smoothcert.jobs.gate.schema import GateResult
from smoothcert.jobs.predict.schema import PredictRequest
from smoothcert.results.wording import exact
from smoothcert.schemas.preflight import Preflight


def certified_preflight(request: PredictRequest, context: Context) -> Preflight:
    """That of the cited job. Raises InputError unless the request's models are that job's, read in the same way."""
    result = context.resources.finished_result(request.job or "")
    if not isinstance(result, CertifyResult | GateResult) or result.provenance is None:
        raise InputError(f"job must be a certify job or a gate, and this one is a {result.kind}.", field="job")
    for cited in request.file_refs():
        if cited.field in ("model", "denoiser"):
            then = result.provenance.files[cited.field]
            if not then.same_as(source_of(cited, context)):
                options = f", with the options {then.options}" if then.options else ""
                raise InputError(
                    f"That job certified {then.name} (SHA-256 {then.sha256[:16]}){options}, and this {cited.field} is "
                    "another function. Give that one; on a service, leave it out.",
                    field=cited.field,
                )
    return result.preflight


def same_intake(certified: Preflight, now: Preflight) -> list[str]:
    """Notes on how the inputs were read. Raises InputError if the model gets them otherwise than when certified."""
    differences = {
        name: (getattr(certified, name), getattr(now, name))
        for name in ("shape", "normalization", "precision", "threshold")
        if certified.intake or name != "threshold"  # The first release recorded neither.
    }
    if certified.intake and now.intake:
        fed = ("model_shape", "layout", "denoiser_shape", "denoiser_layout")
        differences |= {name: (getattr(certified.intake, name), getattr(now.intake, name)) for name in fed}
    for name, (then, here) in differences.items():
        if then != here:
            raise InputError(
                f"That job certified with {name} = {then}, and here it would be {here}. Give the model and the inputs "
                "in the form that it had.",
                field="job",
            )
    if certified.intake and now.intake and certified.intake.divided_by != now.intake.divided_by:
        then, here = (exact(each.divided_by) for each in (certified.intake, now.intake))
        return [
            f"The certified inputs were divided by {then}, and these by {here}. Both must end up in the same units: "
            f"those ran from {certified.value_range[0]:g} to {certified.value_range[1]:g}, and these run from "
            f"{now.value_range[0]:g} to {now.value_range[1]:g}."
        ]
    return []
