"""Running a command's job in this process."""

import os
import re
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import RootModel

from smoothcert.cli.results import Outputs, deliver, remark
from smoothcert.client.bars import bar
from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.inputs import Cited, Draft, answered, draft, local_path, stored_id, with_class
from smoothcert.limits import Limits
from smoothcert.schemas.faults import parse

if TYPE_CHECKING:
    from smoothcert.api import Outcome

_LIMITS_PREFIX = "SMOOTHCERT_LIMITS__"


def run_here(
    kind: str,
    fields: dict[str, Any],
    outputs: Outputs,
    output: Path | None,
    device: str | None,
    progress: bool | None,
    ask: Callable[[UnstatedError], Reading] | None = None,
) -> None:
    job = draft(kind, fields)
    if device and not re.fullmatch("cpu|cuda(:[0-9]{1,2})?", device):
        raise InputError("Give cpu, cuda or cuda:N.", field="device")
    paths = {cited.ref.id: _path(cited) for cited in job.cited}
    job.request.check()
    outcome = answered(job, lambda job: _run(job, paths, device, progress), ask)
    try:
        for network in outcome.models.values():
            from smoothcert.models.save import to_safetensors

            path = output or _unused(network.architecture)
            path.write_bytes(to_safetensors(network))
            remark(f"The model is in {path}.")
    finally:
        deliver(outcome, outputs)
    if outcome.files and not outputs.files:
        remark(f"The job made {len(outcome.files):,} files. To keep them, run it with --files FOLDER and this seed.")


def _run(job: Draft, paths: dict[str, Path], device: str | None, progress: bool | None) -> "Outcome[Any, Any]":
    with bar(job.request.kind, progress) as advance:  # torch takes seconds to import, so quick refusals come first.
        import torch

        from smoothcert.api import run
        from smoothcert.datasets.options import DataOptions
        from smoothcert.models.load import LoadOptions

        if device and device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
            raise InputError(f"torch finds {torch.cuda.device_count()} CUDA devices here.", field="device")
        files, options = {}, {}
        for cited in job.cited:
            _, id, role = cited.ref
            files[id], stated = with_class(paths[id], cited.options)
            options[id] = (DataOptions if role == "dataset" else LoadOptions)(**_frozen(stated))
        return run(job.request, files, advance, options=options, device=device, limits=_limits())


def _path(cited: Cited) -> Path:
    field, _, role = cited.ref
    if stored_id(cited.source):
        raise InputError(f"{cited.source} is an id on a service: give its --url.", field=field)
    return local_path(cited.source, field, model=role not in ("dataset", "job"))


def _frozen(options: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}


def _limits() -> Limits:
    """The same variables raise a limit here as on a service."""
    named = {name: value for name, value in os.environ.items() if name.startswith(_LIMITS_PREFIX) and value}
    return parse(RootModel[Limits], {name.removeprefix(_LIMITS_PREFIX).lower(): named[name] for name in named}).root


def _unused(architecture: str) -> Path:
    """A trained model is always kept, and never in place of another."""
    stem = re.sub(r"[^\w-]+", "_", architecture)
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for name in names if not (path := Path(f"{name}.safetensors")).exists())
