"""One report from any jobs and logs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from smoothcert.errors import InputError
from smoothcert.jobs.kind import module_of
from smoothcert.report.curves import Curve
from smoothcert.report.document import Facts, Figure, Report, Section, Table
from smoothcert.report.sections.comparison import comparison_report
from smoothcert.report.sections.provenance import dry_run_report, provenance_section
from smoothcert.report.sources import JobSource
from smoothcert.results.certificates import certificates_in
from smoothcert.results.function import function_facts
from smoothcert.results.saved import SavedJob
from smoothcert.results.wording import counted, given
from smoothcert.schemas.preflight import DryRunResult
from smoothcert.schemas.report import MOST_SOURCES, Log

_NO_GRID = "Robustness of a model built to abuse floating-point rounding, in a result of the first release."


def build(sources: Sequence[SavedJob | JobSource | Log], radii: Sequence[float] | None = None) -> Report:
    """Several certifications share one figure. Other jobs follow, and an attack adds its witnesses where they belong.

    `radii` are those of the accuracy tables. Raises InputError for sources that cannot be shown together.
    """
    if not 1 <= len(sources) <= MOST_SOURCES:
        raise InputError(f"A report takes from 1 to {MOST_SOURCES} jobs and logs, not {len(sources):,}.")
    radii = sorted(set(radii)) if radii else None
    empty = [f"The log {one.name} has only a header." for one in sources if isinstance(one, Log) and not one.radii]
    kept = [JobSource(one) if isinstance(one, SavedJob) else one for one in sources if getattr(one, "radii", True)]
    if not kept:
        raise InputError(f"{' '.join(empty)} There is nothing to report.")
    kept = _told_apart(kept)
    jobs = [one for one in kept if isinstance(one, JobSource)]
    certified = [one for one in jobs if one.certificates()]
    if len(jobs) == len(kept) and len(certified) <= 1:
        head, *others = sorted(jobs, key=lambda one: (not one.certificates(), one.job.result.kind == "attack"))
        report = _alone(head, radii, others)
    else:
        others = [one for one in jobs if not one.certificates()]
        report = comparison_report(_curves(kept), radii, [one.job for one in certified])
        report = replace(
            report,
            functions=[_function(one, f"Function of {_name(one)}") for one in certified],
            notes=[*_unlike(certified), *(f"{_name(one)}: {it}" for one in certified for it in one.job.result.notes)],
            sections=[
                *report.sections,
                *(replace(provenance_section(one), title=f"Provenance of {_name(one)}") for one in certified),
            ],
        )
    for number, other in enumerate(others, 2):
        report = _joined(report, _alone(other, radii, jobs), number)
    if any(not found.figures.stopping.allowance for one in certified for found in certificates_in(one.job)):
        report = replace(report, not_guaranteed=[*report.not_guaranteed, _NO_GRID])
    return replace(report, notes=[*empty, *report.notes])


def _alone(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    kind, result = source.job.request.kind, source.job.result
    if isinstance(result, DryRunResult):
        report = dry_run_report(source, result)
    elif not source.job.rows:
        raise InputError(f"This {kind} result has no rows. Save it again with --save.")
    else:
        report = module_of(kind, "report").report(source, radii, beside)
    sections = [*report.sections, provenance_section(source)]
    return replace(report, functions=[_function(source, "Function")], notes=result.notes, sections=sections)


def _function(source: JobSource, title: str) -> Facts:
    return Facts(title, function_facts(source.job.result.functions))


def _name(source: JobSource, level: int | None = None) -> str:
    levels = certificates_in(source.job)
    found = levels[0] if len(levels) == 1 else None if level is None else levels[level]
    if source.name and len(levels) == 1:
        return source.name
    name = source.name or source.file_name("model", f"models.{level or 0}") or source.job.result.kind
    name += " (sweep)" if len(levels) > 1 and not source.name else ""
    return f"{name}, σ = {given(found.request.sigma)}" if found else name


def _unlike(sources: Sequence[JobSource]) -> list[str]:
    firsts = [certificates_in(source.job)[0] for source in sources]
    samples = {(found.preflight.fingerprint, tuple(row.index for row in found.rows)) for found in firsts}
    return ["The jobs took different inputs, which by itself makes their figures differ."] if len(samples) > 1 else []


def _told_apart(sources: Sequence[JobSource | Log]) -> list[JobSource | Log]:
    """Sources that would share a name get their place in the list after it."""
    names = [one.name if isinstance(one, Log) else _name(one) for one in sources]
    uses = Counter(names)
    return [
        replace(one, name=f"{name} ({number})") if uses[name] > 1 else one
        for number, (one, name) in enumerate(zip(sources, names, strict=True), 1)
    ]


def _curves(sources: Sequence[JobSource | Log]) -> list[Curve]:
    curves = []
    for source in sources:
        if isinstance(source, Log):
            curves.append(Curve.of_log(source))
        else:
            curves += [Curve.of_job(_name(source, at), found) for at, found in enumerate(certificates_in(source.job))]
    if len(curves) > MOST_SOURCES:
        raise InputError(f"These make {counted(len(curves), 'curve')}, and a figure takes {MOST_SOURCES}.")
    return curves


def _joined(report: Report, other: Report, number: int) -> Report:
    """`other` follows as further sections, with `number` after the names of its figures and tables."""
    sections = [Section(f"{other.title}: {other.subject}", [], other.answer)]
    for section in other.sections:
        blocks = [
            replace(block, name=f"{block.name}-{number}") if isinstance(block, Figure | Table) else block
            for block in section.blocks
        ]
        sections.append(replace(section, title=f"{other.title}: {section.title}", blocks=blocks))
    known = [block.facts for block in report.functions]
    further = [replace(one, title=f"{other.title}: {one.title}") for one in other.functions if one.facts not in known]
    return replace(
        report,
        functions=[*report.functions, *further],
        guaranteed=list(dict.fromkeys([*report.guaranteed, *(f"{other.title}: {it}" for it in other.guaranteed)])),
        not_guaranteed=list(
            dict.fromkeys([*report.not_guaranteed, *(f"{other.title}: {it}" for it in other.not_guaranteed)])
        ),
        notes=list(dict.fromkeys([*report.notes, *other.notes])),
        sections=[*report.sections, *sections],
    )
