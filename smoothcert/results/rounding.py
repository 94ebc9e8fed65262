"""The direction in which each figure of an answer is rounded, so that the text claims no more than the figure."""

from collections.abc import Callable, Sequence
from functools import partial

from smoothcert.results.wording import DOWN, LEAST_P_VALUE, NEAREST, UP, exact, given, number, percent

Style = Callable[[float], str]

_BY_STYLE: dict[Style, str] = {
    # Certificates, and bounds from below.
    partial(number, rounding=DOWN): """
        radius average_radius largest_radius certified_radius certificate p_lower lower low first second
        fooled_within fooled_within_balanced fooled_within_equal_classes both_fooled_within checkerboard_fooled_within
        witnessed curve.estimate suprema maximum""",
    partial(percent, rounding=DOWN): """
        accuracy lower_bound clean_accuracy noisy_accuracy adversarial_accuracy float32_agreement converged""",
    # Ceilings, witnesses, bounds from above, and what is needed.
    partial(number, rounding=UP): """
        halfspace wu wu_simple kumar_iid kumar_generalized_gaussian hayes_divergence wu_rx wu_rx_simple r_x
        p_upper p_inside_upper p_needed vote_rates allowance upper high kappa class_upper_bounds
        distance witness witness_normalized mean_witness quantiles.upper_bound
        estimate estimate_normalized plain_estimate latent_estimate latent_estimate_normalized wasserstein_estimate
        latent_radius GeneratorLimits.radius latent_quantile latent_quantile_normalized image_quantile image_mean
        latent_mean latent_mean_normalized latent_mean_equal_classes""",
    partial(percent, rounding=UP): "upper_bound disagreement_upper_bound error",
    lambda value: number(max(value, LEAST_P_VALUE), UP): "p_value",
    # Settings.
    exact: """
        sigma sigmas alpha alpha_elsewhere confidence quantile exponent tolerance radii p threshold grid_step divided_by
        normalization.mean std epsilon consistency_weight momentum weight_decay GateAnswer.radius wanted.radius""",
    lambda value: f"{given(100 * value)}%": "min_accuracy",
    # Measurements that bound nothing.
    partial(number, rounding=NEAREST): """
        mean quantiles difference class_probabilities value_range image_norm input_norm mean_norm mean_image_norm
        mean_latent_norm learning_rate loss discriminator_loss spread estimated_seconds draws_per_second""",
    partial(percent, rounding=NEAREST): "disagreement",
}
STYLES = {name: style for style, names in _BY_STYLE.items() for name in names.split()}
"""By a field's name; or by `outer.name` where that name means something else within `outer`."""


def figure(value: float, path: Sequence[str]) -> str:
    """`path` is the names that lead to the figure. The innermost that has a style decides.

    >>> figure(0.59999, ["transfer", "curve", "estimate"]), figure(0.59991, ["mean", "estimate"])
    ('0.5999', '0.6')
    """
    for end in range(len(path), 0, -1):
        if style := STYLES.get(".".join(path[max(end - 2, 0) : end])) or STYLES.get(path[end - 1]):
            return style(value)
    return number(value)
