"""`smoothcert verify`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from smoothcert.cli.options import json_option, load_job, service_options
from smoothcert.cli.tables import show

if TYPE_CHECKING:
    from smoothcert.client import Client

EXIT_NOT_VERIFIED = 3


@click.command("verify")
@click.argument("result")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@json_option
@service_options
def command(result: str, files: tuple[Path, ...], as_json: bool, service: "Client | None") -> None:
    """Check each radius from its counts, the summary from the rows, and the hashes of FILES.

    RESULT is a saved result, or a job's id on the service. FILES are any of the files and folders that it read.
    Exits with 3 if anything is wrong.
    """
    from smoothcert.results.verify import verify

    verification = verify(load_job(result, service), files)
    show(verification, as_json)
    if not verification.verified:
        raise click.exceptions.Exit(EXIT_NOT_VERIFIED)
