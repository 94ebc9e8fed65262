"""A search's working state, kept so that it can stop after any step and go on in another process.

A search is written as straight-line code that is run again from the top on every turn. What the checkpoint already
holds is not computed again, so the outcome does not depend on where the turns end.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import torch

State = TypeVar("State", bound=tuple[torch.Tensor, ...])

_FORMAT = 1


class Paused(Exception):
    """The turn is over. Keep `SearchCheckpoint.saved()`, and run the search again from it."""


@dataclass
class Clock:
    """Counts a search's steps over all its turns."""

    pause: Callable[[], bool] = lambda: False
    steps: int = 0
    moved: bool = False

    def tick(self) -> None:
        if self.moved and self.pause():
            raise Paused
        self.steps, self.moved = self.steps + 1, True


@dataclass(frozen=True)
class SearchCheckpoint:
    clock: Clock = field(default_factory=Clock)
    pages: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def restored(cls, saved: bytes, device: torch.device, pause: Callable[[], bool]) -> Self:
        found = torch.load(io.BytesIO(saved), map_location=device, weights_only=True)
        if found["format"] != _FORMAT:
            raise RuntimeError(f"This search was saved in format {found['format']}, not {_FORMAT}.")
        return cls(Clock(pause, found["steps"]), found["pages"])

    def saved(self) -> bytes:
        file = io.BytesIO()
        torch.save({"format": _FORMAT, "steps": self.clock.steps, "pages": self.pages}, file)
        return file.getvalue()

    def once(self, name: str, work: Callable[["SearchCheckpoint"], torch.Tensor]) -> torch.Tensor:
        """The tensor that `work` gives. It gets a checkpoint of its own, which is dropped when it is done."""
        page = self.pages.setdefault(name, {})
        if isinstance(page, dict):
            page = self.pages[name] = work(SearchCheckpoint(self.clock, page))
        value: torch.Tensor = page
        return value

    def loop(
        self,
        name: str,
        start: State,
        step: Callable[[State, int], State],
        steps: int,
        until: Callable[[State], bool] = lambda _: False,
    ) -> State:
        """A named tuple of tensors after up to `steps` calls of `step(state, number)`. Raises Paused between two."""
        first, values = self.pages.get(name, (0, start))
        state = type(start)(*values)
        for number in range(first, steps):
            if until(state):
                break
            self.clock.tick()
            state = step(state, number)
            self.pages[name] = (number + 1, tuple(state))
        return state
