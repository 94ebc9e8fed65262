"""A command for each job kind, made from its request's schema."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smoothcert.cli.fields import FieldOption, SchemaCommand, field_value, given_fields, options_for
from smoothcert.cli.options import Output, service_options
from smoothcert.cli.questions import JobQuestions, offering_flags, on_terminal
from smoothcert.cli.results import Outputs, deliver, output_options, remark
from smoothcert.cli.tables import show
from smoothcert.inputs import citing_fields, options_schema, upload_options
from smoothcert.jobs.kinds import KINDS
from smoothcert.jobs.status import Job
from smoothcert.results.tsv import log_header
from smoothcert.schemas.base import JobRequest

if TYPE_CHECKING:
    from smoothcert.client import Client

_SOURCES = (
    "A model is a file, a folder or a Hugging Face name, and a dataset is a file or a folder. "
    "With --url, either may be an upload's id, and a file that the service has is not sent again."
)


def _positionals(schema: type[JobRequest]) -> dict[str, bool]:
    """The files that a job is about, in their order on the command line, and whether each is required."""
    required = {name: schema.model_fields[name].is_required() for name in citing_fields(schema)}
    names = ["generator"] if required.get("generator") else ["model", "dataset"]
    return {name: required[name] for name in names if name in required}


def _place(schema: type[JobRequest], words: tuple[str, ...], named: dict[str, Any]) -> dict[str, Any]:
    """The field of each bare word. Several models fill the field `models`, where there is one."""
    free = {name: required for name, required in _positionals(schema).items() if name not in named}
    if len(words) > len(free) and "models" in citing_fields(schema) and "dataset" in free:
        return {"models": list(words[:-1]), "dataset": words[-1]}
    if len(words) > len(free):
        raise click.UsageError(f"Got an extra argument, {words[len(free)]!r}.")
    for name in [name for name, required in reversed(free.items()) if not required][: len(free) - len(words)]:
        del free[name]
    if len(words) < len(free):
        raise click.UsageError(f"Missing argument {list(free)[len(words)].upper()}.")
    return dict(zip(free, words, strict=True))


def _file_options(settings: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for setting in settings:
        target, _, value = setting.partition("=")
        field, _, name = target.replace("-", "_").rpartition(".")
        if not (field and name and value):
            raise click.BadParameter("give it as second_model.normalize=cifar10.", param_hint="--file-option")
        schema = options_schema("dataset" if field in ("dataset", "validation") else "model")
        try:
            options.setdefault(field, {})[name] = field_value(schema, name, value)
        except click.BadParameter as error:
            raise click.BadParameter(error.message, param_hint=f"--file-option {target}") from None
    return options


def _request_parameters(schema: type[JobRequest]) -> list[click.Parameter]:
    positionals, citing = _positionals(schema), citing_fields(schema)
    usage = " ".join(name.upper() if required else f"[{name.upper()}]" for name, required in positionals.items())
    parameters: list[click.Parameter] = [click.Argument(["words"], nargs=-1, metavar=usage)]
    for option in options_for(schema, without=("kind",)):
        if option.name in citing:
            option.required, option.hidden = False, option.name in positionals
            option.metavar = "FILE,..." if citing[option.name] else "FILE"
        parameters.append(option)
    uploads = upload_options(schema).items()
    return [*parameters, *(FieldOption(*option, name) for name, option in uploads)]


def _announce(job: Job) -> None:
    remark(f"The job is {job.id}. {job.waiting_for or ''}".strip())


def command_for(kind: str) -> click.Command:
    schema = KINDS[kind].request
    makes_model = "model" in KINDS[kind].result.model_fields

    @click.command(
        kind.replace("_", "-"),
        SchemaCommand,
        params=_request_parameters(schema),
        help=f"{schema.__doc__}\n\n{_SOURCES}",
    )
    @click.option(
        "--file-option",
        multiple=True,
        metavar="FIELD.OPTION=VALUE",
        help="An option for one file alone, such as second_model.normalize=cifar10 or denoiser.model_class=net.py:Net.",
    )
    @click.option("--output", type=Output(), hidden=not makes_model, help="Write the new model here, as safetensors.")
    @output_options
    @click.option("--progress/--no-progress", default=None, help="By default a bar is shown on a terminal.")
    @click.option("--device", help="In this process: cpu, cuda or cuda:N. By default CUDA where there is one.")
    @click.option("--detach", is_flag=True, help="On a service: print the job's id, and do not wait.")
    @service_options
    def command(
        words: tuple[str, ...],
        file_option: tuple[str, ...],
        output: Path | None,
        outputs: Outputs,
        progress: bool | None,
        device: str | None,
        detach: bool,
        service: "Client | None",
        **values: Any,
    ) -> None:
        fields = given_fields(values)
        fields |= _place(schema, words, fields) | {"file_options": _file_options(file_option)}
        cited = [fields[name] for name in citing_fields(schema) if name in fields]
        read = {Path(one).resolve() for value in cited for one in (value if isinstance(value, list) else [value])}
        written = [path.resolve() for path in (outputs.save, outputs.tsv, output) if path]
        for wrong, cause in (
            (
                len(read.union(written)) < len(read) + len(written),
                "An output would replace another of this job's files.",
            ),
            (outputs.tsv and not log_header(kind), f"--tsv needs certificates or predictions, and {kind} has none."),
            (output and not makes_model, f"{kind} makes no model for --output. Did you mean --save?"),
            (device and service, "--device is for this process. A service's workers choose their own."),
            (detach and not service, "--detach needs --url."),
            (detach and (output or outputs != Outputs(outputs.as_json)), "With --detach there is no result to keep."),
        ):
            if wrong:
                raise click.UsageError(cause)
        questions = JobQuestions(kind, fields)
        ask = questions.ask if on_terminal() and not outputs.as_json else None
        with offering_flags(questions.flags):
            if service is None:
                from smoothcert.cli.in_process import run_here

                run_here(kind, fields, outputs, output, device, progress, ask)
            elif detach:
                job = service.submit(kind, **fields)
                show(job, True) if outputs.as_json else click.echo(job.id)
            else:
                finished = service.run(kind, on_queued=_announce, on_unstated=ask, **fields)
                deliver(finished, outputs)
                if output and not fields.get("dry_run"):
                    remark(f"The model is in {service.models.download(finished.result.model, output)}.")

    return command
