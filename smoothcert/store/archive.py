"""A job's record and rows, wherever they are: in Redis until soon after it ends, then in the storage."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

from smoothcert.store.blobs import Blobs
from smoothcert.store.records import RedisRecords, key, not_found

BLOCK = 1000
"""The positions that one file of rows covers."""
SUMMARY = (
    *("owner", "kind", "status", "brief", "outline", "error", "waiting", "notice"),
    *("created", "started", "finished", "done", "moved", "mark", "mark_done"),
)
RowLine = tuple[int, bytes]
"""A row's position, and its JSON."""


def _split(line: bytes) -> RowLine:
    position, row = line.split(b" ", 1)
    return int(position), row


class Archive:
    def __init__(self, records: RedisRecords, blobs: Blobs) -> None:
        self._records, self._blobs = records, blobs

    def _stored(self, id: str, name: str) -> bytes:
        try:
            return self._blobs.read(f"jobs/{id}/{name}")
        except FileNotFoundError:
            raise not_found("jobs", id) from None

    def stored_record(self, id: str, extras: Sequence[str] = ()) -> dict[str, str]:
        record: dict[str, str] = json.loads(self._stored(id, "job.json"))
        for name in extras:
            if name == "request" or record["status"] == "succeeded":
                record[name] = self._stored(id, f"{name}.json").decode()
        return record

    def record(self, id: str, *extras: str) -> dict[str, str]:
        """The fields of a job's summary; `extras` may be "request" and "result"."""
        return self._records.fields(id, *SUMMARY, *extras) or self.stored_record(id, extras)

    def lines(self, id: str, start: int, limit: int) -> tuple[list[RowLine], bool]:
        """Up to `limit` rows from position `start`, and whether the job has ended.

        Until it has, they stop at the first gap, since that row may yet come.
        """
        with self._records.redis.pipeline() as pipeline:
            pipeline.hget(key("item", id), "status")
            pipeline.zrangebyscore(key("rows", id), start, "+inf", 0, limit)
            status, members = pipeline.execute()
        if status is None:
            return list(islice(self._stored_lines(id, start), limit)), True
        lines = [_split(member) for member in members]
        if status in (b"queued", b"running"):
            return [line for place, line in enumerate(lines, start) if line[0] == place], False
        return lines, True

    def _stored_lines(self, id: str, start: int) -> Iterator[RowLine]:
        for block in map(int, self.stored_record(id)["blocks"].split()):
            if block >= start // BLOCK:
                lines = map(_split, self._stored(id, f"rows/{block}.txt").splitlines())
                yield from (line for line in lines if line[0] >= start)

    def move(self, id: str) -> None:
        """Move an ended job to the storage. Two workers may do this at once: they write the same bytes."""
        record = self._records.fields(id, *SUMMARY, "request", "result")
        if not record:
            return
        blocks: list[int] = []
        while True:
            start = (blocks[-1] + 1) * BLOCK if blocks else 0
            with self._records.redis.pipeline() as pipeline:
                pipeline.exists(key("item", id)).zrangebyscore(key("rows", id), start, "+inf", 0, BLOCK)
                present, members = pipeline.execute()
            if not present:
                return
            if not members:
                break
            blocks.append(_split(members[0])[0] // BLOCK)
            lines = [member + b"\n" for member in members if _split(member)[0] // BLOCK == blocks[-1]]
            self._blobs.write(f"jobs/{id}/rows/{blocks[-1]}.txt", b"".join(lines))
        for name in {"request", "result"} & set(record):
            self._blobs.write(f"jobs/{id}/{name}.json", record.pop(name).encode())
        record["blocks"] = " ".join(map(str, blocks))
        self._blobs.write(f"jobs/{id}/job.json", json.dumps(record).encode())
        self._blobs.remove(f"jobs/{id}/scratch")
        self._records.call("archived", id=id, owner=record["owner"])
