"""`smoothcert bounds`."""

from typing import TYPE_CHECKING, Any

import click

from smoothcert.cli.command import Group
from smoothcert.cli.fields import SchemaCommand, given_fields, options_for
from smoothcert.cli.options import json_option, service_options
from smoothcert.cli.tables import show
from smoothcert.schemas.faults import parse
from smoothcert.schemas.generator_query import GeneratorQuery
from smoothcert.schemas.smoothing_query import SmoothingQuery

if TYPE_CHECKING:
    from smoothcert.client import Client


@click.group("bounds", Group)
def command() -> None:
    """Radii, ceilings and limits that need no model."""


@command.command(cls=SchemaCommand, params=[*options_for(SmoothingQuery)], help=SmoothingQuery.__doc__)
@json_option
@service_options
def smoothing(as_json: bool, service: "Client | None", **values: Any) -> None:
    if service:
        show(service.smoothing_bounds(**given_fields(values)), as_json, hidden=["query"])
        return
    from smoothcert.results.bounds import answer

    show(answer(parse(SmoothingQuery, given_fields(values))), as_json, hidden=["query"])


@command.command(cls=SchemaCommand, params=[*options_for(GeneratorQuery)], help=GeneratorQuery.__doc__)
@json_option
@service_options
def generator(as_json: bool, service: "Client | None", **values: Any) -> None:
    if service:
        show(service.generator_bounds(**given_fields(values)), as_json)
        return
    from smoothcert.results.bounds import generator_bounds

    show(generator_bounds(parse(GeneratorQuery, given_fields(values))), as_json)
