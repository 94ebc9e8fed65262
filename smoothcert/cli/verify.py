"""`smoothcert verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smoothcert.cli.command import Command
from smoothcert.cli.fields import FieldOption
from smoothcert.cli.options import json_option, load_job, service_options
from smoothcert.cli.tables import show
from smoothcert.inputs import CLASS_OPTIONS, LocalModelOptions, with_class

if TYPE_CHECKING:
    from smoothcert.client import Client

EXIT_NOT_VERIFIED = 3
_CLASS = [
    FieldOption(LocalModelOptions, name, name) for name in LocalModelOptions.model_fields if name in CLASS_OPTIONS
]


@click.command("verify", Command, params=[*_CLASS])
@click.argument("result")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--replay", type=click.IntRange(1), metavar="K", help="Draw K random rows again. It needs every file.")
@click.option("--device", help="For --replay: cpu, cuda or cuda:N. By default CUDA where there is one.")
@json_option
@service_options
def command(
    result: str,
    files: tuple[Path, ...],
    replay: int | None,
    device: str | None,
    as_json: bool,
    service: "Client | None",
    **own_class: Any,
) -> None:
    """Check each radius or verdict from its counts, the summary from the rows, and FILES against the record.

    RESULT is a saved result, or a job's id on the service. FILES are any of the files and folders that it read. Each
    is checked by its hash, and the dataset by its labels and its number of inputs too. Exits with 3 if anything is
    wrong. With --model-class or --trust, give the model's file first.
    """
    from smoothcert.cli.reconverting import as_the_job_read
    from smoothcert.results.verify import checks_of

    if device and not replay:
        raise click.UsageError("Only --replay runs the model, so only it takes a device.")
    job = load_job(result, service)
    with as_the_job_read(job, files, own_class) as (read, code):
        checks = checks_of(job, read)
        if replay and not checks.problems:
            from smoothcert.api.replaying import replay as draw_again

            models = [field for field in checks.files if field.partition(".")[0] in ("model", "models")]
            given = checks.files | {field: with_class(checks.files[field], code)[0] for field in models}
            draw_again(job, given, replay, checks, device=device)
        elif not replay:
            checks.not_checked.append("That the counts came from the model. --replay K draws some again.")
    show(verification := checks.verification(), as_json)
    if not verification.verified:
        raise click.exceptions.Exit(EXIT_NOT_VERIFIED)
