"""What a stopping rule offers. A rule sees only counts, and keeps no state between calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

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


@dataclass(frozen=True)
class Verdict:
    """Certificate, if `certified`: the vote rate is above `p_lower`, except with probability alpha."""

    certified: bool
    p_lower: float
    radius: float
    stopped: Stopped
    evidence: Look | None
    """The look that justifies `p_lower`. It may be earlier than the last one taken."""


class Rule(Protocol):
    def selection_draws(self, counts: Sequence[int], label: int | None) -> int:
        """The total of selection draws wanted, given each class's votes so far (all 0 at first).

        Selection is over when this equals `sum(counts)`; the class with the most votes is chosen.
        """

    def decide(self, looks: Sequence[Look], *, wrong: bool) -> int | Verdict:
        """The total of estimation draws at which to look next, or the verdict.

        `looks` are the looks that this rule asked for so far, none at first. `wrong` says that the
        input has a label and the chosen class is another.
        """
