"""The options that several commands share."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smoothcert.errors import InputError

if TYPE_CHECKING:
    from smoothcert.client import Client
    from smoothcert.results.saved import SavedJob

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}
"""Of a gate's verdicts."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, with every figure in full.")


def _connecting(default_url: str | None, url_help: str) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--url", envvar="SMOOTHCERT_URL", show_envvar=True, default=default_url, help=url_help)
        @click.option("--key", envvar="SMOOTHCERT_KEY", show_envvar=True, help="The service's API key, if it has keys.")
        @wraps(function)
        def connected(url: str | None, key: str | None, **arguments: Any) -> Any:
            if not url:
                return function(service=None, **arguments)
            from smoothcert.client import Client

            with Client(url, key, progress=arguments.get("progress")) as service:
                return function(service=service, **arguments)

        return connected

    return decorate


service_options = _connecting(None, "The service to use. Without it, the work is done in this process.")
"""Passes `service`: a Client, or None."""
service_required = _connecting("http://127.0.0.1:8000", "The service to use; by default that of `smoothcert serve`.")
"""Passes `service`, a Client."""


class Output(click.Path):
    """A place to write to, checked before the work that it is to hold."""

    def __init__(self, *, folder: bool = False) -> None:
        super().__init__(file_okay=not folder, dir_okay=folder, writable=True, readable=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(value).expanduser()
        if not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            self.fail(f"{str(path.parent)!r} is not a folder that can be written to.", param, ctx)
        return super().convert(path, param, ctx)


def load_job(reference: str, service: "Client | None") -> "SavedJob":
    """A saved result's file, or a job's id on the service."""
    from smoothcert.results.saved import SavedJob

    if (path := Path(reference).expanduser()).exists():
        return SavedJob.read(path)
    if service is None:
        raise InputError(f"There is no file {reference!r}. For a job on a service, give --url.")
    return service.jobs.saved(reference)
