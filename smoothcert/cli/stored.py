"""The subcommands that models, datasets and jobs have in common."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from smoothcert.cli.fields import SchemaCommand, given_fields, options_for
from smoothcert.cli.options import json_option, service_required
from smoothcert.cli.tables import show, show_list
from smoothcert.client import Client
from smoothcert.schemas.uploads import UploadOptions


def collection_group(name: str, summary: str, line: Callable[[Any], dict[str, Any]]) -> click.Group:
    """With `list` and `delete`. `line` gives the columns of one item."""
    group = click.Group(name, help=summary)

    @group.command("list", help=f"Your {name}, newest first.")
    @click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
    @json_option
    @service_required
    def list_items(limit: int, as_json: bool, service: Client) -> None:
        items = list(islice(getattr(service, name).list(), limit))
        show_list(items, as_json, [line(item) for item in items], f"There are no {name}.")

    @group.command(help=f"Delete {name}, and free their space.")
    @click.argument("ids", nargs=-1, required=True)
    @service_required
    def delete(ids: tuple[str, ...], service: Client) -> None:
        for id in ids:
            getattr(service, name).delete(id)

    return group


def upload_group(name: str, summary: str, options: type[UploadOptions], findings: tuple[str, ...]) -> click.Group:
    """With `upload` and `get` too. `findings` are the fields of an upload's `info` that its line shows."""

    def line(upload: Any) -> dict[str, Any]:
        own = {field: getattr(upload, field) for field in ("id", "name", "status", "size", "created_at")}
        return own | {field: getattr(upload.info, field, None) for field in findings}

    group = collection_group(name, summary, line)

    @group.command(cls=SchemaCommand, params=[*options_for(options)])
    @click.argument("source")
    @click.option("--wait", is_flag=True, help="Until a worker has inspected it, and fail if it is invalid.")
    @json_option
    @service_required
    def upload(source: str, wait: bool, as_json: bool, service: Client, **values: Any) -> None:
        """Upload a file or a folder, unless the service has it, and print its id."""
        uploaded = getattr(service, f"upload_{name[:-1]}")(source, **given_fields(values))
        if wait:
            uploaded = getattr(service, name).wait(uploaded.id)
        show(uploaded, True) if as_json else click.echo(uploaded.id)

    @group.command()
    @click.argument("id")
    @json_option
    @service_required
    def get(id: str, as_json: bool, service: Client) -> None:
        """What a worker found in it."""
        show(getattr(service, name).get(id), as_json)

    return group
