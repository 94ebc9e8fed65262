"""The manual's links lead somewhere, and the examples that need no files of the reader's run as printed."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *DOCS]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in DOCS}


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/jobs.md", "python")), names)
    assert len(names["outcome"].rows) == 16
    assert (tmp_path / "result.json").exists()


def test_the_bounds_commands_run():
    commands = re.findall(r"^\$ smoothcert (bounds .*)", "\n".join(map(Path.read_text, PAGES)), re.MULTILINE)
    assert commands
    for command in commands:
        subprocess.run([sys.executable, "-m", "smoothcert.cli.main", *shlex.split(command, comments=True)], check=True)


def test_the_tutorial_runs_and_prints_about_its_table(tmp_path):
    page = ROOT / "docs/tutorial.md"
    for source in blocks(page, "python"):
        (tmp_path / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = ["bash", "-ec", "".join(blocks(page, "sh"))]
    printed = subprocess.run(
        script, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert "Exit code 3" in printed
    lines = r"(?m)^ +([\d.]+) +([\d.]+)% +[\d.]+%$"
    shown, found = (dict(re.findall(lines, text)) for text in (page.read_text(), printed))
    assert list(shown) == list(found) == ["0", "0.25", "0.5", "1"]
    assert all(abs(float(shown[radius]) - float(found[radius])) <= 4 for radius in shown)


def test_the_python_reference_shows_only_names_that_are_held():
    from tests.test_goldens import DOCUMENTED

    shown = set(re.findall(r"(?m)^(?:\| |### )`smoothcert\.([\w.]+)", (ROOT / "docs/python.md").read_text()))
    assert len(shown) > 10
    assert shown <= set(DOCUMENTED.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    for name in re.findall(r"`((?:\w+/)+\w+\.(?:py|lua))`", page.read_text()):
        assert (ROOT / name).exists() or (ROOT / "smoothcert" / name).exists(), name
