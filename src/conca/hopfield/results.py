"""Result types and warnings of associative memories."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

#: How the hint of an `UnstablePatternWarning` refers to other memories in Python.
_PYTHON_LABELS = {
    "pseudo_inverse": "rule='pseudo_inverse'",
    "mpf": "rule='mpf'",
    "dense": "DenseHopfield",
}


class UnstablePatternWarning(UserWarning):
    """Some stored patterns are not fixed points, so no cue recalls them."""

    def __init__(self, summary: str, hint_template: str = "") -> None:
        super().__init__(summary, hint_template)
        self.summary = summary
        self.hint_template = hint_template

    def format_message(self, labels: Mapping[str, str]) -> str:
        """Format the message with `labels` for the keys "pseudo_inverse", "mpf" and "dense"."""
        hint = self.hint_template.format_map(labels)
        return f"{self.summary}: {hint}" if hint else self.summary

    def __str__(self) -> str:
        return self.format_message(_PYTHON_LABELS)


class Matches(NamedTuple):
    """The stored pattern that each state matches. Each field has one entry per state."""

    #: "recalled" (a stored pattern), "inverted" (the negative of one) or "spurious".
    outcome: np.ndarray
    #: The index of that pattern or, for a spurious state, of the nearest pattern.
    pattern: np.ndarray
    #: The distance from that pattern, or from its negative if inverted: Hamming for binary states,
    #: Euclidean for real ones.
    distance: np.ndarray


@dataclass(frozen=True)
class Trace:
    """The trajectory and the outcome of the recall of one cue."""

    #: As in `Matches`, or "cycle" if synchronous updates alternate between two states.
    outcome: str
    #: The index of the matched or nearest pattern.
    pattern: int
    #: The distance from that pattern, as in `Matches`.
    distance: float
    #: The name of `pattern`, or None if the patterns have no names.
    name: str | None
    #: Whether the last state is a fixed point.
    settled: bool
    #: The cue as floats, with NaN in its unknown cells.
    cue: np.ndarray = field(repr=False)
    #: The cue with its unknown cells initialized, followed by the state after each step.
    states: np.ndarray = field(repr=False)
    #: The energy of each of `states`.
    energies: np.ndarray = field(repr=False)

    @property
    def state(self) -> np.ndarray:
        """The final state, which `recall` returns."""
        return self.states[-1]

    @property
    def summary(self) -> str:
        """A short description of the outcome, such as "recalled T"."""
        name = self.name or f"pattern {self.pattern}"
        if self.outcome == "cycle":
            return "a cycle of two states"
        if self.outcome != "spurious":
            return f"{self.outcome} {name}"
        distance_label = f"{self.distance:g}"
        if isinstance(self.distance, int):  # Hamming distance.
            distance_label += " cell" if self.distance == 1 else " cells"
        status = "spurious" if self.settled else "unsettled"
        return f"{status}, {distance_label} from {name}"
