"""The statistics of a release gate: is certified accuracy on unseen data at least a threshold?"""

from bisect import bisect_left
from dataclasses import dataclass

from smoothcert.theory.confidence import accuracy_lower_bound, lower_bound, upper_bound
from smoothcert.vocabulary import GateVerdict

_MOST_INPUTS = 10**9


@dataclass(frozen=True)
class Decision:
    verdict: GateVerdict
    lower_bound: float
    upper_bound: float


def decide(*, certified: int, inputs: int, min_accuracy: float, alpha: float, confidence: float) -> Decision:
    """A model whose true robust accuracy is under `min_accuracy` passes with probability at most 1 - `confidence`.

    A fail says, with the same confidence, that this procedure certifies less than `min_accuracy` of unseen data.

    >>> decide(certified=300, inputs=500, min_accuracy=0.55, alpha=0.001, confidence=0.95).verdict
    'pass'
    """
    lower = float(accuracy_lower_bound(certified=certified, inputs=inputs, alpha=alpha, confidence=confidence))
    upper = float(upper_bound(votes=certified, draws=inputs, alpha=1 - confidence))
    verdict: GateVerdict = "pass" if lower >= min_accuracy else "fail" if upper < min_accuracy else "inconclusive"
    return Decision(verdict, lower, upper)


def inputs_to_settle(*, share: float, min_accuracy: float, alpha: float, confidence: float) -> int | None:
    """Estimate: the inputs that give a pass or a fail, if `share` of them are certified. None if a billion do not.

    >>> inputs_to_settle(share=1.0, min_accuracy=0.9, alpha=0.001, confidence=0.95)
    29
    """
    rounding = 0 < share < 1  # a whole count may be up to one input on the unhelpful side of the share

    def settles(inputs: int) -> bool:
        fewest, most = max(share * inputs - rounding, 0), min(share * inputs + rounding, inputs)
        return bool(
            lower_bound(votes=fewest, draws=inputs, alpha=1 - confidence) - alpha >= min_accuracy
            or upper_bound(votes=most, draws=inputs, alpha=1 - confidence) < min_accuracy
        )

    needed = 1 + bisect_left(range(1, _MOST_INPUTS + 1), True, key=settles)
    return needed if needed <= _MOST_INPUTS else None
