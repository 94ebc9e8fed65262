"""What workers do beside their tasks: move ended jobs to the storage, sweep folders, and expire what is old."""

import logging
from collections.abc import Callable
from contextlib import suppress

from smoothcert.errors import ConflictError, NotFoundError
from smoothcert.store.archive import Archive
from smoothcert.store.facade import Store
from smoothcert.store.failures import StorageError
from smoothcert.store.records import CollectionName, key

BATCH = 16
DAY = 24 * 3600
log = logging.getLogger(__name__)


def _see_to(store: Store, entries: str, action: Callable[[str], None]) -> int:
    due = store.records.call("due", list=entries, most=BATCH, seconds=2 * store.settings.lease_seconds)
    for entry in due:
        try:
            action(entry.decode())
        except (StorageError, OSError) as error:
            log.warning("Upkeep failed, and will be tried again", extra={"entry": entry.decode(), "cause": str(error)})
            return 0
    return len(due)


def archive_jobs(store: Store) -> int:
    """Move some ended jobs out of Redis, and say how many."""
    return _see_to(store, "unarchived", Archive(store.records, store.blobs).move)


def sweep(store: Store) -> int:
    """Remove some folders that nothing refers to, and say how many."""

    def remove(folder: str) -> None:
        store.blobs.remove(folder)
        store.records.redis.zrem(key("trash"), folder)

    return _see_to(store, "trash", remove)


def expire(store: Store) -> None:
    """Delete what is older than the operator wants kept, unless an unfinished job uses it."""
    settings, now = store.settings, store.records.now()
    kept: dict[CollectionName, float | None] = {
        "jobs": settings.keep_jobs_days,
        "models": settings.keep_uploads_days,
        "datasets": settings.keep_uploads_days,
    }
    for collection, days in kept.items():
        if days is None:
            continue
        cutoff = now - days * DAY
        for owner in store.owners():
            for id in map(
                bytes.decode, store.records.redis.zrangebyscore(key("index", owner, collection), 0, cutoff * 1e6)
            ):
                with suppress(ConflictError, NotFoundError):
                    if collection == "jobs":
                        finished = store.jobs.summary(owner, id).finished_at
                        if finished is None or finished.timestamp() > cutoff:
                            continue
                    getattr(store, collection).delete(owner, id)
                    log.info("Expired", extra={"id": id, "owner": owner})
