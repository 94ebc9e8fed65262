"""`Client`."""

import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from pydantic import RootModel

from smoothcert.client.drafts import Cited, Draft, draft, stored_id
from smoothcert.client.finished import Finished
from smoothcert.client.packing import pack_dataset, pack_model
from smoothcert.client.resources import Jobs, Models, Uploads, read_limits
from smoothcert.client.transport import Transport
from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.schemas.base import JobRequest
from smoothcert.schemas.faults import parse
from smoothcert.schemas.generator_query import GeneratorLimits, GeneratorQuery
from smoothcert.schemas.jobs import Job
from smoothcert.schemas.operations import Readiness, WorkerInfo
from smoothcert.schemas.smoothing_query import SmoothingAnswer, SmoothingQuery
from smoothcert.schemas.uploads import DatasetOptions, DatasetUpload, ModelOptions, ModelUpload

if TYPE_CHECKING:
    from smoothcert.schemas.attack import AttackResult, AttackRow
    from smoothcert.schemas.certify import CertifyResult, CertifyRow
    from smoothcert.schemas.generator_bound import GeneratorBoundResult, GeneratorBoundRow
    from smoothcert.schemas.modulus import ModulusResult, ModulusRow
    from smoothcert.schemas.predict import PredictResult, PredictRow
    from smoothcert.schemas.smoothing_bound import SmoothingBoundResult, SmoothingBoundRow
    from smoothcert.schemas.sweep import SweepResult, SweepRow
    from smoothcert.schemas.train import TrainResult, TrainRow

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A smoothcert service. `url` and `key` default to SMOOTHCERT_URL and SMOOTHCERT_KEY.

    Wherever a job takes a model, give a path, a hub name, an `nn.Module`, an upload or its id. For a dataset, give
    a path, inputs, `(inputs, labels)`, an upload or its id. What the service already has is not sent again.

    `progress` shows bars; by default on a terminal only. A call outlasts `patience` seconds of the service's absence.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, progress: bool | None = None, patience: float = 120
    ) -> None:
        url = url or os.environ.get("SMOOTHCERT_URL") or DEFAULT_URL
        self._transport = Transport(url, os.environ.get("SMOOTHCERT_KEY") if key is None else key, patience)
        self.url = self._transport.url
        self.models = Models(self._transport, "models", ModelUpload, progress)
        self.datasets = Uploads(self._transport, "datasets", DatasetUpload, progress)
        self.jobs = Jobs(self._transport, "jobs", Job, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.http.close()

    def upload_model(self, model: Any, *, example: Any = None, **options: Any) -> ModelUpload:
        """`options` are those of ModelOptions. A module is exported by running it on `example`, a batch of inputs."""
        chosen = parse(ModelOptions, options)
        with TemporaryDirectory(prefix="smoothcert-") as scratch:
            path, name = pack_model(model, example, chosen.role or "classifier", Path(scratch))
            return self.models.send(path, chosen.model_copy(update={"name": chosen.name or _label(name)}))

    def upload_dataset(self, x: Any, y: Any = None, **options: Any) -> DatasetUpload:
        """`x` is a file, a folder, or inputs with the labels `y`. `options` are those of DatasetOptions."""
        chosen = parse(DatasetOptions, options)
        with TemporaryDirectory(prefix="smoothcert-") as scratch:
            path, name = pack_dataset(_with_labels(x, y), Path(scratch))
            return self.datasets.send(path, chosen.model_copy(update={"name": chosen.name or _label(name)}))

    def submit(self, kind: str, *, idempotency_key: str | None = None, **fields: Any) -> Job:
        """Upload what `fields` name, and queue the job. Upload options such as `normalize` may be among them."""
        return self.jobs.submit(self._resolve(draft(kind, fields)), idempotency_key=idempotency_key)

    def run(
        self, kind: str, *, on_queued: Callable[[Job], None] = lambda job: None, **fields: Any
    ) -> Finished[Any, Any]:
        """Submit a job and wait for it. A failed job raises its error, and Ctrl-C cancels the job."""
        request, key = self._resolve(draft(kind, fields)), secrets.token_hex(16)
        try:
            on_queued(job := self.jobs.submit(request, idempotency_key=key))
            return Finished(self.jobs, self.jobs.wait(job.id))
        except KeyboardInterrupt as interrupt:
            # The key finds the job even if the interrupt came before its id did.
            job = self.jobs.cancel(self.jobs.submit(request, idempotency_key=key).id)
            interrupt.add_note(f"The job {job.id} is {job.status}. Its finished rows are kept.")
            raise

    def _resolve(self, job: Draft) -> JobRequest:
        ids: dict[str, str] = {}
        for cited in sorted(job.cited, key=lambda cited: cited.citation.role != "dataset"):
            ids[cited.citation.id] = self._id_of(cited, job.request, ids.get("dataset"))
        return job.resolved(ids)

    def _id_of(self, cited: Cited, request: JobRequest, dataset: str | None) -> str:
        field, _, role = cited.citation
        if id := stored_id(cited.source):
            for option in cited.options:
                raise InputError(f"{id} is already uploaded, with its own {option}. Give the file.", field=option)
            return id
        if role == "job":
            raise InputError(f"On a service, {field} must be the id of one of its jobs.", field=field)
        if role == "dataset":
            return self.upload_dataset(cited.source, **cited.options).id
        exported = hasattr(cited.source, "state_dict") and role != "generator"
        example = self._example(request, dataset) if exported else None
        return self.upload_model(cited.source, example=example, **cited.options | {"role": role}).id

    def _example(self, request: JobRequest, dataset: str | None) -> Any:
        """A batch of the shape that the job will give its model, if that is known."""
        import numpy as np

        from smoothcert.datasets.arrays import from_arrays

        if inline := getattr(request, "inputs", None):
            return np.zeros((2, *from_arrays(inline).shape))
        info = self.datasets.wait(dataset).info if dataset else None
        return np.zeros((2, *info.shape)) if info and info.shape else None

    def certify(
        self, model: Any, x: Any, y: Any = None, *, sigma: float, **fields: Any
    ) -> "Finished[CertifyResult, CertifyRow]":
        """A radius for each input, within which the smoothed classifier keeps its class."""
        return self.run("certify", model=model, dataset=_with_labels(x, y), sigma=sigma, **fields)

    def predict(
        self, model: Any, x: Any = None, y: Any = None, *, sigma: float, **fields: Any
    ) -> "Finished[PredictResult, PredictRow]":
        """The smoothed class of each input. For a few, `inputs=` in place of `x` spares the upload."""
        return self.run("predict", model=model, dataset=_with_labels(x, y), sigma=sigma, **fields)

    def smoothing_bound(
        self, model: Any = None, x: Any = None, y: Any = None, **fields: Any
    ) -> "Finished[SmoothingBoundResult, SmoothingBoundRow]":
        """Each certificate beside its ceilings. Give `sigma`, or a finished fixed-n `job`."""
        return self.run("smoothing_bound", model=model, dataset=_with_labels(x, y), **fields)

    def sweep(
        self, model: Any, x: Any, y: Any = None, *, sigmas: Sequence[float], **fields: Any
    ) -> "Finished[SweepResult, SweepRow]":
        """Certify at several σ, with one model or with a list of one for each."""
        models = {"models" if isinstance(model, list | tuple) else "model": model}
        return self.run("sweep", dataset=_with_labels(x, y), sigmas=sigmas, **models, **fields)

    def modulus(self, generator: Any, **fields: Any) -> "Finished[ModulusResult, ModulusRow]":
        """How far a generator's image can move when its latent moves."""
        return self.run("modulus", generator=generator, **fields)

    def generator_bound(self, generator: Any, **fields: Any) -> "Finished[GeneratorBoundResult, GeneratorBoundRow]":
        """How robust any classifier could be on a generator's data."""
        return self.run("generator_bound", generator=generator, **fields)

    def attack(self, model: Any, x: Any = None, y: Any = None, **fields: Any) -> "Finished[AttackResult, AttackRow]":
        """The smallest perturbations found that change the class, on a dataset or on a `generator`'s images."""
        return self.run("attack", model=model, dataset=_with_labels(x, y), **fields)

    def train(self, x: Any, y: Any = None, **fields: Any) -> "Finished[TrainResult, TrainRow]":
        """Train an `architecture`, or fine-tune a `model`. The result's `model` is the new one's id."""
        return self.run("train", dataset=_with_labels(x, y), **fields)

    def demo(self) -> Job:
        """Queue the bundled example."""
        return self._transport.call(Job, "POST", "/v1/demo", headers={"Idempotency-Key": secrets.token_hex(16)})

    def report(
        self,
        *ids: str,
        logs: Sequence[str | os.PathLike[str]] = (),
        file: str = "report.html",
        radii: Sequence[float] | None = None,
    ) -> bytes:
        """One report on several jobs and on logs in Cohen's format, or one of its files."""
        texts = [
            {"name": _label(path.name), "text": path.read_text(encoding="utf-8-sig", errors="replace")}
            for path in map(Path, logs)
        ]
        request = {"jobs": ids, "logs": texts, "file": file, "radii": radii and list(radii)}
        return self._transport.send("POST", "/v1/report", json=request)

    def smoothing_bounds(self, **fields: Any) -> SmoothingAnswer:
        """The radius and the ceilings at a vote rate. `fields` are those of SmoothingQuery."""
        query = parse(SmoothingQuery, fields).model_dump(exclude_none=True)
        return self._transport.call(SmoothingAnswer, "GET", "/v1/bounds/smoothing", params=query)

    def generator_bounds(self, **fields: Any) -> GeneratorLimits:
        """The limits for any classifier with given class shares. `fields` are those of GeneratorQuery."""
        query = parse(GeneratorQuery, fields).model_dump(mode="json")
        return self._transport.call(GeneratorLimits, "POST", "/v1/bounds/generator", json=query)

    def workers(self) -> list[WorkerInfo]:
        return self._transport.call(RootModel[list[WorkerInfo]], "GET", "/v1/workers").root

    def limits(self) -> Limits:
        return read_limits(self._transport)

    def readiness(self) -> Readiness:
        """Whether the service's Redis and storage answer."""
        answer = self._transport.retrying(lambda: self._transport.http.get("/readyz"))
        return self._transport.parse(Readiness, answer.content)

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._transport.send("GET", "/metrics").decode()


def _with_labels(x: Any, y: Any) -> Any:
    if y is not None and (isinstance(x, str | os.PathLike) or stored_id(x)):
        raise InputError("Give y only with an array x; a data file brings its own labels.", field="y")
    return x if y is None else (x, y)


def _label(name: str) -> str:
    """A file's name, which may be any bytes, as an upload's name."""
    return os.fsencode(name).decode(errors="replace")[:256] or "upload"
