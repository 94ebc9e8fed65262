"""What the papers' scripts share: their options, a service, its jobs, and a folder of figures and tables."""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from matplotlib.figure import Figure

from smoothcert.client import Client, Finished
from smoothcert.errors import SmoothcertError
from smoothcert.worker.service import run_service


@dataclass(frozen=True)
class Experiment:
    client: Client
    training: str
    test: str
    """The ids of the two datasets."""
    full: bool
    """The paper's setting, and not the small one."""
    out: Path

    def run(self, kind: str, **fields: Any) -> Finished[Any, Any]:
        """A job whose files are ids, at seed 0 unless told. One that the script began within a day is taken up."""
        fields = {"seed": 0, **fields}
        digest = hashlib.sha256(json.dumps([kind, fields], sort_keys=True).encode()).hexdigest()
        jobs = (self.client.submit(kind, idempotency_key=f"{digest}-{n}", **fields) for n in itertools.count())
        job = next(job for job in jobs if job.status not in ("failed", "canceled"))
        return Finished(self.client.jobs, self.client.jobs.wait(job.id))

    def train(self, name: str, **fields: Any) -> str:
        """The id of a model trained on the training set. `fields` are those of the `train` job."""
        result = self.run("train", dataset=self.training, name=name, **fields).result
        figures = result.last_epoch.model_dump(exclude={"index", "epoch", "steps", "learning_rate"}, exclude_none=True)
        click.echo(f"{name}: " + ", ".join(f"{key.replace('_', ' ')} {value:.3f}" for key, value in figures.items()))
        return str(result.model)

    def figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.out / f"{name}.png", dpi=100, bbox_inches="tight")
        click.echo(f"Wrote {self.out / name}.png")

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a Markdown table, and keep it in the folder."""
        lines = [header, ["---"] * len(header), *rows]
        text = "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)
        (self.out / f"{name}.md").write_text(text, encoding="utf-8")
        click.echo(f"\n{text}")


def _cell(value: object) -> str:
    return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def script(body: Callable[[Experiment], None]) -> click.Command:
    """The command that runs `body`, whose docstring is its help."""
    data = click.Path(exists=True, path_type=Path)

    @click.command(help=body.__doc__)
    @click.argument("training", type=data)
    @click.argument("test", type=data, required=False)
    @click.option("--full", is_flag=True, help="The paper's setting, which needs a GPU.")
    @click.option("--url", help="A running service. Without it, one is started, and keeps its data in OUT/service.")
    @click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="experiments", show_default=True)
    def command(training: Path, test: Path | None, full: bool, url: str | None, out: Path) -> None:
        began = time.monotonic()
        out.mkdir(parents=True, exist_ok=True)
        try:
            with ExitStack() as stack:
                if url is None:
                    log = stack.enter_context((out / "service.log").open("ab"))
                    url = stack.enter_context(run_service(out / "service", workers=1, output=log)).url
                client = stack.enter_context(Client(url))
                # Without TEST, TRAINING holds both splits, as a folder of IDX files or CIFAR-10's archive does.
                parts = [(training, None), (test, None)] if test else [(training, "train"), (training, "test")]
                first, second = (client.upload_dataset(path, split=split).id for path, split in parts)
                body(Experiment(client, first, second, full, out))
        except SmoothcertError as error:
            raise click.ClickException(str(error)) from error
        click.echo(f"Finished in {(time.monotonic() - began) / 60:.1f} minutes.")

    return command
