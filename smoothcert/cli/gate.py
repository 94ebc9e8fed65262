"""`smoothcert gate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smoothcert.cli.fields import SchemaCommand, given_fields, options_for
from smoothcert.cli.options import json_option, load_job, service_options
from smoothcert.cli.tables import function_lines, show
from smoothcert.schemas.faults import parse
from smoothcert.schemas.gate import GateQuery

if TYPE_CHECKING:
    from smoothcert.client import Client

EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}


@click.command("gate", cls=SchemaCommand, params=[click.Argument(["job"]), *options_for(GateQuery)])
@json_option
@service_options
def command(job: str, as_json: bool, service: "Client | None", **values: Any) -> None:
    """Is certified accuracy at --radius at least --min-accuracy, on unseen data?

    JOB is a saved result, or a job's id on the service. Exits with 0 for pass, 3 for fail and 4 for inconclusive.
    """
    query = parse(GateQuery, given_fields(values))
    if service and not Path(job).expanduser().exists():
        answer = service.jobs.gate(job, **query.model_dump())
    else:
        from smoothcert.results.gate import gate

        answer = gate(load_job(job, service), query)
    has_result = answer.function or answer.inputs
    show(answer, as_json, ["function"], function_lines([answer.function]) if has_result else [])
    raise click.exceptions.Exit(EXIT_CODES[answer.verdict])
