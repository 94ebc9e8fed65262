"""`smoothcert gate`: run a `gate` job, or put the question to a job that has finished."""

import math
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from smoothcert.cli.fields import FieldOption, Number, SchemaCommand
from smoothcert.cli.kinds import JobCall, job_options, request_parameters
from smoothcert.cli.options import EXIT_CODES, Output, load_job
from smoothcert.cli.results import deliver
from smoothcert.cli.tables import function_lines, show, table, wrapped
from smoothcert.errors import SmoothcertError
from smoothcert.jobs.gate.schema import GateRequest
from smoothcert.results.gate_answer import answer_of, answer_of_jobs, as_junit, as_markdown, unanswered
from smoothcert.schemas.faults import parse
from smoothcert.schemas.gate import GateAnswer, GateQuery, GateRequirement

_REQUIREMENT = ("radius", "min_accuracy")


def _parameters() -> list[click.Parameter]:
    parameters = [one for one in request_parameters(GateRequest) if one.name not in _REQUIREMENT]
    for parameter in parameters:
        parameter.required = False
    parameters[0].metavar = "(MODEL DATASET | JOB)"
    texts = (
        "In the data's own units, as σ is. Repeat it, each with its --min-accuracy.",
        "A share from 0 to 1, such as 0.6.",
    )
    requirement = [
        click.Option([flag], type=Number("number"), multiple=True, help=text)
        for flag, text in zip(("--radius", "--min-accuracy"), texts, strict=True)
    ]
    return [parameters[0], *requirement, *parameters[1:], FieldOption(GateQuery, "scaled", "scaled")]


@click.command("gate", SchemaCommand, params=_parameters())
@click.option("--junit", type=Output(), help="Write the verdict as JUnit XML.")
@click.option("--markdown", type=Output(), help="Write a summary in Markdown.")
@job_options("gate")
def command(call: JobCall, junit: Path | None, markdown: Path | None) -> None:
    """Is at least --min-accuracy of unseen data correct and provably robust at --radius?

    With MODEL, DATASET and --sigma, it takes inputs in random order until it knows. With JOB, which is a saved result
    or a job's id on the service, it verifies that job and decides from it; --sigma and --norm then say what the job
    must have run. Exits with 0 only if every requirement passes: with 3 for fail, and 4 for inconclusive.
    """
    if call.detach:
        raise click.UsageError("A gate's exit code is its verdict, so it cannot be detached.")
    finished = len(call.words) == 1 and not call.fields.keys() & {"model", "dataset"}
    call.keep_apart([junit, markdown], also_read=call.words if finished else ())
    forms = {path: form for path, form in ((junit, as_junit), (markdown, as_markdown)) if path}

    def write(answer: GateAnswer, paths: Iterable[Path] = forms) -> None:
        for path in paths:
            path.write_text(forms[path](answer), encoding="utf-8")

    write(_no_verdict(call, "The gate did not finish."), filter(Path.is_file, forms))  # An earlier pass must not stay.
    try:
        answer = _of_finished_job(call) if finished else _of_new_jobs(call)
    except SmoothcertError as error:
        write(_no_verdict(call, str(error)))
        raise
    write(answer)
    raise click.exceptions.Exit(EXIT_CODES[answer.verdict])


def _no_verdict(call: JobCall, reason: str) -> GateAnswer:
    """With what was typed, as far as that can be shown."""
    typed = zip(call.fields.get("radius", ()), call.fields.get("min_accuracy", ()), strict=False)
    asked = [pair for pair in typed if all(map(math.isfinite, pair))] or [(0.0, 0.0)]
    confidence = call.fields.get("confidence", GateRequest.model_fields["confidence"].default)
    return answer_of([unanswered(*pair, reason) for pair in asked], confidence if 0 < confidence < 1 else 0, None)


def _of_finished_job(call: JobCall) -> GateAnswer:
    (job,), service = call.words, call.service
    if call.fields.keys() - GateQuery.model_fields.keys() or call.runs_a_job():
        taken = ", ".join(f"--{name.replace('_', '-')}" for name in GateQuery.model_fields)
        raise click.UsageError(f"A finished job takes only {taken}. To run a gate, give MODEL and DATASET.")
    query = parse(GateQuery, call.fields)
    if service and not Path(job).expanduser().exists():
        answer = service.jobs.gate(job, **query.model_dump())
    else:
        from smoothcert.results.gate import gate

        answer = gate(load_job(job, service), query)
    _show(answer, call.outputs.as_json)
    return answer


def _of_new_jobs(call: JobCall) -> GateAnswer:
    """One job for each requirement, all under one seed."""
    query = parse(GateQuery, {name: call.fields.get(name, ()) for name in _REQUIREMENT})
    asked: list[dict[str, Any]] = [
        dict(zip(_REQUIREMENT, one, strict=True)) for one in zip(query.radius, query.min_accuracy, strict=True)
    ]
    if not asked:
        raise click.UsageError("Give --radius and --min-accuracy.")
    several = len(asked) > 1 and not call.fields.get("dry_run")
    if several and (call.outputs.rows or call.outputs.files):
        raise click.UsageError("Each requirement is a job of its own. For their rows, use --save.")
    save, seed = call.outputs.save, {"seed": call.fields.get("seed", secrets.randbits(53))}
    saves = [save and save.with_stem(f"{save.stem}_{number}") for number in range(1, len(asked) + 1)]
    call.keep_apart(saves)
    results = []
    for requirement, path in zip(asked, saves, strict=True):
        done = call.run(requirement | seed)
        results.append(done.result)
        if not several:
            deliver(done, call.outputs)
        elif path:
            done.saved().write(path)
    if call.fields.get("dry_run"):
        return _no_verdict(call, "This was a dry run, which certifies nothing.")
    answer = answer_of_jobs(results)
    if several:
        _show(answer, call.outputs.as_json)
    return answer


def _show(answer: GateAnswer, as_json: bool) -> None:
    has_result = answer.function or answer.inputs
    opening, hidden = function_lines([answer.function]) if has_result else [], ["function", "requirements"]
    if len(answer.requirements) > 1:
        opening += [*wrapped(f"verdict  {answer.verdict}"), "", *table(answer.requirements), ""]
        hidden += GateRequirement.model_fields
    show(answer, as_json, hidden, opening)
