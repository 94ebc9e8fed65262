"""`smoothcert keys`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import click
from redis import RedisError

from smoothcert.cli.command import Group
from smoothcert.cli.options import json_option
from smoothcert.cli.tables import show_list
from smoothcert.errors import SmoothcertError
from smoothcert.store.facade import Store
from smoothcert.store.keys import LOCAL_OWNER, Keys
from smoothcert.store.settings import Settings
from smoothcert.worker.service import default_data_dir, folder_store

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="That of `smoothcert serve`, running or not. By default SMOOTHCERT_REDIS_URL's service, else serve's default.",
)


@contextmanager
def _keys(data_dir: Path | None) -> Iterator[Keys]:
    separate = data_dir is None and os.environ.get("SMOOTHCERT_REDIS_URL")
    try:
        with (
            Store(Settings.load()) if separate else folder_store((data_dir or default_data_dir()).expanduser()) as store
        ):
            yield store.keys
    except RedisError as error:
        raise SmoothcertError(f"Redis does not answer: {error}") from None


@click.group("keys", Group)
def command() -> None:
    """Add, list and revoke API keys. Once a service has one, every call needs one, and sees only that key's work."""


@command.command(help=f"Make a key, and print it this once. The name `{LOCAL_OWNER}` gets what was done without keys.")
@click.argument("name")
@click.option("--secret-file", type=click.File(encoding="utf-8-sig"), help="Use the secret in this file instead.")
@data_dir_option
def add(name: str, secret_file: TextIO | None, data_dir: Path | None) -> None:
    with _keys(data_dir) as keys:
        secret = keys.add(name, secret_file.read().strip() if secret_file else None)
    if not secret_file:
        click.echo(secret)


@command.command("list")
@json_option
@data_dir_option
def list_keys(as_json: bool, data_dir: Path | None) -> None:
    """Their names. Only hashes of their secrets are kept."""
    with _keys(data_dir) as keys:
        found = keys.list()
    show_list(found, as_json, found, "There are no keys.")


@command.command()
@click.argument("name")
@data_dir_option
def revoke(name: str, data_dir: Path | None) -> None:
    """Refuse this key from now on. Its uploads and jobs stay, for a new key of the same name."""
    with _keys(data_dir) as keys:
        keys.revoke(name)
