"""`smoothcert report`."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smoothcert.cli.fields import SchemaCommand, given_fields, options_for
from smoothcert.cli.options import Output, load_job, service_options
from smoothcert.cli.results import remark
from smoothcert.cli.tables import facts_lines, wrapped
from smoothcert.errors import InputError, NotFoundError
from smoothcert.report.document import Report
from smoothcert.report.exports import FIGURE_FORMS, MEDIA_TYPES, TABLE_FORMS, aligned, export, file_names
from smoothcert.report.sources import JobSource
from smoothcert.schemas.faults import parse
from smoothcert.schemas.report import BUNDLE, PAGE, Log, ReportQuery

if TYPE_CHECKING:
    from smoothcert.client import Client

_PRINTED_ROWS = 64


@click.command("report", cls=SchemaCommand, params=[*options_for(ReportQuery)])
@click.argument("sources", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=Output(),
    multiple=True,
    help="Write this file: the report (.html), everything (.zip), a figure (.svg, .pdf) or a table (.csv, .md, .tex). "
    "That is the figure or table of the file's name, or else the first.",
)
@click.option("--export", "folder", type=Output(folder=True), help="Write the report and every figure and table here.")
@click.option("--name", "names", multiple=True, help="What to call a source. Give one for each, in order.")
@click.option(
    "--files",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with a saved result's pictures, as written by its job's --files.",
)
@service_options
def command(
    sources: tuple[str, ...],
    outputs: tuple[Path, ...],
    folder: Path | None,
    names: tuple[str, ...],
    files: Path | None,
    service: "Client | None",
    **values: Any,
) -> None:
    """Write a report as one HTML file, and print its answer and first table.

    Each of SOURCES is a saved result, a job's id on the service, or a log in the format of Cohen et al. (2019).
    Certifications and logs share one figure. Without --output or --export, it writes a new report.html here.
    """
    from smoothcert.report.compose import build

    query = parse(ReportQuery, given_fields(values))
    if names and len(names) != len(sources):
        raise InputError(f"There are {len(names)} names for {len(sources)} sources. Give --name once for each.")
    paths = [Path(source).expanduser() for source in sources]
    opened = [
        _open(source, name, short, files, service)
        for source, name, short in zip(sources, names or [None] * len(sources), _short_names(paths), strict=True)
    ]
    report = build(opened, query.radii)
    wanted = {path: _file_for(path, report) for path in outputs}
    wanted |= {folder / name: name for name in file_names(report)} if folder else {}
    wanted = wanted or {_unused(): PAGE}
    for path in wanted:
        if path.exists() and any(source.exists() and source.samefile(path) for source in paths):
            raise InputError(f"{path} is one of the sources, and would be overwritten. Choose another name.")
    if folder:
        folder.mkdir(exist_ok=True)
    for path, name in wanted.items():
        path.write_bytes(export(report, name))
    click.echo("\n".join(_summary(report)))
    remark(f"Wrote {len(wanted)} files." if folder else f"Wrote {', '.join(map(str, wanted))}.")


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name; or its path below the common folder, since runs often differ only in their folders."""
    if len({path.name for path in paths}) == len(set(paths)):
        return [path.name for path in paths]
    common = os.path.commonpath([path.absolute().parent for path in paths])
    return [path.absolute().relative_to(common).as_posix() for path in paths]


def _open(source: str, name: str | None, short: str, files: Path | None, service: "Client | None") -> JobSource | Log:
    from smoothcert.datasets.entry import on_disk
    from smoothcert.results.logs import read_log

    path = Path(source).expanduser()
    if path.exists() and not path.is_file():
        raise InputError(f"{source} is not a regular file. For the logs in a folder, give {path / '*'}.")
    if not path.exists():
        return JobSource(load_job(source, service), name, partial(_job_file, service, source))
    with path.open("rb") as file:
        is_json = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    if is_json:
        return JobSource(load_job(source, service), name, partial(_saved_file, files))
    return read_log(on_disk(path, name or short))


def _job_file(service: "Client | None", id: str, name: str) -> bytes | None:
    try:
        return service.jobs.file(id, name) if service else None
    except NotFoundError:
        return None


def _saved_file(folder: Path | None, name: str) -> bytes | None:
    """A saved result names its pictures, and may not name any outside the folder."""
    return next((path.read_bytes() for path in folder.iterdir() if path.name == name), None) if folder else None


def _file_for(path: Path, report: Report) -> str:
    form = path.suffix.removeprefix(".").lower()
    if form not in MEDIA_TYPES:
        raise InputError(f"{path.name} must end in one of .{', .'.join(MEDIA_TYPES)}.", field="output")
    if form not in (*FIGURE_FORMS, *TABLE_FORMS):
        return PAGE if form == "html" else BUNDLE
    what, stems = ("figure", list(report.figures)) if form in FIGURE_FORMS else ("table", list(report.tables))
    if not stems:
        raise InputError(f"This report has no {what} for {path.name}.", field="output")
    return f"{path.stem if path.stem in stems else stems[0]}.{form}"


def _unused() -> Path:
    paths = (Path(PAGE if number == 1 else f"report-{number}.html") for number in count(1))
    return next(path for path in paths if not path.exists())


def _summary(report: Report) -> list[str]:
    lines = [line for block in report.functions for line in facts_lines(block.title, block.facts)]
    lines += wrapped(report.answer)
    if (table := next(iter(report.tables.values()), None)) and len(table.rows) <= _PRINTED_ROWS:
        lines += ["", *("  ".join(line).rstrip() for line in aligned(table))]
    return lines + [line for note in report.notes for line in ("", *wrapped(note))]
