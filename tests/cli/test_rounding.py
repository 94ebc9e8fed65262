"""No printed or logged figure claims more than the exact one."""

from typing import get_args

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from smoothcert.cli.tables import cell, describe, table
from smoothcert.jobs.attack.schema import Witness, WitnessQuantile
from smoothcert.jobs.certify.schema import AccuracyPoint, CertifyRow
from smoothcert.jobs.kinds import KINDS
from smoothcert.jobs.predict.schema import PredictRow
from smoothcert.jobs.smoothing_bound.schema import MeanGap, SmoothingBoundRow
from smoothcert.results.rounding import claim_of, claimed_fields
from smoothcert.results.tsv import log_lines
from smoothcert.schemas.base import Request
from smoothcert.schemas.gate import GateAnswer, PairedComparison
from smoothcert.schemas.generator_query import GeneratorLimits
from smoothcert.schemas.preflight import DryRunResult
from smoothcert.schemas.smoothing_query import Ceilings, SmoothingAnswer

seeded = settings(derandomize=True, database=None, deadline=None)
lengths = st.floats(1e-12, 1e9)


def number(text):
    return float(text.replace(",", ""))


def shown_as(schema, name, value):
    return cell(claimed_fields(schema.model_construct(**{name: value}))[name])


@seeded
@given(lengths)
@example(0.24999999)
@example(0.9999999999999999)
def test_certificates_are_rounded_down_and_ceilings_and_witnesses_up(value):
    for field in (
        (CertifyRow, "radius"),
        (KINDS["certify"].result, "average_radius"),
        (CertifyRow, "p_lower"),
        (MeanGap, "certificate"),
    ):
        assert value * 0.999 <= number(shown_as(*field, value)) <= value
    for field in ((Ceilings, "halfspace"), (Witness, "distance"), (SmoothingBoundRow, "p_upper")):
        assert value <= number(shown_as(*field, value)) <= value * 1.001


ANSWERS = [DryRunResult, GateAnswer, PairedComparison, SmoothingAnswer, GeneratorLimits]
ANSWERS += [schema for kind in KINDS.values() for schema in (kind.result, kind.row)]
# What each figure claims, from its schema's own description. `Schema.field` goes before `field`.
CLAIMS = {
    "at least": """radius average_radius largest_radius certified_radius certificate p_lower lower low lower_bound
        accuracy clean_accuracy noisy_accuracy adversarial_accuracy float32_agreement first second converged suprema
        maximum witnessed TransferPoint.estimate fooled_within fooled_within_balanced fooled_within_equal_classes
        both_fooled_within checkerboard_fooled_within average_change changes""",
    "at most": """halfspace wu wu_simple kumar_iid kumar_generalized_gaussian hayes_divergence wu_rx wu_rx_simple r_x
        p_value p_upper p_inside_upper p_needed vote_rates allowance upper high upper_bound error kappa distance
        class_upper_bounds disagreement_upper_bound witness witness_normalized mean_witness estimate plain_estimate
        estimate_normalized latent_estimate latent_estimate_normalized wasserstein_estimate latent_radius
        GeneratorLimits.radius latent_quantile latent_quantile_normalized latent_mean latent_mean_normalized
        latent_mean_equal_classes image_quantile image_mean""",
    "exactly": """sigma alpha alpha_elsewhere confidence quantile exponent tolerance radii p threshold grid_step
        divided_by Normalizer.mean std epsilon consistency_weight momentum weight_decay min_accuracy GateAnswer.radius
        Requirement.radius GateRequirement.radius GateResult.radius values scale tied first_sigma second_sigma
        macer_weight macer_margin macer_beta mix_weight mix_step_size input_range ranges edges guesses run_chances
        stakes shares""",
    "about": """mean quantiles difference disagreement class_probabilities value_range image_norm input_norm mean_norm
        mean_image_norm mean_latent_norm learning_rate loss discriminator_loss spread estimated_seconds
        draws_per_second""",
}
CLAIM_OF = {name: claim for claim, names in CLAIMS.items() for name in names.split()}


def figures_in(annotation, path, owner):
    if annotation is float:
        yield path, owner
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            if (name, name in path) != ("members", True):  # An ensemble's members are no ensembles.
                yield from figures_in(field.annotation, (*path, name), annotation)
    else:
        for argument in get_args(annotation):
            yield from figures_in(argument, path, owner)


@pytest.mark.parametrize("schema", ANSWERS)
def test_every_figure_of_every_answer_is_rounded_in_its_safe_direction(schema):
    for path, owner in figures_in(schema, (schema.__name__,), None):
        setting = issubclass(owner, Request)
        claim = "exactly" if setting else CLAIM_OF.get(f"{owner.__name__}.{path[-1]}") or CLAIM_OF.get(path[-1])
        assert claim, f"Say what {path} claims here, and give it a type from smoothcert.schemas.figures."
        assert setting or claim_of(owner, path[-1]).truth_is == claim, path
        for value in (0.1234001, 0.1234999, 0.1239999, 0.99999949):
            text = shown_as(owner, path[-1], value)
            shown = number(text[:-1]) / 100 if text.endswith("%") else number(text)
            wrong = {"at least": shown - value, "at most": value - shown, "exactly": abs(shown - value), "about": 0}
            assert wrong[claim] < 1e-15, (path, text)
            assert abs(shown - value) <= 1e-3


def test_the_printed_text_knows_whose_figure_it_is():
    def line(schema):
        return describe(
            schema.model_construct(radius=0.12345), [name for name in schema.model_fields if name != "radius"]
        )

    assert [line(schema) for schema in (SmoothingAnswer, GateAnswer, GeneratorLimits)] == [
        [f"radius  {text}"] for text in ("0.1234", "0.12345", "0.1235")
    ]
    assert table([PredictRow.model_construct(p_value=value) for value in (0.0010004, 0.0)])[1:] == [
        "0.001001",
        "  1e-300",
    ]


def test_a_share_is_rounded_towards_what_is_known():
    fields = (AccuracyPoint, "accuracy"), (AccuracyPoint, "lower_bound"), (GateAnswer, "upper_bound")
    assert [shown_as(*field, 0.59999) for field in fields] == ["59.9%", "59.9%", "60.0%"]
    assert shown_as(AccuracyPoint, "accuracy", 0.29) == "29.0%"
    assert shown_as(WitnessQuantile, "upper_bound", 0.5) == "0.5"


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
