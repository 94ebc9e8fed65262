"""For `verify`: a service knows a converted model only by the file that it was sent, so that file is made again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from smoothcert.client.packing import Given, pack_model
from smoothcert.inputs import CLASS_OPTIONS, with_class
from smoothcert.limits import Limits
from smoothcert.results.hashes import path_hash
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify.files import sampled_in
from smoothcert.schemas.faults import parse
from smoothcert.schemas.uploads import ModelOptions


@contextmanager
def as_the_job_read(
    job: SavedJob, files: Sequence[Path], code: Mapping[str, Any]
) -> Iterator[tuple[Sequence[Path], Mapping[str, Any]]]:
    """The files, and what still holds of `code`, the options that give a model's class or trust it.

    With those options, a first file that the job did not read is replaced by its conversion. That then passes only
    if it has the recorded hash.
    """
    sources = job.result.provenance.files if job.result.provenance else {}
    model = sources.get("model")
    if not (model and files and any(code.values())) or path_hash(files[0]) in {one.sha256 for one in sources.values()}:
        yield files, code
        return
    stated = {name: value for name, value in (model.options or {}).items() if name not in CLASS_OPTIONS}
    shapes = (preflight.intake.model_shape for _, preflight, _ in sampled_in(job) if preflight.intake)
    given = next((Given(tuple(shape)) for shape in shapes), None)
    source, options = with_class(files[0], code)[0], parse(ModelOptions, stated | {"role": "classifier"})
    with TemporaryDirectory(prefix="smoothcert-") as scratch:
        packed = pack_model(source, options, Path(scratch), Limits, lambda: given, lambda: None)
        file = packed.file.rename(Path(scratch, f"{files[0].name} (converted)")) if packed.converted else files[0]
        yield [file, *files[1:]], {}
