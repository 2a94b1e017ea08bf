"""The neuron view's training rows, its query and the replay of its training."""

import csv
from functools import partial

import numpy as np

from conca.lab.datasets import EVENINGS_PATH
from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import ObservableState, Workspace
from conca.lab.views.neuron.view_model import TrainingHistory, train_neuron

MIN_ROW_COUNT = 2
MAX_ROW_COUNT = 30

_INITIAL_QUERY = (1.0, 0.0, 1.0, 0.0, 1.0)
_DEFAULT_RULE = "classroom"
_MAX_UNDO_COUNT = 100
_REPLAY_FRAME_COUNT = 30


class NeuronState(ObservableState):
    """Starts with the evenings table, and retrains the neuron after each edit.

    Attributes
    ----------
    column_names : list of str
        The names of the features, followed by that of the target.
    training_data : ndarray of shape (row_count, feature_count + 1)
        Values of 1, 0 or NaN, with the target in the last column.
    undo_stack : tuple of ndarray
        The earlier values of `training_data`, oldest first.
    query : ndarray of shape (feature_count,)
        The features of the row to predict.
    history : TrainingHistory or None
        The last training, whose weights at `step_index` are displayed. None after a failure.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        header, *rows = csv.reader(EVENINGS_PATH.read_text().splitlines())
        self.column_names = [name.replace("_", " ") for name in header]
        self._initial_data = np.array([[float(cell or "nan") for cell in row] for row in rows])
        self.training_data = self._initial_data
        self.undo_stack: tuple[np.ndarray, ...] = ()
        self.query = np.array(_INITIAL_QUERY)
        self.rule = _DEFAULT_RULE
        self.runner = JobRunner(workspace)
        self.history: TrainingHistory | None = None
        self.step_index = 0
        self._frame_index = _REPLAY_FRAME_COUNT
        self.start_training()

    def toggle_cell(self, row_index: int, column_index: int) -> None:
        """Invert one cell of `training_data`. A missing value becomes 1."""
        if row_index < len(self.training_data):
            data = self.training_data.copy()
            data[row_index, column_index] = 0 if data[row_index, column_index] == 1 else 1
            self._change_data(data)

    def toggle_query(self, column_index: int) -> None:
        """Invert one feature of `query`."""
        query = self.query.copy()
        query[column_index] = 1 - query[column_index]
        self.query = query

    def duplicate_last_row(self) -> None:
        """Append a copy of the last row."""
        if len(self.training_data) < MAX_ROW_COUNT:
            self._change_data(np.vstack([self.training_data, self.training_data[-1]]))

    def remove_row(self, row_index: int) -> None:
        """Remove one row, unless only `MIN_ROW_COUNT` remain."""
        row_count = len(self.training_data)
        if row_count > MIN_ROW_COUNT and row_index < row_count:
            self._change_data(np.delete(self.training_data, row_index, axis=0))

    def restore_defaults(self) -> None:
        """Restore the initial rows, query and learning rule."""
        self.rule = _DEFAULT_RULE
        self.query = np.array(_INITIAL_QUERY)
        self._change_data(self._initial_data)

    def undo_change(self) -> None:
        """Restore the previous `training_data`."""
        if self.undo_stack:
            self.training_data = self.undo_stack[-1]
            self.undo_stack = self.undo_stack[:-1]
            self.start_training()

    def set_rule(self, rule: str) -> None:
        """Retrain with another learning rule."""
        self.rule = rule
        self.start_training()

    def start_training(self) -> None:
        """Train in the background, and then replay the steps."""
        self.runner.start_job(
            "Learning",
            partial(
                train_neuron, self.column_names, self.training_data, self.rule, self.workspace.seed
            ),
            self._start_replay,
            on_failure=lambda error: self._start_replay(None),
        )

    def select_step(self, step_index: float) -> None:
        """Stop the replay, and display `step_index`."""
        self._frame_index = _REPLAY_FRAME_COUNT
        self.step_index = int(step_index)

    def advance_frame(self) -> None:
        """Advance the replay, if one is in progress."""
        if self.history is not None and self._frame_index < _REPLAY_FRAME_COUNT:
            self._frame_index += 1
            last_index = len(self.history.steps) - 1
            self.step_index = round(last_index * self._frame_index / _REPLAY_FRAME_COUNT)

    def _change_data(self, training_data: np.ndarray) -> None:
        self.undo_stack = (*self.undo_stack, self.training_data)[-_MAX_UNDO_COUNT:]
        self.training_data = training_data
        self.start_training()

    def _start_replay(self, history: TrainingHistory | None) -> None:
        self.history = history
        self.step_index = 0
        self._frame_index = 0
