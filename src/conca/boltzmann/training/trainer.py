"""The training loop of `fit`: stages under a weakening prior, with early stopping.

Within a stage the learning rate decays, and the result is the average of the last iterates. That
cancels the oscillation of mode weights that slowly mixing chains cause. The prior starts strong and
is halved after each stage. When the validation likelihood stops improving, a long stage follows
under the best prior, and then a short one that includes the validation rows.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.chain_factory import GibbsSampler
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import (
    MIN_MULTIMODAL_UPDATE_COUNT,
    PRIOR_HEURISTICS,
    TrainingConfig,
)
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.training.mode_weights import (
    MODE_SAMPLE_STEP_COUNT,
    add_mode_samples,
    fit_mode_weights,
)
from conca.boltzmann.training.optimizer import GradientOptimizer
from conca.boltzmann.training.reporting import print_reconstruction_error, print_record
from conca.boltzmann.training.state import (
    Checkpoint,
    Phase,
    StageRecord,
    TrainingState,
    create_snapshot,
    restore_checkpoint,
    write_snapshot,
)
from conca.boltzmann.training.validation import evaluate_parameters
from conca.runtime.executor import create_executor
from conca.runtime.progress import ProgressReporter, track_progress
from conca.utils.random import create_rng

CHECKPOINT_INTERVAL_SECONDS = 30.0
_SINGLE_STAGE_REPORT_COUNT = 10


@dataclass(frozen=True)
class StageSchedule:
    """The heuristic schedule of the stages. Lengths count updates."""

    #: The search has this many stages, each longer than the previous one by `length_growth`.
    min_search_stage_count: int = 3
    max_search_stage_count: int = 9
    length_growth: float = 1.3
    min_stage_length: int = 50
    #: The search stops after this many stages without sufficient improvement.
    max_stalled_stage_count: int = 2
    #: The lengths of the two closing stages, relative to the last search stage.
    refinement_length: float = 3.0
    all_rows_length: float = 0.5
    #: The learning rate is divided by this after an unstable stage, and for the last stage.
    learning_rate_divisor: float = 3
    #: A stage's linear warm-up lasts this long, or a fifth of a shorter stage.
    max_warmup_length: int = 20
    #: In a very long stage, unconstrained weights diffuse and features drift. So after this many
    #: updates the learning rate also decays as their inverse square root.
    decay_start: int = 10_000
    #: For the same reason, only this final part of a stage is averaged, one iterate per chunk.
    averaged_fraction: float = 0.4
    max_averaged_length: int = 5000
    chunks_per_stage: int = 60
    min_chunk_size: int = 4


SCHEDULE = StageSchedule()


class FitResult(NamedTuple):
    parameters: RBMParameters
    history: list[StageRecord]
    pass_count: int


def compute_search_stage_lengths(update_count: int) -> list[int]:
    """Split `update_count` so that the closing stages use the rest; empty if it is too small."""
    for stage_count in range(SCHEDULE.max_search_stage_count, 0, -1):
        relative_lengths = SCHEDULE.length_growth ** np.arange(1.0 - stage_count, 1)
        total = relative_lengths.sum() + SCHEDULE.refinement_length + SCHEDULE.all_rows_length
        lengths = (update_count * relative_lengths / total).astype(int)
        if (
            stage_count >= SCHEDULE.min_search_stage_count
            and lengths[0] >= SCHEDULE.min_stage_length
        ):
            return lengths.tolist()
    return []


class Trainer:
    """One fit of `initial_parameters` to `dataset`."""

    def __init__(
        self,
        initial_parameters: RBMParameters,
        dataset: Dataset,
        config: TrainingConfig,
        rng: np.random.Generator,
        thread_count: int,
        verbose: bool = False,
    ) -> None:
        self._dataset = dataset
        self._config = config
        self._rng = rng
        self._thread_count = thread_count
        self._verbose = verbose
        self._optimizer = GradientOptimizer(initial_parameters, config.update, rng)
        if config.is_warm_start:
            sampler = GibbsSampler(initial_parameters)
            imputed_rows = sampler.create_chains_at(dataset.training_subsample, rng).visible
            self._optimizer.reset_negative_chains(imputed_rows)
        update_cost = config.update.estimate_update_cost(initial_parameters, dataset.has_missing)
        self._fit_cost = update_cost * config.update_count
        self._max_chunk_size = config.update.compute_chunk_size(
            self._optimizer.initial_parameters, dataset.has_missing
        )
        self._search_lengths = []
        if len(dataset.validation_rows):
            self._search_lengths = compute_search_stage_lengths(config.update_count)
        self._state = self._create_initial_state(initial_parameters)

    def _create_initial_state(self, initial_parameters: RBMParameters) -> TrainingState:
        config = self._config
        row_count = self._dataset.training_weight
        prior = config.choose_default_prior(row_count)
        if self._search_lengths and config.prior is None:
            halving_count = len(self._search_lengths) - 1
            prior = config.central_prior * 2 ** (halving_count / 2)
            prior = min(prior, PRIOR_HEURISTICS.max_prior_per_row * row_count)
        return TrainingState(
            phase=Phase.PRIOR_SEARCH if self._search_lengths else Phase.SINGLE_STAGE,
            stage_length=self._search_lengths[0] if self._search_lengths else config.update_count,
            prior=prior,
            learning_rate=config.learning_rate,
            best_parameters=initial_parameters,
            parameter_sums=self._allocate_parameter_sums(),
        )

    def _allocate_parameter_sums(self) -> dict[str, np.ndarray]:
        views = self._optimizer.get_parameter_views()
        return {name: np.zeros(view.shape) for name, view in views.items()}

    def run_fit(self, checkpoint: Checkpoint | None = None) -> FitResult:
        """Train to the end, resuming from `checkpoint` if its file exists."""
        if checkpoint is not None and checkpoint.path.exists():
            restore_checkpoint(checkpoint, self._state, self._optimizer)
        with track_progress("learning") as report_progress:
            if checkpoint is not None:
                self._run_with_checkpoint(checkpoint, report_progress)
            while self._state.phase != Phase.FINISHED:
                self._run_step()
                self._report_progress(report_progress)
        step_count = min(MODE_SAMPLE_STEP_COUNT, self._config.update_count // 10)
        best = add_mode_samples(self._state.best_parameters, self._dataset, self._rng, step_count)
        pass_length = self._dataset.count_pass_rows(includes_held_out=True)
        pass_count = math.ceil(self._count_seen_rows() / pass_length)
        return FitResult(best, self._state.history, pass_count)

    def _count_seen_rows(self) -> int:
        return self._optimizer.update_count * self._config.update.batch_size

    def _run_step(self) -> None:
        """Train one chunk, and finish the stage if that was its last."""
        state = self._state
        if state.stage_update_count < state.stage_length:
            self._train_chunk()
        if state.stage_update_count >= state.stage_length:
            self._finish_stage()

    def _report_progress(self, report_progress: ProgressReporter) -> None:
        record = self._state.best_record
        status = f"{record['validation']:.2f} nats" if record else ""
        report_progress(self._optimizer.update_count / self._config.update_count, status)

    def _run_with_checkpoint(
        self, checkpoint: Checkpoint, report_progress: ProgressReporter
    ) -> None:
        """Run all steps. Ctrl-C can leave a step half done, so it saves the state before that."""
        snapshot = create_snapshot(checkpoint, self._state, self._optimizer)
        next_save_time = -math.inf  # saving at once reveals an unwritable path before any work
        try:
            while self._state.phase != Phase.FINISHED:
                if time.monotonic() > next_save_time:
                    write_snapshot(checkpoint, snapshot)
                    next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
                self._run_step()
                snapshot = create_snapshot(checkpoint, self._state, self._optimizer)
                self._report_progress(report_progress)
        except KeyboardInterrupt:
            write_snapshot(checkpoint, snapshot)
            raise
        write_snapshot(checkpoint, snapshot)

    def _peek_batches(self, update_count: int) -> np.ndarray:
        """Return the next mini-batches of the row queue, extending it by shuffled passes."""
        state = self._state
        index_count = update_count * self._config.update.batch_size
        if index_count > len(state.row_queue):
            passes = self._dataset.draw_passes(
                index_count - len(state.row_queue),
                self._rng,
                includes_held_out=state.phase in (Phase.ALL_ROWS, Phase.SINGLE_STAGE),
            )
            state.row_queue = np.concatenate([state.row_queue, passes])
        return state.row_queue[:index_count].reshape(update_count, -1)

    def _compute_learning_rates(self, update_indices: np.ndarray) -> np.ndarray:
        """Compute the learning rates at `update_indices` of the current stage."""
        stage_length = self._state.stage_length
        warmup_length = max(min(SCHEDULE.max_warmup_length, stage_length / 5), 1)
        warmup = (update_indices + 1) / warmup_length
        linear_decay = 1 - update_indices / stage_length
        rates = self._state.learning_rate * np.minimum(warmup, linear_decay)
        return rates / np.sqrt(np.maximum(1, update_indices / SCHEDULE.decay_start))

    def _update_penalties(self) -> None:
        config = self._config
        ramp_length = min(
            PRIOR_HEURISTICS.ramp_update_count, PRIOR_HEURISTICS.ramp_fraction * config.update_count
        )
        ramp_progress = self._optimizer.update_count / ramp_length
        row_count = self._dataset.training_weight
        penalties = config.compute_penalties(self._state.prior, row_count, ramp_progress)
        self._optimizer.set_penalties(penalties)

    def _train_chunk(self) -> None:
        """Run the next few updates of the stage, and add the last iterate to the average."""
        state = self._state
        chunk_size = max(state.stage_length // SCHEDULE.chunks_per_stage, SCHEDULE.min_chunk_size)
        start = state.stage_update_count
        stop = min(start + min(chunk_size, self._max_chunk_size), state.stage_length)
        self._update_penalties()
        batch_indices = self._peek_batches(stop - start)
        self._optimizer.run_updates(
            self._dataset.rows,
            batch_indices,
            self._compute_learning_rates(np.arange(start, stop)),
            has_missing=self._dataset.has_missing,
            thread_count=self._thread_count,
            # Trapped persistent chains keep arbitrary mode proportions, which bias every gradient.
            restart_chains=state.has_separated_modes,
        )

        # A single stage has no earlier stage end at which separated modes could be detected.
        detection_index = min(state.stage_length // 4, MIN_MULTIMODAL_UPDATE_COUNT)
        if state.phase == Phase.SINGLE_STAGE and start <= detection_index < stop:
            self._correct_mode_weights(self._optimizer.copy_parameters())

        averaged_length = SCHEDULE.averaged_fraction * state.stage_length
        if state.stage_length - stop < min(averaged_length, SCHEDULE.max_averaged_length):
            views = self._optimizer.get_parameter_views()
            sums = state.parameter_sums
            state.parameter_sums = {name: sums[name] + view for name, view in views.items()}
            state.averaged_count += 1
        if self._verbose and state.phase == Phase.SINGLE_STAGE:
            report_interval = max(1, state.stage_length // _SINGLE_STAGE_REPORT_COUNT)
            if start // report_interval < stop // report_interval:
                parameters = self._optimizer.copy_parameters()
                print_reconstruction_error(parameters, self._dataset.training_subsample, stop)
        state.stage_update_count = stop
        state.row_queue = state.row_queue[batch_indices.size :]

    def _correct_mode_weights(self, parameters: RBMParameters) -> RBMParameters:
        """Apply `fit_mode_weights` where it is needed, and update `has_separated_modes`."""
        config = self._config
        if config.update_count < MIN_MULTIMODAL_UPDATE_COUNT or config.update.method != "pcd":
            return parameters
        corrected = fit_mode_weights(parameters, self._dataset, self._rng)
        self._state.has_separated_modes = corrected is not None
        return parameters if corrected is None else corrected

    def _compute_averaged_parameters(self) -> RBMParameters:
        state = self._state
        initial_parameters = self._optimizer.initial_parameters
        # Observed units use the data means, and latent units the optimizer's moving averages.
        center = self._optimizer.state.visible.center
        means = center[: initial_parameters.visible_count].astype(np.float64)
        means[: len(self._dataset.means)] = self._dataset.means
        sums = state.parameter_sums
        averages = {name: total / state.averaged_count for name, total in sums.items()}
        return initial_parameters.replace_arrays(means=means, **averages)

    def _finish_stage(self) -> None:
        state = self._state
        parameters = self._correct_mode_weights(self._compute_averaged_parameters())
        if state.phase == Phase.SINGLE_STAGE:
            state.best_parameters = parameters
            state.phase = Phase.FINISHED
            return
        record = self._evaluate_stage(parameters)
        state.history.append(record)
        if self._verbose:
            print_record(record)
        is_unstable = self._compare_with_best(parameters, record)
        self._schedule_next_stage(is_unstable)
        continues_search = state.phase == Phase.PRIOR_SEARCH and not is_unstable
        self._optimizer.load_parameters(parameters if continues_search else state.best_parameters)
        state.parameter_sums = self._allocate_parameter_sums()
        state.averaged_count = 0
        state.stage_update_count = 0

    def _evaluate_stage(self, parameters: RBMParameters) -> StageRecord:
        executor = create_executor(self._thread_count)
        # AIS spawns generators, and a checkpoint does not store the spawn count of `self._rng`.
        rng = create_rng(int(self._rng.integers(2**63)))
        result = evaluate_parameters(parameters, self._dataset, self._fit_cost, rng, executor)
        pass_length = self._dataset.count_pass_rows(includes_held_out=False)
        return {
            "passes": self._count_seen_rows() / pass_length,
            "prior": self._state.prior,
            "training": result.training,
            "validation": result.validation,
            "stderr": result.stderr,
        }

    def _compare_with_best(self, parameters: RBMParameters, record: StageRecord) -> bool:
        """Update the best stage and the stall count, and return whether the stage was unstable."""
        state = self._state
        best_record = state.best_record or record
        noise_margin = 2 * math.hypot(record["stderr"], best_record["stderr"])
        validation_gain = record["validation"] - best_record["validation"]
        training_gain = record["training"] - best_record["training"]

        # A closing stage has more updates or more data, so it also wins a tie within the noise.
        min_gain = 0 if state.phase == Phase.PRIOR_SEARCH else -noise_margin / 2
        if validation_gain >= min_gain:
            state.best_parameters = parameters
            state.best_record = record

        # Overfitting raises the training likelihood. If that fell too, the chains failed to mix.
        is_unstable = max(validation_gain, training_gain) < -noise_margin
        if is_unstable:
            state.learning_rate /= SCHEDULE.learning_rate_divisor
        elif validation_gain < -noise_margin:
            state.stalled_stage_count += 1
        elif validation_gain > 0:
            total_gain = record["validation"] - state.history[0]["validation"]
            if validation_gain < self._config.tol * total_gain:
                state.stalled_stage_count += 1
            else:
                state.stalled_stage_count = 0
        return is_unstable

    def _schedule_next_stage(self, is_unstable: bool) -> None:
        """Set the phase, length, prior and learning rate of the next stage."""
        state = self._state
        stage_count = len(state.history)
        can_search = (
            stage_count < len(self._search_lengths)
            and state.stalled_stage_count < SCHEDULE.max_stalled_stage_count
        )
        if state.phase == Phase.PRIOR_SEARCH and can_search:
            state.stage_length = self._search_lengths[stage_count]
            if self._config.prior is None and not is_unstable:
                state.prior /= 2
        elif state.phase == Phase.PRIOR_SEARCH and state.best_record:
            state.phase = Phase.REFINEMENT
            state.stage_length = int(state.stage_length * SCHEDULE.refinement_length)
            state.prior = state.best_record["prior"]
        elif state.phase == Phase.REFINEMENT and self._dataset.has_held_out_rows:
            state.phase = Phase.ALL_ROWS
            scaled_length = state.stage_length * SCHEDULE.all_rows_length
            state.stage_length = int(scaled_length / SCHEDULE.refinement_length)
            state.learning_rate /= SCHEDULE.learning_rate_divisor
        else:
            state.phase = Phase.FINISHED
