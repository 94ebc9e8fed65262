"""One answer from several requirements, and its forms for a CI system: JUnit XML and Markdown."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree as ET

from smoothcert.jobs.gate.schema import GateResult
from smoothcert.results.function import function_facts
from smoothcert.results.wording import DOWN, NORMS, UP, given, percent, printable
from smoothcert.schemas.base import Result
from smoothcert.schemas.gate import GateAnswer, GateRequirement
from smoothcert.vocabulary import GateVerdict

_WORST_FIRST = ("fail", "inconclusive", "pass")
_JUNIT_TAGS: dict[GateVerdict, str] = {"fail": "failure", "inconclusive": "error"}
"""Never `skipped`, which CI systems show as green."""


def answer_of(requirements: Sequence[GateRequirement], confidence: float, result: Result | None) -> GateAnswer:
    """It passes only if all do. So a false pass needs the false pass of one that is untrue, and costs no confidence."""
    deciding = min(requirements, key=lambda one: _WORST_FIRST.index(one.verdict))
    answer = GateAnswer(**dict(deciding), confidence=confidence, requirements=list(requirements))
    if result is None or (provenance := result.provenance) is None:
        return answer
    about = {name: provenance.request.get(name) for name in ("noise", "norm", "sigma", "seed", "name", "metadata")}
    about |= {f"{field}_sha256": one.sha256 for field, one in provenance.files.items() if field in ("model", "dataset")}
    return answer.model_copy(
        update=about | {"function": result.function, "date": provenance.date, "notes": result.notes}
    )


def unanswered(radius: float, min_accuracy: float, reason: str) -> GateRequirement:
    return GateRequirement(verdict="inconclusive", reason=reason, radius=radius, min_accuracy=min_accuracy)


def answer_of_jobs(results: Sequence[GateResult]) -> GateAnswer:
    """Of `gate` jobs that have just run, and that differ only in their requirement."""
    shared = GateRequirement.model_fields.keys() & GateResult.model_fields.keys()
    requirements = [GateRequirement(**{name: getattr(result, name) for name in shared}) for result in results]
    return answer_of(requirements, results[0].confidence, results[0])


def _asked(answer: GateAnswer, one: GateRequirement) -> str:
    norm = f"{NORMS[answer.norm]} " if answer.norm else ""
    norm = f"scaled {norm}" if answer.function and answer.function.scales else norm
    return f"at least {given(100 * one.min_accuracy)}% at {norm}radius {given(one.radius)}"


def _record(answer: GateAnswer) -> dict[str, str]:
    facts = {
        "name": answer.name,
        "date": answer.date and answer.date.isoformat(),
        "model SHA-256": answer.model_sha256,
        "dataset SHA-256": answer.dataset_sha256,
        "seed": answer.seed,
        "noise": answer.noise,
        "sigma": answer.sigma and given(answer.sigma),
        "confidence": given(answer.confidence),
        **(function_facts([answer.function]) if answer.function else {}),
        **{f"metadata.{name}": value for name, value in (answer.metadata or {}).items()},
    }
    return {printable(name): printable(str(value)) for name, value in facts.items() if value is not None}


def as_junit(answer: GateAnswer) -> str:
    """A test case for each requirement. One that is left open is an error."""
    verdicts = [one.verdict for one in answer.requirements]
    suite = ET.Element("testsuite", name=printable(answer.name or "smoothcert gate"), tests=str(len(verdicts)))
    suite.attrib |= {f"{tag}s": str(verdicts.count(verdict)) for verdict, tag in _JUNIT_TAGS.items()}
    if answer.date:
        suite.set("timestamp", f"{answer.date:%Y-%m-%dT%H:%M:%S}")
    properties = ET.SubElement(suite, "properties")
    for name, value in _record(answer).items():
        ET.SubElement(properties, "property", name=name, value=value)
    for one in answer.requirements:
        case = ET.SubElement(suite, "testcase", classname="smoothcert.gate", name=_asked(answer, one))
        if one.verdict in _JUNIT_TAGS:
            ET.SubElement(case, _JUNIT_TAGS[one.verdict], type=one.verdict, message=printable(one.reason))
        ET.SubElement(case, "system-out").text = "\n".join(map(printable, [one.reason, *answer.notes]))
    root = ET.Element("testsuites")
    root.append(suite)
    ET.indent(root)
    return ET.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def as_markdown(answer: GateAnswer) -> str:
    lines = [f"## Release gate: {answer.verdict}", ""]
    lines += ["| Requirement | Verdict | At least | At most | Inputs | Draws |", "|---|---|---|---|---|---|"]
    for one in answer.requirements:
        bounds = (one.lower_bound, DOWN), (one.upper_bound, UP)
        cells = [_asked(answer, one), f"**{one.verdict}**"]
        cells += ["–" if bound is None else percent(bound, rounding) for bound, rounding in bounds]
        cells += ["–" if count is None else f"{count:,}" for count in (one.inputs, one.draws)]
        lines.append(f"| {' | '.join(cells)} |")
    sentences = dict.fromkeys([*(one.reason for one in answer.requirements), *answer.notes])
    lines += ["", *(f"- {_as_text(sentence)}" for sentence in sentences), "", "| Record | |", "|---|---|"]
    lines += [f"| {_as_text(name)} | {_as_text(value)} |" for name, value in _record(answer).items()]
    return "\n".join(lines) + "\n"


def _as_text(text: str) -> str:
    r"""Markdown shows it as it is.

    >>> print(_as_text("<b>a|b</b> [x](y), 5.0%"))
    \<b\>a\|b\</b\> \[x\](y), 5.0%
    """
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=\S)|(?<=www)\.|^[-+]", lambda found: "\\" + found[0], printable(text))
