"""The release gate's answer for a job."""

from smoothcert.jobs.status import JobSummary
from smoothcert.results.certificates import Certificates, only_certificates
from smoothcert.results.saved import SavedJob
from smoothcert.results.wording import DOWN, number
from smoothcert.schemas.gate import GateAnswer, GateQuery
from smoothcert.theory.gate import decide, inputs_to_settle


def gate(job: SavedJob, query: GateQuery) -> GateAnswer:
    """Pass, fail or inconclusive. Raises InputError for a kind of job that cannot be gated."""
    return _answer(job, query).model_copy(update={"function": job.result.function})


def _answer(job: SavedJob, query: GateQuery) -> GateAnswer:
    if job.result.kind == "dry_run":
        return _unanswered(query, "The job was a dry run, which certifies nothing.")
    found = only_certificates(job)
    if obstacle := _obstacle(found, query.radius):
        return _unanswered(query, obstacle)

    inputs, certified = len(found.rows), sum(row.certified_at(query.radius) for row in found.rows)
    terms = {"min_accuracy": query.min_accuracy, "alpha": found.request.alpha, "confidence": query.confidence}
    decision = decide(certified=certified, inputs=inputs, **terms)
    needed = inputs_to_settle(share=certified / inputs, **terms) if decision.verdict == "inconclusive" else None
    reason = (
        f"{certified:,} of {inputs:,} inputs are correct and certified at {found.request.norm} radius {query.radius}. "
        + _conclusion(decision.verdict, query, needed)
    )
    return GateAnswer(
        verdict=decision.verdict,
        reason=reason,
        **query.model_dump(),
        norm=found.request.norm,
        inputs=inputs,
        certified=certified,
        accuracy=certified / inputs,
        lower_bound=decision.lower_bound,
        upper_bound=decision.upper_bound,
        inputs_needed=needed,
        notes=job.result.notes,
    )


def gate_unfinished(job: JobSummary, query: GateQuery) -> GateAnswer:
    """Always inconclusive: the rows that finish first are those that were quick to decide, and no fair sample."""
    advice = "Run it again." if job.ended else "Ask again when it has succeeded."
    return _unanswered(query, f"The job has not finished: its status is {job.status}. {advice}")


def _obstacle(found: Certificates, radius: float) -> str | None:
    if not found.labelled:
        return "The dataset has no labels, so the job has no accuracy. Certify a dataset with labels."
    if found.decided and radius not in found.decided:
        return (
            f"The job decided only the radii {', '.join(map(str, found.decided))}. "
            f"Gate on one of them, or certify again with {radius} among its radii."
        )
    if not found.decided and radius > found.figures.largest_radius:
        return (
            f"The job could not decide radius {radius}: with its n, alpha and sigma, the largest radius is "
            f"{number(found.figures.largest_radius, DOWN)}. Certify again with a larger n or sigma."
        )
    return None


def _conclusion(verdict: str, query: GateQuery, needed: int | None) -> str:
    sure, threshold = f"{100 * query.confidence:.10g}% confidence", f"{100 * query.min_accuracy:.10g}%"
    if verdict == "pass":
        return f"With {sure}, the smoothed classifier is correct and robust on at least {threshold} of unseen data."
    if verdict == "fail":
        return f"With {sure}, these settings certify less than {threshold} of unseen data."
    doubt = f"That is too close to {threshold} for {sure} either way."
    if needed is None:
        return f"{doubt} If the share stays as it is, no number of inputs would settle it."
    return f"{doubt} A new job on about {needed:,} fresh inputs would settle it, if the share stays as it is."


def _unanswered(query: GateQuery, reason: str) -> GateAnswer:
    return GateAnswer(verdict="inconclusive", reason=reason, **query.model_dump())
