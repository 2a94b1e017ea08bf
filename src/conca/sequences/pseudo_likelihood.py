"""Symmetric maximum pseudo-likelihood estimation of a Potts model (Ekeberg et al., 2013)."""

import itertools
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.potts.dense import LANES
from conca.kernels.potts.pairs import add_slab, fill_slab
from conca.kernels.potts.pseudo_likelihood import (
    ColumnTerms,
    SequenceTiles,
    accumulate_gradient,
    restore_consensus,
    subtract_consensus,
)
from conca.potts.dense_chains import count_blocks
from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import ProgressReporter, ignore_progress, track_progress
from conca.sequences.lbfgs import iterate_lbfgs
from conca.sequences.parameters import PottsParameters, get_pair_slice
from conca.sequences.statistics import WeightedSequences


@dataclass(frozen=True)
class PseudoLikelihoodConfig:
    """Settings of the fit. The penalty is that of plmc and CCMpred; the others are heuristic."""

    #: The coefficient of the squared fields in the loss.
    field_penalty: float = 0.01
    #: The preconditioner's curvature relative to that of independent columns. The conditionals of
    #: a fitted model are sharper, so their curvature is lower.
    curvature_fraction: float = 0.3
    #: The multiplier of the first step. L-BFGS scales all later steps itself.
    first_step_size: float = 0.1
    max_iterations: int = 100
    #: The fit ends when two iterations gain less than this fraction of the total gain.
    tolerance: float = 2e-3
    history_length: int = 5
    #: The history is shortened so that it takes at most this many bytes.
    max_history_bytes: int = 2**32
    #: The sequences per kernel call. Their local energies stay in the L2 cache.
    chunk_size: int = 2048


PSEUDO_LIKELIHOOD_CONFIG = PseudoLikelihoodConfig()


@dataclass(frozen=True, eq=False)
class _SequenceChunk:
    """The fields of `SequenceTiles`, with the targets of all columns: shape (L, sequence_count)."""

    slots: np.ndarray
    tile_starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_rows(
        cls, data: WeightedSequences, rows: np.ndarray, consensus: np.ndarray
    ) -> _SequenceChunk:
        """Lay out the sequences of `data` at `rows`, without their `consensus` states."""
        padding = (0, -len(rows) % LANES)
        states = data.states[np.pad(rows, padding, mode="edge")]
        is_listed = states != consensus
        slot_counts = is_listed.sum(axis=1).reshape(-1, LANES).max(axis=1)
        # Listed columns come first. Consensus units follow, whose couplings are zero.
        columns = np.argsort(~is_listed, axis=1, kind="stable")
        units = columns * data.state_count + np.take_along_axis(states, columns, axis=1)
        tiled_units = units.reshape(-1, LANES, data.column_count).swapaxes(1, 2)
        is_used = np.arange(data.column_count) < slot_counts[:, None]
        return cls(
            slots=np.ascontiguousarray(LANES * tiled_units[is_used], np.uint32),
            tile_starts=np.concatenate([[0], np.cumsum(slot_counts)]),
            targets=np.ascontiguousarray(states.T),
            weights=np.pad(data.weights[rows], padding).astype(np.float32),
        )

    def get_tiles(self, column: int) -> SequenceTiles:
        return SequenceTiles(self.slots, self.tile_starts, self.targets[column], self.weights)


class PseudoLikelihood:
    """The penalized negative log pseudo-likelihood, summed over the weighted sequences.

    A point is a float32 vector of the fields, then the pair blocks. The couplings act on one-hot
    states minus their frequencies, which decorrelates them from the fields.
    """

    def __init__(
        self,
        data: WeightedSequences,
        coupling_penalty: float,
        executor: ThreadExecutor,
        report_progress: ProgressReporter = ignore_progress,
    ) -> None:
        self._data = data
        self._coupling_penalty = coupling_penalty
        self._executor = executor
        self._report_progress = report_progress
        self._frequencies = data.frequencies.astype(np.float32)
        self._consensus = data.frequencies.argmax(axis=1)
        # Sequences at similar distances from the consensus share a tile, which minimizes padding.
        distances = np.count_nonzero(data.states != self._consensus.astype(np.uint8), axis=1)
        order = np.argsort(distances, kind="stable")
        chunk_size = PSEUDO_LIKELIHOOD_CONFIG.chunk_size
        self._chunks = [
            _SequenceChunk.from_rows(data, order[start : start + chunk_size], self._consensus)
            for start in range(0, len(order), chunk_size)
        ]

    def split_point(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the centered fields and of the pair blocks."""
        fields, blocks = np.split(point, [self._frequencies.size])
        return fields.reshape(self._frequencies.shape), blocks.reshape(self._data.block_shape)

    def create_initial_point(self) -> np.ndarray:
        """Return the model of independent columns."""
        point = np.zeros(self._frequencies.size + np.prod(self._data.block_shape), np.float32)
        fields, _ = self.split_point(point)
        energies = -np.log(self._data.smoothed_frequencies)
        fields[:] = energies - energies.mean(axis=1, keepdims=True)
        return point

    def precondition_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Return `gradient` times the inverse of the Hessian for independent columns.

        That Hessian has one Kronecker product of two columns' covariances per pair. Unlike a
        diagonal approximation, it resolves the gauge directions, which only the penalty curves.
        """
        config = PSEUDO_LIKELIHOOD_CONFIG
        variances, bases = self._column_spectra
        scale = config.curvature_fraction * self._data.total_weight
        field_gradient, block_gradient = self.split_point(gradient)
        step = np.empty_like(gradient)
        field_step, block_step = self.split_point(step)

        def precondition_column(column: int) -> None:
            basis = bases[column]
            field_curvatures = scale * variances[column] + 1
            field_step[column] = basis @ (field_gradient[column] @ basis / field_curvatures)
            pairs = get_pair_slice(column)
            curvatures = (2 * scale * variances[column, :, None]) * variances[:column, None]
            curvatures += 2 * self._coupling_penalty
            coordinates = basis.T.copy() @ block_gradient[pairs] @ bases[:column]
            coordinates /= curvatures
            np.matmul(basis @ coordinates, bases[:column].swapaxes(1, 2), out=block_step[pairs])

        self._executor.map_items(precondition_column, range(self._data.column_count))
        step *= config.first_step_size
        return step

    @cached_property
    def _column_spectra(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the covariance of each column's one-hot state."""
        frequencies = self._data.smoothed_frequencies[:, :, None]
        covariances = frequencies * (np.eye(self._data.state_count) - frequencies.swapaxes(1, 2))
        variances, bases = np.linalg.eigh(covariances)
        return np.maximum(variances, 0).astype(np.float32), bases.astype(np.float32, order="C")

    def compute_loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss at `point`, and its gradient as a new array."""
        gradient = np.zeros_like(point)
        # Each block receives two terms. Their sum does not depend on the order of the threads.
        gradient_lock = threading.Lock()
        losses = self._executor.run_tasks(
            lambda column: self._add_column_gradient(point, column, gradient, gradient_lock),
            range(self._data.column_count),
            self._report_progress,
        )
        loss = sum(losses)
        penalties = (PSEUDO_LIKELIHOOD_CONFIG.field_penalty, self._coupling_penalty)
        for penalty, values, value_gradient in zip(
            penalties, self.split_point(point), self.split_point(gradient), strict=True
        ):
            loss += penalty * float(np.vdot(values, values))
            value_gradient += 2 * penalty * values
        return loss, gradient

    def _allocate_column_terms(self) -> ColumnTerms:
        block_count = count_blocks(self._data.state_count)
        slab = allocate_aligned_zeros(block_count, self._frequencies.size * LANES)
        return ColumnTerms(slab, allocate_aligned_zeros(block_count * LANES))

    def _add_column_gradient(
        self, point: np.ndarray, column: int, gradient: np.ndarray, gradient_lock: threading.Lock
    ) -> Task[float]:
        """Add the gradient of the conditional of `column` to `gradient`, and return its loss."""
        state_count = self._data.state_count
        fields, blocks = self.split_point(point)
        terms = self._allocate_column_terms()
        terms.fields[:state_count] = fields[column]
        fill_slab(blocks, column, terms.slab)
        subtract_consensus(terms, self._frequencies, self._consensus)

        column_gradient = self._allocate_column_terms()
        tile_buffer = allocate_aligned_zeros(LANES, LANES)
        max_tile_count = len(self._chunks[0].weights) // LANES
        local_energies = allocate_aligned_zeros(max_tile_count, len(terms.fields), LANES)
        loss = 0.0
        for chunk in self._chunks:
            tiles = chunk.get_tiles(column)
            loss += accumulate_gradient(
                terms, state_count, tiles, tile_buffer, local_energies, column_gradient
            )
            yield 0.0

        restore_consensus(column_gradient, self._frequencies, self._consensus)
        field_gradient, block_gradient = self.split_point(gradient)
        field_gradient[column] = column_gradient.fields[:state_count]
        with gradient_lock:
            add_slab(column_gradient.slab, column, block_gradient)
        return loss


def maximize_pseudo_likelihood(
    data: WeightedSequences, coupling_penalty: float, executor: ThreadExecutor
) -> PottsParameters:
    """Fit `data` with the penalty `coupling_penalty` times the sum of the squared couplings."""
    config = PSEUDO_LIKELIHOOD_CONFIG
    losses: list[float] = []
    with track_progress("maximizing the pseudo-likelihood") as report_progress:
        objective = PseudoLikelihood(
            data,
            coupling_penalty,
            executor,
            lambda fraction, note="": report_progress(len(losses) / (len(losses) + 10)),
        )
        point = objective.create_initial_point()
        history_length = min(config.history_length, config.max_history_bytes // (2 * point.nbytes))
        iterates = iterate_lbfgs(
            objective.compute_loss_and_gradient,
            point,
            objective.precondition_gradient,
            max(history_length, 1),
        )
        for point, loss, _ in itertools.islice(iterates, config.max_iterations):  # noqa: B007
            losses.append(loss)
            report_progress(len(losses) / (len(losses) + 10))
            if len(losses) > 2 and losses[-3] - loss < config.tolerance * (losses[0] - loss):
                break
    return PottsParameters.from_centered(*objective.split_point(point), data.frequencies)
