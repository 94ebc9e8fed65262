"""A gate as CI uses it: exit codes, several requirements, what it insists on, and the files that it writes."""

import hashlib
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree as ET

import click
import httpx2
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import smoothcert
from smoothcert.cli.command import Command
from smoothcert.cli.main import main
from tests.support import halves

HOSTILE = "<img src=x> *a* | [b](http://c.d) `e` \x1b[0m\n# f & www.g.com"
GATE = ("--sigma", 0.25, "--seed", 0)


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def asking(*pairs):
    return [word for radius, share in pairs for word in ("--radius", radius, "--min-accuracy", share)]


def said(outcome):
    return " ".join(outcome.output.split())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return halves.write_files(tmp_path_factory.mktemp("gate"), 600)


@pytest.fixture(scope="module")
def result(files):
    path, about = files[0].with_name("result.json"), ("--name", HOSTILE, "--metadata", f"commit={HOSTILE}")
    assert run("certify", *files, *GATE, "--n", 500, "--save", path, *about, "--metadata", "run=7").exit_code == 0
    return path


@pytest.fixture(params=["here", "on a service"])
def where(request):
    return () if request.param == "here" else ("--url", request.getfixturevalue("service").url)


@pytest.mark.parametrize(
    ("pairs", "code"),
    [
        ([(0.25, 0.55)], 0),
        ([(0.25, 0.85)], 3),
        ([(0.1, 0.99), (0.05, 0.5)], 3),
        ([(0.05, 0.5), (0.1, 0.99)], 3),
        ([(0.05, 0.5), (0.25, 0.5)], 0),
    ],
)
def test_every_requirement_must_hold(files, result, where, pairs, code, tmp_path):
    for words in ([result], [*files, *GATE]):
        outcome = run("gate", *words, *asking(*pairs), *where, "--junit", tmp_path / "gate.xml", "--json")
        assert outcome.exit_code == code
        assert json.loads(outcome.stdout)["verdict"] == ("fail" if code else "pass")
        cases = ET.parse(tmp_path / "gate.xml").findall("testsuite/testcase")
        assert [case.find("failure") is not None for case in cases] == [share > 0.8 for _, share in pairs]


def test_what_is_left_open_is_an_error_in_junit_and_no_pass(files, tmp_path):
    outcome = run("gate", *files, *GATE, *asking((0.25, 0.1), (0.25, 0.7)), "--junit", tmp_path / "gate.xml")
    assert outcome.exit_code == 4
    assert "The data has run out" in said(outcome)
    suite = ET.parse(tmp_path / "gate.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "0", "1"]


@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        (["--radius", 0.1, "--radius", 0.2, "--min-accuracy", 0.1], 2, "one min_accuracy for each radius"),
        ([], 2, "Give --radius and --min-accuracy"),
        ([*asking((0.1, 0.1)), "--dry-run"], 4, "dry run"),
        ([*asking((0.1, 0.1)), "--detach"], 2, "cannot be detached"),
        ([*asking((0.1, 0.1)), "--count", 100], 2, "--random --count N"),
        ([*asking((0.1, 0.1)), "--count", 100, "--random"], 0, "pass"),
        ([*asking((0.1, 0.1), (0.2, 0.1)), "--rows"], 2, "use --save"),
    ],
)
def test_nothing_but_a_pass_exits_with_0(files, words, code, text):
    outcome = run("gate", *files, *GATE, *words)
    assert (outcome.exit_code, text in said(outcome)) == (code, True)


@pytest.mark.parametrize("words", [["--noise", "laplace"], ["--count", 5], ["--rows"], ["--device", "cpu"]])
def test_a_finished_job_takes_no_option_that_it_would_ignore(result, words):
    assert run("gate", result, *asking((0, 0.1)), *words).exit_code == 2


def test_an_earlier_pass_does_not_outlive_a_refusal_or_a_dry_run(files, tmp_path):
    junit, markdown = tmp_path / "gate.xml", tmp_path / "gate.md"
    words = ["gate", *files, *GATE, *asking((0.1, 0.1)), "--junit", junit, "--markdown", markdown]
    for further, cause in (
        (["--count", 100], "no fair sample"),
        (["--dry-run"], "dry run"),
        (["--tsv", "x"], "did not finish"),
    ):
        assert (run(*words).exit_code, "**pass**" in markdown.read_text()) == (0, True)
        assert run(*words, *further).exit_code
        assert "**pass**" not in markdown.read_text()
        assert cause in ET.parse(junit).find(".//error").get("message")


def test_several_requirements_are_saved_one_by_one_under_one_seed(files, tmp_path):
    words = [*asking((0.1, 0.1), (0.25, 0.95)), "--save", tmp_path / "gate.json", "--json"]
    answer = json.loads(run("gate", *files, "--sigma", 0.25, *words).stdout)
    again = [run("gate", tmp_path / f"gate_{number}.json", "--json") for number in (1, 2)]
    assert [(one.exit_code, json.loads(one.stdout)["seed"]) for one in again] == [
        (0, answer["seed"]),
        (3, answer["seed"]),
    ]
    assert answer["dataset_sha256"] == hashlib.sha256(files[1].read_bytes()).hexdigest()


def test_no_output_replaces_the_result(result):
    assert run("gate", result, *asking((0, 0.1)), "--markdown", result).exit_code == 2


def test_a_saved_gate_is_asked_its_own_question(files, tmp_path):
    assert run("gate", *files, *GATE, *asking((0.25, 0.85)), "--save", tmp_path / "gate.json").exit_code == 3
    assert run("gate", tmp_path / "gate.json").exit_code == 3
    assert run("verify", tmp_path / "gate.json", *files, "--replay", 1000).exit_code == 0


def test_a_result_edited_by_hand_does_not_pass(result, tmp_path):
    document = json.loads(result.read_text())
    for row in document["rows"]:
        row.update(prediction=row["label"], radius=0.25)
    (edited := tmp_path / "edited.json").write_text(json.dumps(document))
    outcome = run("gate", edited, *asking((0.25, 0.9)))
    assert outcome.exit_code == 4
    assert "changed or damaged" in said(outcome)


def test_a_gate_insists_on_the_model_the_norm_and_sigma(files, result):
    digest = hashlib.sha256(files[0].read_bytes()).hexdigest()
    function = json.loads(result.read_text())["result"]["functions"][0]["sha256"][:16]
    right = ["--sigma", 0.25, "--norm", "l2", "--model-sha256"]
    for known_as in (digest, digest.upper(), function):
        assert run("gate", result, *asking((0, 0.1)), *right, known_as).exit_code == 0
        assert run("gate", *files, *asking((0, 0.1)), *right, known_as).exit_code == 0
    for wrong in (["--sigma", 0.5], ["--norm", "linf"], ["--model-sha256", digest[::-1]]):
        outcome = run("gate", result, *asking((0, 0.1)), *wrong)
        assert (outcome.exit_code, f"not {wrong[1]}" in said(outcome)) == (4, True)
    assert run("gate", result, *asking((0, 0.1)), "--model-sha256", "").exit_code == 2


def test_the_record_has_the_date_and_the_users_words_as_text(result, tmp_path):
    junit, markdown = tmp_path / "gate.xml", tmp_path / "gate.md"
    answer = json.loads(
        run("gate", result, *asking((0, 0.1)), "--junit", junit, "--markdown", markdown, "--json").stdout
    )
    assert (answer["name"], answer["metadata"]) == (HOSTILE, {"commit": HOSTILE, "run": "7"})
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(answer["date"])).total_seconds() < 3600
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")
    recorded = {one.get("name"): one.get("value") for one in ET.parse(junit).iter("property")}
    assert (recorded["metadata.commit"], recorded["model SHA-256"]) == (shown, answer["model_sha256"])
    tokens = [token for token in MarkdownIt().enable("table").parse(markdown.read_text()) if token.children]
    cells = [[(child.type, child.content) for child in token.children] for token in tokens]
    assert cells.count([("text", shown)]) == 2


def commands(command, context):
    if not isinstance(command, click.Group):
        yield command
        return
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), context)


def test_no_command_drops_a_repeated_option():
    found = list(commands(main, click.Context(main)))
    assert len(found) > 30
    for command in found:
        assert isinstance(command, Command), command.name
        for option in (one for one in command.params if isinstance(one, click.Option)):
            if not (option.multiple or option.is_flag):
                with pytest.raises(click.UsageError, match="more than once"):
                    command.make_context(command.name, [option.opts[0], "1", f"{option.opts[-1]}=2"])


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--progress", "--no-progress"], 2),
        (["--metadata", "a=1", "--metadata", "a=2"], 2),
        (["--metadata", "a"], 2),
        (["--file-option", "model.normalize=none", "--file-option", "model.normalize=mnist"], 2),
        (["--sigma", 0.25, "--json", "--json"], 0),
    ],
)
def test_other_repeats(files, words, code):
    assert run("certify", *files, *GATE, "--dry-run", *words).exit_code == code


def test_over_http(service, files):
    with smoothcert.Client(service.url) as client, httpx2.Client(base_url=service.url) as http:
        passed = client.gate(*files, min_accuracy=0.5, name="nightly", metadata={"commit": "4f2a"}, **halves.SETTINGS)
        assert passed
        failed = client.gate(*files, min_accuracy=0.9, **halves.SETTINGS)
        assert not any([failed, failed.result, *client.jobs.gate(failed.id).requirements])
        assert [run("jobs", "get", one.id, "--wait", "--url", service.url).exit_code for one in (passed, failed)] == [
            0,
            3,
        ]
        twice = json.dumps(failed.job.request)[:-1] + ', "min_accuracy": 0.1}'
        assert http.post("/v1/jobs", content=twice).json()["field"] == "min_accuracy"
        answer = client.jobs.gate(passed.id)
        assert (answer.verdict, answer.name, answer.draws) == ("pass", "nightly", passed.result.draws)
        id = client.certify(*files, sigma=0.25, n=300).id
        asked = f"/v1/jobs/{id}/gate?radius=0.1&min_accuracy=0.99&radius=0.05&min_accuracy=0.5"
        assert http.get(asked).json()["verdict"] == "fail"
        assert not client.jobs.gate(id, radius=[0.1, 0.05], min_accuracy=[0.99, 0.5])
        for path in (f"{asked}&confidence=0.99&confidence=0.5", "/v1/jobs?limit=1&limit=2", f"/v1/jobs/{id}/gate"):
            assert http.get(path).status_code == 422
        assert http.post("/v1/models?normalize=none&normalize=mnist", content=b"x").json()["field"] == "normalize"
        unfair = client.submit(
            "gate", model=files[0], dataset=files[1], min_accuracy=0, select={"count": 99}, **halves.SETTINGS
        )
        assert "fair sample" in client.jobs.gate(client.jobs.wait(unfair.id).id).reason


def test_the_manuals_pytest_example_passes_and_can_fail(tmp_path):
    page = (Path(__file__).parents[2] / "docs/gate.md").read_text()
    source = page.partition("```python\n# test_release.py\n")[2].partition("```")[0]
    (tmp_path / "test_release.py").write_text(source)
    (tmp_path / "test_too_much.py").write_text(source.replace("min_accuracy=0.7", "min_accuracy=0.95"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in printed
    assert "no number of draws would certify 95%" in printed
