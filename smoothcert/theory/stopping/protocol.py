"""What a stopping rule offers. A rule sees only counts, and keeps no state between calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from smoothcert.theory.stopping.guided import GuidedRule

Stopped = Literal["all_draws", "all_radii", "tolerance", "futile", "wrong_class", "unconfirmed"]
"""Why sampling ended.

- `all_draws`: n draws were taken.
- `all_radii`: every requested radius passed.
- `tolerance`: little radius was left to gain.
- `futile`: the next radius, which is 0 if nothing is certified, would hardly pass within n draws.
- `wrong_class`: the chosen class is not the label, and is certified at radius 0.
- `unconfirmed`: the chosen class is not the label, and a short look did not certify it. Not an abstention.
"""


class Look(NamedTuple):
    """The chosen class had `votes` among the first `draws` estimation draws."""

    draws: int
    votes: int


class GuidedCounts(NamedTuple):
    """For each stratum: the draws that were proposed, those of them that the model ran on, and its misses there."""

    proposed: tuple[int, ...]
    run: tuple[int, ...]
    missed: tuple[int, ...]


@dataclass(frozen=True)
class Wager:
    """How guided draws test one radius."""

    guesses: tuple[float, ...]
    """For each stratum: its rate of misses. A wrong guess cannot make a certificate false."""
    run_chances: tuple[float, ...]
    """For each stratum: the chance that the model runs on a draw that is proposed there."""
    stakes: tuple[float, ...]
    shares: tuple[float, ...]
    """Of the first wealth, for each of the `stakes`."""


@dataclass(frozen=True)
class Verdict:
    """Certificate, if `certified`: the vote rate is above `p_lower`, except with probability alpha."""

    certified: bool
    p_lower: float
    radius: float
    stopped: Stopped


@dataclass(frozen=True)
class Band:
    """Vote rates from `low` up to `high` are tested at `alpha` after `draws`, and at `alpha_elsewhere` otherwise."""

    low: float
    high: float
    draws: int
    alpha: float
    alpha_elsewhere: float


@dataclass(frozen=True)
class Schedule:
    """How a rule spends alpha: all that a reader needs to check a row, or the rule itself."""

    looks: tuple[int, ...]
    """The totals of draws at which a radius can be certified."""
    wrong_class_draws: int | None = None
    """The one look of an input whose chosen class is not its label."""
    radii: tuple[float, ...] | None = None
    vote_rates: tuple[float, ...] | None = None
    """What each of `radii` needs. The tests are of these plus the allowance."""
    most_misses: tuple[tuple[int, ...], ...] | None = None
    """For each of `radii` and each look: the most votes for other classes with which it passes, or -1."""
    tolerance: float | None = None
    bands: tuple[Band, ...] | None = None
    allowance: float = 0.0
    """For floating point: what is taken off a bound from the counts to give `p_lower`."""
    edges: tuple[float, ...] | None = None
    """Between the strata of guided draws, in standard deviations along the guide."""
    wagers: tuple[Wager | None, ...] | None = None
    """For each of `radii`, if guided draws may test it."""


class Rule(Protocol):
    @property
    def most_draws(self) -> int:
        """The most that one input can take, selection included, beside a search for a guide."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def guided(self) -> "GuidedRule | None":
        """What may take an expensive input over."""

    def selection_draws(self, counts: Sequence[int], label: int | None) -> int:
        """The total of selection draws wanted, given each class's votes so far (all 0 at first).

        Selection is over when this equals `sum(counts)`; the class with the most votes is chosen.
        """

    def decide(self, looks: Sequence[Look], *, wrong: bool) -> int | Verdict:
        """The total of estimation draws at which to look next, or the verdict.

        `looks` are the looks that this rule asked for so far, none at first. `wrong` says that the
        input has a label and the chosen class is another.
        """

    def at(self, look: Look, *, wrong: bool) -> int | Verdict:
        """`decide` after this look. Earlier looks never matter, so a row's counts are enough to check it.

        Raises KeyError if the rule never looks at that many draws.
        """
