"""Rows in the log format of Cohen, Rosenfeld and Kolter (2019), which most plotting scripts in the field read."""

import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import ROUND_FLOOR, Context
from itertools import chain
from typing import Any

from smoothcert.errors import ConflictError, InputError
from smoothcert.jobs.certify.schema import CertifyRow, counts_as_certified
from smoothcert.jobs.kinds import KINDS
from smoothcert.jobs.predict.schema import PredictRow
from smoothcert.jobs.sweep.schema import SweepResult, SweepRow
from smoothcert.schemas.base import Result, Row

HEADERS: dict[type[Row], str] = {
    CertifyRow: "idx\tlabel\tpredict\tradius\tcorrect\ttime\n",
    PredictRow: "idx\tlabel\tpredict\tcorrect\ttime\n",
}
_ROUND_DOWN = Context(prec=6, rounding=ROUND_FLOOR)


def log_header(kind: str) -> str | None:
    """None for a kind whose rows are neither certificates nor predictions."""
    return next((header for row, header in HEADERS.items() if issubclass(KINDS[kind].row, row)), None)


def log_lines(
    request: Mapping[str, Any], rows: Iterable[Row], result: Result | None, sigma: float | None = None
) -> Iterator[str]:
    """The header and a line for each row; of a sweep, for each row at `sigma`. Raises before the first line.

    An abstention, or a missing label, is -1. Inputs share batches, so `time` is an input's draws at the engine's
    measured rate; it is nan until the job has a result.
    """
    if (header := log_header(request["kind"])) is None:
        raise ConflictError(f"A {request['kind']} job has no rows in this format. Read its rows as JSON.")
    sigmas = request.get("sigmas") or [request.get("sigma")]
    if sigma not in sigmas and (sigma is not None or len(sigmas) > 1):
        raise InputError(f"A log holds one σ. Give sigma as one of this job's: {sigmas}.", field="sigma")
    level = 0 if sigma is None else sigmas.index(sigma)
    engine = getattr(result.levels[level] if isinstance(result, SweepResult) else result, "engine", None)
    rate = (engine and engine.draws_per_second) or math.nan
    kept = (row for row in rows if not isinstance(row, SweepRow) or row.sigma == sigmas[level])
    return chain([header], (_line(row, rate) for row in kept))


def _line(row: Row, draws_per_second: float) -> str:
    assert isinstance(row, CertifyRow | PredictRow)
    cells: list[object] = [row.index, *(-1 if value is None else value for value in (row.label, row.prediction))]
    draws = row.draws
    if isinstance(row, CertifyRow):
        cells.append(float(_ROUND_DOWN.create_decimal(repr(row.radius))))
        draws = row.total_draws
    cells += [
        int(row.label is not None and counts_as_certified(row.label, row.prediction)),
        f"{draws / draws_per_second:.4g}",
    ]
    return "\t".join(map(str, cells)) + "\n"
