"""`smoothcert api`."""

import click

from smoothcert.app.server import serve_api
from smoothcert.cli.command import Command
from smoothcert.store.facade import Store
from smoothcert.store.settings import Settings


@click.command("api", Command)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs an API key.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def command(host: str, port: int) -> None:
    """Run the API alone, on the Redis at SMOOTHCERT_REDIS_URL and the files at SMOOTHCERT_STORAGE_URL."""
    with Store(Settings.load()) as store:
        serve_api(store, host, port)
