"""The state of a fit, and its checkpoint file."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.optimizer import GradientOptimizer
from conca.boltzmann.training.tempered_phase import TemperedNegativePhase
from conca.io.model_file import SavedModel, read_model, write_model

#: An entry of `history_`, with the keys "passes", "prior", "training", "validation" and "stderr".
type StageRecord = dict[str, float]

_CLASS_NAME = "Checkpoint"


class Phase(StrEnum):
    """The kind of the current stage. Checkpoints store the values."""

    #: One of the stages that search for the prior.
    PRIOR_SEARCH = "search"
    #: The long stage under the best prior.
    REFINEMENT = "long"
    #: The short final stage that includes the validation rows.
    ALL_ROWS = "merge"
    #: The only stage of a fit without a search.
    SINGLE_STAGE = "only"
    FINISHED = "done"


@dataclass
class TrainingState:
    """Everything that a fit needs to continue, apart from its optimizer."""

    phase: Phase
    #: The number of updates in the current stage.
    stage_length: int
    prior: float
    learning_rate: float
    best_parameters: RBMParameters
    #: Sums of the current stage's averaged iterates, named as in `RBMParameters`.
    parameter_sums: dict[str, np.ndarray]
    averaged_count: int = 0
    #: The completed updates of the current stage.
    stage_update_count: int = 0
    #: Consecutive stages that did not improve the validation likelihood by enough.
    stalled_stage_count: int = 0
    has_separated_modes: bool = False
    best_record: StageRecord | None = None
    history: list[StageRecord] = field(default_factory=list)
    #: The shuffled row indices that remain from the current pass.
    row_queue: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


class Checkpoint(NamedTuple):
    """A checkpoint file, and a hash of the data and settings of the fit that owns it."""

    path: Path
    fit_digest: str


def _get_array_views(state: TrainingState, optimizer: GradientOptimizer) -> dict[str, np.ndarray]:
    """Return writable views of the fixed-shape arrays, under their keys in a checkpoint."""
    rmsprop = optimizer.state
    negative = optimizer.negative_chains.batch
    return {
        **{f"sum_{name}": array for name, array in state.parameter_sums.items()},
        **{f"now_{name}": view for name, view in optimizer.get_parameter_views().items()},
        "packed": optimizer.network.weights,
        "transposed": optimizer.network.transposed_weights,
        "visible_centre": rmsprop.visible.center,
        "hidden_centre": rmsprop.hidden.center,
        "visible_squares": rmsprop.visible.second_moments,
        "hidden_squares": rmsprop.hidden.second_moments,
        "weight_squares": rmsprop.weights.second_moments,
        "coupling_squares": rmsprop.couplings.second_moments,
        "precision_squares": rmsprop.precision_second_moments,
        "chains": negative.visible,
        "hidden_chains": negative.hidden,
        "chain_streams": negative.rng_states,
        "data_streams": optimizer.positive.rng_states,
    }


def create_snapshot(
    checkpoint: Checkpoint, state: TrainingState, optimizer: GradientOptimizer
) -> SavedModel:
    """Copy `state` and `optimizer` into the content of a checkpoint file."""
    settings = {
        "identity": checkpoint.fit_digest,
        "position": {
            "phase": state.phase.value,
            "length": state.stage_length,
            "prior": state.prior,
            "rate": state.learning_rate,
            "done": state.stage_update_count,
            "n_averaged": state.averaged_count,
            "misses": state.stalled_stage_count,
            "clustered": state.has_separated_modes,
            "best": state.best_record,
            "history": list(state.history),
        },
        "n_updates": optimizer.update_count,
        "random": optimizer.rng.bit_generator.state,
    }
    arrays = {
        **{key: view.copy() for key, view in _get_array_views(state, optimizer).items()},
        **state.best_parameters.to_file_arrays(),
        "queue": state.row_queue,
    }
    if optimizer.tempered_phase is not None:
        arrays |= optimizer.tempered_phase.copy_arrays()
    return SavedModel(arrays, settings)


def write_snapshot(checkpoint: Checkpoint, snapshot: SavedModel) -> None:
    """Write the result of `create_snapshot` atomically to `checkpoint.path`."""
    write_model(checkpoint.path, _CLASS_NAME, snapshot)


def restore_checkpoint(
    checkpoint: Checkpoint, state: TrainingState, optimizer: GradientOptimizer
) -> None:
    """Overwrite `state` and `optimizer`, the initial ones of the same fit, from the file."""
    class_name, saved = read_model(checkpoint.path)
    views = _get_array_views(state, optimizer)
    is_same_fit = (
        class_name == _CLASS_NAME
        and saved.settings.get("identity") == checkpoint.fit_digest
        and all(np.shape(saved.arrays.get(key, ())) == view.shape for key, view in views.items())
    )
    if not is_same_fit:
        raise ValueError(
            f"checkpoint={str(checkpoint.path)!r} is not a checkpoint of this fit, with the same "
            "data and settings: delete the file, or choose another path"
        )
    for key, view in views.items():
        view[...] = saved.arrays[key]
    if TemperedNegativePhase.has_arrays(saved.arrays):
        optimizer.tempered_phase = TemperedNegativePhase.from_arrays(
            saved.arrays, optimizer.copy_parameters(), optimizer.network, optimizer.rng
        )
    optimizer.update_count = saved.settings["n_updates"]
    optimizer.rng.bit_generator.state = saved.settings["random"]

    position = saved.settings["position"]
    state.phase = Phase(position["phase"])
    state.stage_length = position["length"]
    state.prior = position["prior"]
    state.learning_rate = position["rate"]
    state.stage_update_count = position["done"]
    state.averaged_count = position["n_averaged"]
    state.stalled_stage_count = position["misses"]
    state.has_separated_modes = position["clustered"]
    state.best_record = position["best"]
    state.history = position["history"]
    state.best_parameters = RBMParameters.from_file_arrays(saved.arrays)
    state.row_queue = saved.arrays["queue"]
