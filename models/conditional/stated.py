"""What the user says about a generator's classes, and the questions for what they leave open."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.vocabulary import Condition

_LATENT_NAME = re.compile(r"(^|_)(z|noises?|latents?)($|_)", re.IGNORECASE)
_CLASS_NAME = re.compile(r"(^|_)(y|c|labels?|class(es)?|cond(ition)?s?|one_?hot)($|_)", re.IGNORECASE)


@dataclass(frozen=True)
class Conditioning:
    condition: Condition | None = None
    conditions: int | None = None

    def classes(self, shown: int | None = None, likely: Sequence[int] = ()) -> int:
        """How many classes to provide for. The model itself has `shown` them, or suggests that they are `likely`."""
        count = shown or self.conditions
        if self.condition is None:
            raise UnstatedError(
                "The generator takes a latent and a class, G(z, y). Give it condition=random to draw a class with "
                "each latent, or a class number, such as condition=0.",
                field="generator",
                readings=[
                    Reading("a class is drawn with each latent", {"condition": "random"}),
                    Reading("every image is of class 0", {"condition": 0}),
                ],
            )
        if self.conditions not in (None, count):
            raise InputError(f"conditions is {self.conditions}, and the generator has {count}.", field="conditions")
        if self.condition != "random":
            if count is not None and self.condition >= count:
                raise InputError(
                    f"condition is {self.condition}, and the generator's classes are 0 to {count - 1}.",
                    field="condition",
                )
            return count or self.condition + 1
        if count is None:  # A table of embeddings may have a spare row, for "no class".
            raise UnstatedError(
                "The generator takes its class as a number, which does not show how many there are to draw from. "
                "Give it `conditions`, such as conditions=10 for the classes 0 to 9.",
                field="generator",
                readings=[Reading(f"its classes are 0 to {size - 1}", {"conditions": size}) for size in likely],
            )
        return count


def class_position(names: Sequence[str]) -> int | None:
    """Which of two inputs is the class, if their names say.

    >>> class_position(["labels", "noise"]), class_position(["z", "code"]), class_position(["a", "b"])
    (0, 1, None)
    """
    scores = [bool(_CLASS_NAME.search(name)) - bool(_LATENT_NAME.search(name)) for name in names]
    return None if scores[0] == scores[1] else scores.index(max(scores))


def unconditional() -> InputError:
    return InputError(
        "`condition` and `conditions` are for a generator with two inputs, G(z, y), and this model is not one. Leave "
        "them out. If it takes z and y joined in one tensor, wrap it in a module that takes the two and joins them.",
        field="condition",
    )


def lacking(number: int) -> InputError:
    return InputError(
        f"The generator fails on a class up to {number}, so it may have no class {number}. Classes count from 0: "
        "check `condition` and `conditions`.",
        field="condition",
    )
