"""`smoothcert status`."""

from dataclasses import asdict

import click

from smoothcert.cli.command import Command
from smoothcert.cli.options import json_option, service_required
from smoothcert.cli.tables import show
from smoothcert.client import Client
from smoothcert.schemas.base import Record
from smoothcert.schemas.operations import WorkerInfo


class Status(Record):
    url: str
    ready: bool
    redis: bool
    storage: bool
    workers: list[WorkerInfo]
    limits: dict[str, int]


@click.command("status", Command)
@json_option
@service_required
def command(as_json: bool, service: Client) -> None:
    """A service's readiness, workers and limits. Fails unless it is ready."""
    readiness = service.readiness()
    workers, limits = (service.workers(), asdict(service.limits())) if readiness.ready else ([], {})
    show(Status(url=service.url, workers=workers, limits=limits, **readiness.model_dump(exclude={"workers"})), as_json)
    if not readiness.ready:
        raise click.exceptions.Exit(1)
