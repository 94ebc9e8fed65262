"""What a job cannot know is a dash, never a zero, and never a bound."""

import io

from smoothcert.datasets.entry import Entry
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from smoothcert.results.compare import compare
from smoothcert.results.logs import read_log
from smoothcert.results.tsv import log_lines
from smoothcert.results.verify import verify
from smoothcert.schemas.gate import CompareQuery
from tests.support.certified import saved

SHORT, LONG = {"n": 100}, {"n": 2000}
"""At σ = 0.5 they reach 0.75 and 1.35."""


def log_of(job):
    data = "".join(log_lines(job.result.provenance.request, job.rows, job.result)).encode()
    return read_log(Entry("log", len(data), lambda: io.BytesIO(data)))


def test_no_winner_is_named_where_one_job_cannot_reach():
    points = {at.radius: at for at in compare(saved(**SHORT), saved(**LONG), CompareQuery()).certified_accuracy}
    assert points[0.25].p_value is not None
    far = points[1.0]
    assert (far.first, far.difference, far.p_value, far.better) == (None, None, None, None)
    assert far.second > 0.3
    (beyond,) = compare(saved(**SHORT), saved(**LONG), CompareQuery(radii=[9])).certified_accuracy
    assert (beyond.first, beyond.second) == (None, None)


def test_a_log_is_not_said_to_lose_beyond_its_largest_radius():
    assert "At radius 0.05" in build([log_of(saved(**SHORT)), saved(**LONG)], radii=[0.05, 0.76]).answer
    assert "0.76" not in build([log_of(saved(**SHORT)), saved(**LONG)], radii=[0.76]).answer


def test_tables_and_their_exports_have_a_dash():
    report = build([saved(**SHORT), saved(**LONG)], radii=[0.25, 1.0])
    short, long = report.tables["accuracy"].texts()
    assert (short[2], long[2] != "–") == ("–", True)
    assert "At radius 0.25" in report.answer
    assert max(report.figures["accuracy"].series[0].x) <= saved(**SHORT).result.largest_radius
    assert b",0," not in export(report, "accuracy.csv")


def test_a_sweeps_smaller_sigma_has_no_figure_beyond_its_reach():
    job = saved("sweep", sigmas=(0.1, 0.5), radii=(0.1, 1.0))
    small, large = ([point.accuracy for point in level.certified_accuracy] for level in job.result.levels)
    assert (small[2], None in small[:2] + large) == (None, False)
    assert verify(job).verified


def test_a_log_gives_no_bound_on_unseen_data():
    report = build([log_of(saved()), saved()])
    assert [series.band is None for series in report.figures["accuracy"].series] == [True, False]
    assert [row[0] for row in report.tables["lower-bounds"].rows] == [report.tables["accuracy"].rows[1][0]]
    assert "lower-bounds" not in build([log_of(saved())]).tables
