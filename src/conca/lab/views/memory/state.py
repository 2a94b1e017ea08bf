"""The memory view's stored patterns, its cue and its recall."""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

import conca
from conca.lab.components.markup import format_count
from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import ObservableState, Workspace
lazy from conca.hopfield import UNLIKE, Trace, UnstablePatternWarning, letters

type _Memory = conca.Hopfield | conca.DenseHopfield

SIDE_LENGTH = 7
FLIP_COUNT = 6
RANDOM_PATTERN_COUNT = 5

# Drawings share most of their background with the letters, which Hebb's rule cannot separate.
_DEFAULT_RULE = "pseudo_inverse"
_MAX_PATTERN_COUNT = 120
_MAX_UNDO_COUNT = 100
_FRAMES_PER_STEP = 3
_OUTCOME_TEMPLATES = {
    "recalled": "Recalled {name}.",
    "inverted": "It found the negative of {name}, which is a valley too.",
    "spurious": "It stopped in a false valley, {distance} from {name}.",
    "cycle": "It never settles: it goes round in a cycle.",
}
_UNSTABLE_OUTCOME_TEMPLATE = "It stopped at {name}, but that is no valley: it cannot repair damage."


@dataclass(frozen=True, eq=False)
class MemoryContents:
    """The `patterns` to store by name, and the learning `rule`. It is the unit of undo."""

    patterns: Mapping[str, np.ndarray]
    rule: str


class FittedMemory(NamedTuple):
    """A network, and the names of its patterns that are not local minima."""

    memory: _Memory
    pattern_count: int
    unstable_names: set[str]


class MemoryState(ObservableState):
    """Refits the network after each change to `contents`.

    Attributes
    ----------
    fit : FittedMemory or None
        The network for `contents`. None while it is being fitted, and without patterns.
    undo_stack : tuple of MemoryContents
        The earlier values of `contents`, oldest first.
    selected_name : str or None
        The pattern that was last clicked or stored.
    cue : ndarray of shape (SIDE_LENGTH, SIDE_LENGTH)
        1 for foreground, -1 for background and NaN for unknown.
    trace : Trace or None
        The recall that is being animated, or that has ended, of which `step` is displayed.
    status : str
        The outcome of the last action on the drawing grid.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.contents = MemoryContents({}, _DEFAULT_RULE)
        self.fit: FittedMemory | None = None
        self.fit_runner = JobRunner(workspace)
        self.undo_stack: tuple[MemoryContents, ...] = ()
        self.selected_name: str | None = None
        self.cue = np.full((SIDE_LENGTH, SIDE_LENGTH), -1.0)
        self.recall_runner = JobRunner(workspace)
        self.trace: Trace | None = None
        self.step = 0
        self.status = ""
        self._frame_index: int | None = None
        self._rng = np.random.default_rng(workspace.seed)
        self.loading_runner = JobRunner(workspace)
        self.restore_defaults()

    # Stored patterns

    def restore_defaults(self) -> None:
        """Restore the initial patterns and learning rule."""
        self.loading_runner.start_job(
            "Loading", lambda: letters(UNLIKE, SIDE_LENGTH), self._store_default_patterns
        )

    def set_rule(self, rule: str) -> None:
        """Store the same patterns with another learning rule."""
        self._change_contents(replace(self.contents, rule=rule))

    def select_pattern(self, name: str) -> None:
        """Select the pattern `name`, and copy it to the cue."""
        if name in self.contents.patterns:
            self.selected_name = name
            self._set_cue(self.contents.patterns[name])

    def add_random_patterns(self) -> None:
        """Store `RANDOM_PATTERN_COUNT` uniformly random patterns."""
        shape = (RANDOM_PATTERN_COUNT, SIDE_LENGTH, SIDE_LENGTH)
        self._add_patterns(self._rng.choice([-1, 1], shape))

    def store_drawing(self) -> None:
        """Store the cue as a new pattern, and select it."""
        drawing = np.where(self.cue > 0, 1, -1)
        if drawing.min() == drawing.max():
            self.status = "Draw something first."
            return
        if self._find_pattern(drawing) is None:
            self._add_patterns(drawing[np.newaxis])
        else:
            self.status = "This one is stored already."
        self.selected_name = self._find_pattern(drawing)

    def remove_selected_pattern(self) -> None:
        """Remove the pattern `selected_name`."""
        removed_name = self.selected_name
        if removed_name is None or removed_name not in self.contents.patterns:
            self.status = "Click the pattern to forget first."
            return
        patterns = dict(self.contents.patterns)
        del patterns[removed_name]
        self.selected_name = None
        self._change_contents(replace(self.contents, patterns=patterns))
        self.status = f"Forgot {removed_name}. Undo brings it back."

    def undo_change(self) -> None:
        """Restore the previous `contents`."""
        if self.undo_stack:
            self.contents = self.undo_stack[-1]
            self.undo_stack = self.undo_stack[:-1]
            self._start_fit()

    def _store_default_patterns(self, patterns: dict[str, np.ndarray]) -> None:
        self._change_contents(MemoryContents(patterns, _DEFAULT_RULE))
        self.select_pattern(next(iter(patterns)))

    def _find_pattern(self, drawing: np.ndarray) -> str | None:
        patterns = self.contents.patterns
        return next((name for name in patterns if np.array_equal(drawing, patterns[name])), None)

    def _add_patterns(self, new_patterns: np.ndarray) -> None:
        patterns = self.contents.patterns
        if len(patterns) + len(new_patterns) > _MAX_PATTERN_COUNT:
            self.status = f"There is room for {_MAX_PATTERN_COUNT} patterns."
            return
        candidate_names = (f"#{number}" for number in itertools.count(1))
        unused_names = (name for name in candidate_names if name not in patterns)
        named_patterns = dict(zip(unused_names, new_patterns, strict=False))
        self._change_contents(replace(self.contents, patterns={**patterns, **named_patterns}))

    def _change_contents(self, contents: MemoryContents) -> None:
        if self.contents.patterns:
            self.undo_stack = (*self.undo_stack, self.contents)[-_MAX_UNDO_COUNT:]
        self.contents = contents
        self._start_fit()

    def _start_fit(self) -> None:
        self.fit = None
        self._reset_recall()
        self.fit_runner.discard_job()
        if self.contents.patterns:
            self.fit_runner.start_job(
                "Storing", partial(_fit_memory, self.contents), self._store_fit
            )

    def _store_fit(self, fit: FittedMemory) -> None:
        self.fit = fit

    # Cue editing

    def set_cell(self, cell_index: int, value: float) -> None:
        """Set one cell of the flattened cue."""
        cells = self.cue.copy()
        cells.flat[cell_index] = value
        self._set_cue(cells)

    def clear_cue(self) -> None:
        """Set every cell to the background."""
        self._set_cue(np.full_like(self.cue, -1))

    def flip_random_cells(self) -> None:
        """Invert `FLIP_COUNT` distinct cells."""
        cells = self.cue.copy()
        cells.flat[self._rng.choice(cells.size, FLIP_COUNT, replace=False)] *= -1
        self._set_cue(cells)

    def mask_bottom_rows(self) -> None:
        """Mark the rows below the middle as unknown."""
        cells = self.cue.copy()
        cells[SIDE_LENGTH // 2 + 1 :] = np.nan
        self._set_cue(cells)

    def _set_cue(self, cells: np.ndarray) -> None:
        self.cue = np.array(cells, float)
        self._reset_recall()

    # Recall

    def start_recall(self) -> None:
        """Compute the trajectory from the cue, which `advance_frame` then replays."""
        self._reset_recall()
        contents = self.contents
        fit = self.fit
        cue = self.cue
        if not contents.patterns:
            self.status = "Store a pattern first."
            return

        def compute_trace() -> Trace:
            return (fit or _fit_memory(contents)).memory.trace(cue)

        self.recall_runner.start_job("Recalling", compute_trace, self._start_replay)

    def advance_frame(self) -> None:
        """Advance the replay of `trace`, if one is in progress."""
        trace = self.trace
        if trace is None or self._frame_index is None:
            return
        self.step = self._frame_index // _FRAMES_PER_STEP
        self._frame_index += 1
        self.cue = np.array(trace.states[self.step], float)
        if self.step == len(trace.states) - 1:
            self._frame_index = None
            self.status = self._describe_outcome(trace)

    def _start_replay(self, trace: Trace) -> None:
        self.trace = trace
        self.step = 0
        self._frame_index = 0

    def _reset_recall(self) -> None:
        self.recall_runner.discard_job()
        self.trace = None
        self.status = ""

    def _describe_outcome(self, trace: Trace) -> str:
        # On a flat energy every cue stays where it is, so a match alone does not show a recall.
        is_unstable = self.fit is not None and trace.name in self.fit.unstable_names
        if is_unstable and trace.outcome in ("recalled", "inverted"):
            return _UNSTABLE_OUTCOME_TEMPLATE.format(name=trace.name)
        distance = format_count(int(trace.distance), "cell")
        return _OUTCOME_TEMPLATES[trace.outcome].format(name=trace.name, distance=distance)


def _fit_memory(contents: MemoryContents) -> FittedMemory:
    rule = contents.rule
    memory: _Memory = conca.DenseHopfield() if rule == "dense" else conca.Hopfield(rule)
    # The gallery marks unstable patterns, and the warning's remedy names Python parameters.
    with warnings.catch_warnings(action="ignore", category=UnstablePatternWarning):
        memory.fit(dict(contents.patterns))
    unstable_names = set(itertools.compress(contents.patterns, ~memory.stable_))
    return FittedMemory(memory, len(contents.patterns), unstable_names)
