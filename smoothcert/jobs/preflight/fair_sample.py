"""Look for signs that a job's inputs cannot speak for unseen data."""

from dataclasses import replace

from smoothcert.datasets.fairness import selection_doubts
from smoothcert.jobs.context import Context
from smoothcert.jobs.preflight.trial import PreflightFindings
from smoothcert.jobs.smoothed import Smoothed
from smoothcert.jobs.train.lineage import overlap_doubt
from smoothcert.schemas.preflight import SampleCheck
from smoothcert.schemas.smoothing import NoisyRequest


def with_sample_check(
    findings: PreflightFindings, request: NoisyRequest, smoothed: Smoothed, context: Context
) -> PreflightFindings:
    """With the check in the record, and its doubts first among the notes."""
    select, fitted, indices = request.select, smoothed.dataset, smoothed.indices
    dataset = next((cited.id for cited in request.file_refs() if cited.role == "dataset"), None)
    # As read, and not as fitted to the model, so that `verify` finds the same without the model.
    if dataset is None or len(as_read := context.resources.dataset(dataset)) != len(fitted):
        as_read = fitted
    doubts = training_doubts(smoothed)
    doubts += selection_doubts(as_read, select.pool(len(fitted)), indices, independent=select.independent_repeats)
    preflight = findings.preflight.model_copy(update={"sample": SampleCheck(dataset_inputs=len(fitted), doubts=doubts)})
    return replace(findings, preflight=preflight, notes=[*doubts, *findings.notes])


def training_doubts(smoothed: Smoothed) -> list[str]:
    """For each model that smoothcert trained on some of the selected inputs."""
    networks = filter(None, (smoothed.pipeline.classifier, smoothed.pipeline.denoiser))
    return [doubt for one in networks if (doubt := overlap_doubt(one, smoothed.dataset, smoothed.indices))]
