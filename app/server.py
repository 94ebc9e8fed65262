"""Running the API."""

import logging

import uvicorn
from redis import RedisError

from smoothcert.app.access import is_loopback
from smoothcert.app.main import create_app
from smoothcert.app.protocol import BoundedProtocol
from smoothcert.errors import InputError, SmoothcertError
from smoothcert.store.facade import Store
from smoothcert.store.failures import StorageError
from smoothcert.store.logs import configure_logging

log = logging.getLogger(__name__)


def serve_api(store: Store, host: str, port: int) -> None:
    """Answer requests until SIGTERM or SIGINT."""
    configure_logging(store.settings.log_level)
    try:
        store.prepare()
    except (RedisError, StorageError) as error:
        if not is_loopback(host):
            raise SmoothcertError(f"Redis or the storage does not answer, so the keys are unknown: {error}") from None
        log.warning("Not ready until Redis and the storage answer", extra={"cause": str(error)})
    if not is_loopback(host) and not store.keys.any():
        raise InputError(
            f"Without API keys, anyone who reaches {host} could use this service and read its files. "
            "Make a key with `smoothcert keys add NAME`, or listen on 127.0.0.1.",
            field="host",
        )
    log.info("API starting", extra={"host": host, "port": port})
    uvicorn.run(
        create_app(store),
        host=host,
        port=port,
        lifespan="on",
        http=BoundedProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than clients and proxies keep an idle connection, so they close it first.
        timeout_graceful_shutdown=1,  # Long polls and event streams would otherwise hold the stop up.
    )
