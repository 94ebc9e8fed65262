"""No printed or logged figure claims more than the exact one."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from smoothcert.cli.tables import cell, table
from smoothcert.report.tsv import log_lines
from smoothcert.schemas.certify import CertifyRow

seeded = settings(derandomize=True, database=None, deadline=None)
lengths = st.floats(1e-12, 1e9)


def number(text):
    return float(text.replace(",", ""))


@seeded
@given(lengths)
@example(0.24999999)
@example(0.9999999999999999)
def test_certificates_are_rounded_down_and_ceilings_and_witnesses_up(value):
    for path in (("radius",), ("average_radius",), ("p_lower",), ("mean", "certificate")):
        assert value * 0.999 <= number(cell(value, path)) <= value
    for path in (("at_p_lower", "ceilings", "halfspace"), ("witnesses", "latent", "distance"), ("p_upper",)):
        assert value <= number(cell(value, path)) <= value * 1.001


def test_a_share_is_rounded_towards_what_is_known():
    assert [cell(0.59999, (name,)) for name in ("accuracy", "lower_bound", "upper_bound")] == [
        "59.9%",
        "59.9%",
        "60.0%",
    ]
    assert cell(0.29, ("accuracy",)) == "29.0%"
    assert cell(0.5, ("witnesses", "latent", "quantiles", "upper_bound")) == "0.5"


@seeded
@given(lengths)
@example(0.24999999)
def test_a_logged_radius_is_rounded_down(radius):
    row = CertifyRow.model_construct(index=7, label=None, prediction=2, radius=radius, draws=10, selection_draws=1)
    _, line = log_lines({"kind": "certify", "sigma": 1}, [row], None)
    index, label, prediction, logged, correct, _ = line.split("\t")
    assert (index, label, prediction, correct) == ("7", "-1", "2", "0")
    assert radius * (1 - 1e-5) <= float(logged) <= radius


def test_a_name_cannot_drive_the_terminal():
    assert table([{"name": "a\x1b[2J\nb σ"}]) == ["name", r"a\x1b[2J\nb σ"]
