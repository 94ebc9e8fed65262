"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_JOB_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total_fmt} [{elapsed}<{remaining}{postfix}]"
Advance = Callable[..., None]
"""Takes the units done, their total or None while it is unknown, and optionally a remark."""


def wanted(progress: bool | None) -> bool:
    """By default a bar is shown on a terminal, and kept out of logs."""
    return sys.stderr.isatty() if progress is None else progress


@contextmanager
def bar(title: str, progress: bool | None, *, in_bytes: bool = False) -> Iterator[Advance]:
    if not wanted(progress):
        yield lambda *_: None
        return
    from tqdm import tqdm

    style: dict[str, Any] = {"unit": "B", "unit_scale": True} if in_bytes else {}
    with ExitStack() as stack:
        shown = stack.enter_context(tqdm(desc=title, leave=False, miniters=0, smoothing=0, dynamic_ncols=True, **style))

        def advance(done: float, total: float | None, remark: str | None = None) -> None:
            if total and not shown.total:  # The time spent in the queue says nothing of the rate.
                shown.initial = shown.n = shown.last_print_n = done
                shown.start_t = shown.last_print_t = shown._time()  # type: ignore[attr-defined]
            shown.total = total
            if not in_bytes:
                shown.bar_format = _JOB_FORMAT if total else "{desc} [{elapsed}{postfix}]"
            shown.n = min(done, total or done)
            shown.set_postfix_str(remark or "")

        advance(0, None)
        yield advance
