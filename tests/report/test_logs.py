"""Other tools' logs: Cohen's published tables, every real spelling, and what must be refused."""

import csv
import io
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothcert.cli.main import main
from smoothcert.datasets.entry import Entry
from smoothcert.errors import InputError
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from smoothcert.results.logs import read_log
from smoothcert.results.tsv import log_lines
from smoothcert.schemas.report import Log
from tests.support import certified
from tests.support.shared import shared

# The tables of Cohen, Rosenfeld and Kolter (2019): each σ's certified accuracy, in hundredths, at each radius.
PUBLISHED = {
    "cifar10": (
        [0.25, 0.5, 0.75, 1.0, 1.25, 1.5],
        {
            "0.12": [59, 0, 0, 0, 0, 0],
            "0.25": [60, 43, 27, 0, 0, 0],
            "0.50": [55, 41, 32, 23, 15, 9],
            "1.00": [39, 34, 28, 22, 17, 14],
        },
    ),
    "imagenet": (
        [0.5, 1.0, 1.5, 2.0, 2.5, 3.0],
        {"0.25": [49, 0, 0, 0, 0, 0], "0.50": [46, 37, 29, 0, 0, 0], "1.00": [38, 33, 26, 19, 15, 12]},
    ),
}
HEADER = "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"
CLEAN = (
    HEADER + "0\t3\t3\t0.378\t1\t15.4\n20\t7\t-1\t0.0\t0\t15.6\n40\t4\t0\t7.11e-05\t0\t15.5\n60\t1\t1\t1.234\t1\t15\n"
)


def cells(change):
    """The spelling that changes each row's cells; `change` also gets the running total of `correct`."""

    def spell(text):
        head, *rows = (line.split("\t") for line in text.splitlines())
        totals = [sum(int(row[4]) for row in rows[: place + 1]) for place in range(len(rows))]
        return "".join("\t".join(row) + "\n" for row in (head, *map(change, rows, totals)))

    return spell


SPELLINGS = {
    "as published": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte order mark, no last newline": lambda text: "\ufeff" + text.rstrip(),
    "blank lines and a title": lambda text: "Results of run 4\n\n" + text.replace("\n", "\n\n"),
    "time as a duration": cells(lambda row, _: [*row[:5], "1 day, 0:02:28.472100"]),
    "time in seconds": cells(lambda row, _: [*row[:5], "15.4"]),
    "exponents": cells(lambda row, _: [*row[:3], f"{float(row[3]):.3e}", *row[4:]]),
    "running total": cells(lambda row, total: [*row[:4], str(total), row[5]]),
    "tensors": cells(lambda row, _: [row[0], f"tensor({row[1]}, device='cuda:0')", f"{row[2]}.0", *row[3:]]),
    "commas": lambda text: text.replace("\t", ","),
    "spaces": lambda text: text.replace("\t", "   "),
    "decimal commas": lambda text: text.replace("\t", ";").replace(".", ","),
    "no header": lambda text: text.partition("\n")[2],
    "header again": lambda text: text.replace("\n40\t", f"\n{HEADER}40\t"),
    "other names and order": lambda text: "".join(
        "\t".join(line.split("\t")[::-1]) + "\n" for line in text.replace("predict", "Prediction").splitlines()
    ),
}


def read(text):
    data = text if isinstance(text, bytes) else text.encode()
    return read_log(Entry("run", len(data), lambda: io.BytesIO(data)))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("dataset", PUBLISHED)
def test_cohens_logs_give_cohens_tables(dataset, spelling, tmp_path):
    radii, table = PUBLISHED[dataset]
    for sigma in table:
        text = shared(f"logs/{dataset}_sigma_{sigma}").read_text()
        (tmp_path / sigma).write_bytes(SPELLINGS[spelling](text).encode())
    out = tmp_path / "table.csv"
    run = CliRunner().invoke(main, ["report", *(str(tmp_path / sigma) for sigma in table), "-o", str(out)])
    assert run.exit_code == 0, run.output
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert {row["Run"]: [round(100 * float(row[f"r = {r:g}"])) for r in radii] for row in rows} == table


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(spelling):
    assert read(SPELLINGS[spelling](CLEAN)) == Log("run", [3, 7, 4, 1], [3, None, 0, 1], [0.378, 0, 7.11e-05, 1.234])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "80\t2\t2\t7.11", "6 cells on line 6 of 'run', and found 4"),
        (CLEAN + "80\t2\t2\t0.5\t1\t15100\t2\t2\t0.5\t1\t15\n", "on line 6 of 'run', and found 11"),
        (CLEAN + "Traceback (most recent call last):\n", "line 6"),
        (CLEAN + "20\t7\t7\t0.5\t1\t15\n", "on line 6 of 'run' is on line 3 too"),
        (CLEAN.replace("1.234", "1,234"), "line 5 of 'run' has a comma, and that on line 2 a point"),
        *((CLEAN.replace("1.234", bad), "radius on line 5") for bad in ("nan", "inf", "1e999", "-0.5", "True", "")),
        (CLEAN.replace("\t4\t", "\t4.5\t"), "label on line 4"),
        (CLEAN.replace("\t-1\t", "\tcat\t"), "predict on line 3"),
        (CLEAN.replace("\t7\t", "\t-1\t"), "label on line 3 of 'run' is -1"),
        ("idx\tlabel\tpredict\tcorrect\ttime\n0\t1\t1\t1\t2\n", "line 1 of 'run' has no column radius"),
        (CLEAN.replace("time", "radius"), "two columns radius"),
        ("80\t2\t2\t0.5\t1\t15\n" + CLEAN, "row on line 1 of 'run', above the header"),
        ("0\t3\t0.378\t3\t1\t15.4\n", "Line 1 of 'run' is not the header"),
        ("", "lacks the header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_malformed_log_names_its_line(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


def test_an_abstention_is_never_correct_even_without_labels():
    report = build([read(HEADER + "0\t-1\t-1\t0.9\t1\t1\n1\t-1\t2\t0.5\t0\t1\n")], [0, 0.5, 0.75])
    assert report.tables["accuracy"].rows == [["run", 0.5, 0.5, 0, 0.25, 2]]
    assert report.figures["accuracy"].y.label == "Share certified"


def test_a_log_with_only_a_header_is_left_out_with_a_note():
    report = build([read(HEADER), read(CLEAN)])
    assert len(report.tables["accuracy"].rows) == 1
    assert report.notes == ["The log run has only a header."]
    with pytest.raises(InputError, match="only a header"):
        build([read(HEADER)])


@pytest.mark.parametrize("row", ["3\t-1\t0", "3\t2\t0.5", "3\t3\t5e-324", "3\t3\t1e12"])
def test_a_log_of_one_extreme_row_is_drawn(row):
    assert b"<svg" in export(build([read(f"{HEADER}0\t{row}\t1\t1\n")]))


def test_our_own_log_gives_the_jobs_table():
    job = certified.saved()
    log = read("".join(log_lines(job.result.provenance.request, job.rows, job.result)))
    points = job.result.certified_accuracy
    ours, theirs = build([job, log], [point.radius for point in points]).tables["accuracy"].rows
    assert ours[1:-2] == theirs[1:-2] == [point.accuracy for point in points]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN)))
def test_a_log_cut_anywhere_is_refused_or_read_truly(length):
    try:
        log = read(CLEAN[:length])
    except InputError:
        return
    assert log.radii == read(CLEAN).radii[: len(log.radii)]
