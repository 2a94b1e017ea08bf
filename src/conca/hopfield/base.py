"""The estimator interface that all associative memories share."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from conca.hopfield.dynamics import DEFAULT_MAX_STEPS, RecallOptions, RecallStatus
from conca.hopfield.encoding import (
    BinaryLevels,
    EncodedCues,
    EncodedPatterns,
    Encoding,
    Patterns,
    encode_cues,
    encode_patterns,
)
from conca.hopfield.network import Network
from conca.hopfield.results import Matches, Trace, UnstablePatternWarning
from conca.hopfield.retrieval import limit_blas_threads, recall_batch, recall_rows
from conca.inference.results import ConvergenceWarning
from conca.io.model_file import SavedModel, serialize_random_state
from conca.runtime.executor import run_to_completion
from conca.utils.exceptions import NotFittedError
from conca.utils.params import ParamsMixin
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_integer, check_positive

_DEFAULT_STOCHASTIC_STEPS = 20


@dataclass(frozen=True)
class StabilityCheckConfig:
    """Bounds on the stability check in `fit`. The values are heuristic."""

    #: Pattern cells that the check may read. Checking one pattern reads all patterns.
    max_cell_reads: float = 4e9
    #: A shorter pattern is charged as this many cells, to account for per-pattern overhead.
    min_charged_cells: int = 200
    #: Unstable patterns that the warning lists by name.
    max_listed_names: int = 10


STABILITY_CHECK_CONFIG = StabilityCheckConfig()


@dataclass
class FittedState[NetworkType: Network]:
    """Everything that `fit` produces. It is assigned at once, so a failed fit changes nothing."""

    network: NetworkType
    encoding: Encoding
    names: list[str] | None
    #: The constructor parameters at the time of the fit.
    params: dict[str, Any]
    #: The cache of `stable_`.
    stable_mask: np.ndarray | None = None


class AssociativeMemory[NetworkType: Network](ParamsMixin, ABC):
    """Base class that validates and encodes the caller's arrays for a `Network`."""

    is_binary: ClassVar[bool] = True
    random_state: Seed = None
    n_jobs: int | None = None
    _fitted_state: FittedState[NetworkType] | None = None

    @abstractmethod
    def _build_network(self, patterns: np.ndarray) -> NetworkType:
        """Validate the parameters, and build the network for (pattern_count, cell_count) rows."""

    def _restore_network(self, patterns: np.ndarray, arrays: dict[str, np.ndarray]) -> NetworkType:
        """Build the network of a model file, which contains `arrays`."""
        return self._build_network(patterns)

    @property
    def _fitted(self) -> FittedState[NetworkType]:
        if self._fitted_state is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit first")
        return self._fitted_state

    def fit(self, patterns: Patterns, y: None = None) -> Self:
        """Store `patterns`, replacing any that were stored before.

        Emits `UnstablePatternWarning` if some patterns are not fixed points; see `stable_`.

        Parameters
        ----------
        patterns : array-like of shape (n_patterns, ...) or mapping from name to pattern
            Binary patterns are ±1, 0/1, booleans, any two numbers or grayscale images.
        y : None
            Ignored; present for compatibility with scikit-learn.

        Returns
        -------
        self
        """
        rows, encoding, names = encode_patterns(patterns, is_binary=self.is_binary)
        with limit_blas_threads(self.n_jobs):
            network = self._build_network(rows)
        self._fitted_state = FittedState(network, encoding, names, self.get_params())
        self._warn_about_unstable_patterns()
        return self

    @property
    def patterns_(self) -> np.ndarray:
        """A copy of the stored patterns, in their original shape and encoding."""
        return self._fitted.encoding.decode_rows(self._fitted.network.patterns)

    @property
    def names_(self) -> list[str] | None:
        """The names of the patterns, or None if `fit` did not receive a mapping."""
        return self._fitted.names

    @property
    def stable_(self) -> np.ndarray:
        """Whether each stored pattern is a fixed point, as an array of shape (n_patterns,)."""
        fitted = self._fitted
        if fitted.stable_mask is None:
            fitted.stable_mask = self._compute_stable_mask(np.arange(fitted.network.pattern_count))
        return fitted.stable_mask

    def recall(
        self,
        cues: ArrayLike,
        *,
        hold: bool = False,
        max_steps: int | None = None,
        synchronous: bool = False,
        temperature: float = 0.0,
    ) -> np.ndarray:
        """Update each cue until it reaches a fixed point.

        The first stage updates the unknown cells with the known cells clamped. The second stage
        updates all cells.

        Parameters
        ----------
        cues : array-like of shape (..., *pattern_shape) or (..., n_cells)
            NaN or a masked entry marks an unknown cell.
        hold : bool, default False
            Skip the second stage, so that known cells never change.
        max_steps : int, optional
            Maximum number of updates of every cell in each stage. The default is 1,000, or 20 at a
            positive `temperature`, where all steps are run.
        synchronous : bool, default False
            Update all neurons of a `Hopfield` simultaneously.
        temperature : float, default 0.0
            Temperature of the Glauber dynamics of a `Hopfield`.

        Returns
        -------
        ndarray
            The final states, with the shape and encoding of `cues`.
        """
        options = self._create_options(hold, max_steps, synchronous, temperature)
        rows, unknown_mask, batch_shape, encoding = self._encode_cues(cues)
        statuses = recall_rows(self._fitted.network, rows, unknown_mask, options, self.n_jobs)
        expects_convergence = max_steps is None and not temperature
        _warn_about_unconverged_cues(statuses, expects_convergence=expects_convergence)
        return encoding.decode_rows(rows).reshape(*batch_shape, *encoding.shape)

    def trace(
        self,
        cue: ArrayLike,
        *,
        hold: bool = False,
        max_steps: int | None = None,
        synchronous: bool = False,
        temperature: float = 0.0,
    ) -> Trace:
        """Recall one cue, and record the state and the energy at each step.

        Parameters
        ----------
        cue : array-like of shape pattern_shape or (n_cells,)
            NaN or a masked entry marks an unknown cell.
        hold, max_steps, synchronous, temperature
            As in `recall`.

        Returns
        -------
        Trace
        """
        options = self._create_options(hold, max_steps, synchronous, temperature)
        rows, unknown_mask, _, encoding = self._encode_cues(cue)
        if len(rows) != 1:
            raise ValueError(
                f"cue contains {len(rows):,} cues, expected one cue: for the outcomes of a batch, "
                "call identify(recall(cues))"
            )
        decoded_cue = encoding.decode_rows(rows)[0].astype(np.float64)
        if unknown_mask is not None:
            decoded_cue[unknown_mask.reshape(encoding.shape)] = np.nan

        network = self._fitted.network
        trajectory: list[np.ndarray] = []
        task = recall_batch(network, rows, unknown_mask, options, trajectory=trajectory)
        with limit_blas_threads(self.n_jobs):
            status = run_to_completion(task).item()
        states = np.concatenate(trajectory)
        matches = network.match_patterns(rows)
        pattern_index = matches.pattern.item()
        return Trace(
            outcome="cycle" if status == RecallStatus.CYCLE else matches.outcome.item(),
            pattern=pattern_index,
            distance=matches.distance.item(),
            name=self.names_[pattern_index] if self.names_ else None,
            settled=status == RecallStatus.CONVERGED,
            cue=decoded_cue,
            states=encoding.decode_rows(states),
            energies=network.compute_energies(states),
        )

    def energy(self, states: ArrayLike) -> np.ndarray | float:
        """Compute the energy of one state, or of each state in a batch.

        Parameters
        ----------
        states : array-like of shape (..., *pattern_shape) or (..., n_cells)
            States without unknown cells.

        Returns
        -------
        float or ndarray of shape (...)
        """
        encoded = self._encode_states(states)
        with limit_blas_threads(self.n_jobs):
            energies = self._fitted.network.compute_energies(encoded.rows)
        return energies.reshape(encoded.batch_shape)[()]

    def identify(self, states: ArrayLike) -> Matches:
        """Classify each state as a stored pattern, the negative of one, or spurious.

        Parameters
        ----------
        states : array-like of shape (..., *pattern_shape) or (..., n_cells)
            States without unknown cells.

        Returns
        -------
        Matches
            Each field has shape (...), and is a scalar for a single state.
        """
        encoded = self._encode_states(states)
        with limit_blas_threads(self.n_jobs):
            matches = self._fitted.network.match_patterns(encoded.rows)
        return Matches(*(field.reshape(encoded.batch_shape)[()] for field in matches))

    def to_saved(self) -> SavedModel:
        """Return the arrays and settings that `conca.save` writes."""
        fitted = self._fitted
        params = dict(fitted.params)
        if "random_state" in params:
            params["random_state"] = serialize_random_state(params["random_state"])
        arrays = {"patterns": fitted.network.patterns.reshape(-1, *fitted.encoding.shape)}
        settings = {
            "params": params,
            "names": fitted.names,
            "dtype": fitted.encoding.dtype.name,
            "levels": fitted.encoding.levels,
        }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Restore a memory from the result of `to_saved`."""
        rows, encoding, names = _read_saved_patterns(saved, is_binary=cls.is_binary)
        memory = cls(**saved.settings["params"])
        with limit_blas_threads(memory.n_jobs):
            network = memory._restore_network(rows, saved.arrays)
        memory._fitted_state = FittedState(network, encoding, names, memory.get_params())
        return memory

    def _compute_stable_mask(self, pattern_indices: np.ndarray) -> np.ndarray:
        """Return whether one update leaves each of the selected patterns unchanged."""
        network = self._fitted.network
        rows = network.patterns[pattern_indices]
        statuses = recall_rows(network, rows, None, RecallOptions(max_steps=1), self.n_jobs)
        return statuses == RecallStatus.CONVERGED

    def _warn_about_unstable_patterns(self) -> None:
        """Check all patterns, or an evenly spaced subset of them if that would be too slow."""
        config = STABILITY_CHECK_CONFIG
        network = self._fitted.network
        pattern_count = network.pattern_count
        reads_per_check = pattern_count * max(network.cell_count, config.min_charged_cells)
        affordable_count = int(config.max_cell_reads / reads_per_check)
        checked_count = min(pattern_count, max(network.batch_size, affordable_count))
        checked_indices = np.arange(checked_count) * pattern_count // checked_count
        is_exhaustive = checked_count == pattern_count
        is_stable = self.stable_ if is_exhaustive else self._compute_stable_mask(checked_indices)
        unstable_indices = checked_indices[~is_stable]
        if not len(unstable_indices):
            return

        listed_indices = unstable_indices[: config.max_listed_names]
        labels = [self.names_[index] if self.names_ else str(index) for index in listed_indices]
        if len(listed_indices) < len(unstable_indices):
            labels.append("...")
        noun = "patterns" if is_exhaustive else "patterns checked"
        summary = (
            f"{len(unstable_indices):,} of {checked_count:,} {noun} are not stable "
            f"({', '.join(labels)})"
        )
        warning = UnstablePatternWarning(summary, network.create_stability_hint())
        warnings.warn(warning, stacklevel=3)

    def _create_options(
        self, hold: bool, max_steps: int | None, synchronous: bool, temperature: float
    ) -> RecallOptions:
        temperature = 0.0 if temperature == 0 else check_positive("temperature", temperature)
        if max_steps is None:
            max_steps = _DEFAULT_STOCHASTIC_STEPS if temperature else DEFAULT_MAX_STEPS
        max_steps = check_integer("max_steps", max_steps)
        if self.random_state is None and not temperature:
            seed = 0  # A fixed sweep order makes recall at zero temperature deterministic.
        else:
            seed = int(create_rng(self.random_state).integers(2**63))
        options = RecallOptions(bool(hold), max_steps, bool(synchronous), temperature, seed)
        return self._fitted.network.validate_options(options)

    def _encode_cues(self, cues: ArrayLike) -> EncodedCues:
        """Encode cues, each of which must have at least one known cell."""
        encoded = encode_cues(cues, self._fitted.encoding)
        if encoded.unknown_mask is not None:
            is_empty = encoded.unknown_mask.all(axis=1)
            if is_empty.any():
                raise ValueError(
                    f"cue {is_empty.argmax()} has no known cell: to draw states without a cue, "
                    "use conca.sample"
                )
        return encoded

    def _encode_states(self, states: ArrayLike) -> EncodedCues:
        """Encode states, which must have no unknown cells."""
        encoded = encode_cues(states, self._fitted.encoding, "states")
        if encoded.unknown_mask is not None:
            raise ValueError(
                f"states has unknown cells ({np.count_nonzero(encoded.unknown_mask):,}), expected "
                "none: complete the states with recall first"
            )
        return encoded


def _warn_about_unconverged_cues(statuses: np.ndarray, *, expects_convergence: bool) -> None:
    descriptions = {RecallStatus.CYCLE: "alternate between two states: use synchronous=False"}
    if expects_convergence:
        descriptions[RecallStatus.MAX_STEPS_REACHED] = (
            f"did not converge in max_steps={DEFAULT_MAX_STEPS} steps: increase max_steps"
        )
    for status, description in descriptions.items():
        cue_count = np.count_nonzero(statuses == status)
        if cue_count:
            message = f"{cue_count:,} of {len(statuses):,} cues {description}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _read_saved_patterns(saved: SavedModel, *, is_binary: bool) -> EncodedPatterns:
    """Validate the patterns of a model file, and restore their original encoding and names."""
    rows, stored_encoding, _ = encode_patterns(saved.arrays["patterns"], is_binary=is_binary)
    dtype = np.dtype(saved.settings["dtype"])
    if dtype.kind not in "biuf":
        raise ValueError(
            f"dtype is {dtype.name}, expected a numeric or boolean type: the model file is corrupt"
        )
    names = saved.settings["names"]
    if names is not None and len(names) != len(rows):
        raise ValueError(
            f"names has {len(names)} entries, expected {len(rows)} from the saved patterns: the "
            "model file is corrupt"
        )
    levels = None
    if is_binary:
        saved_levels = saved.settings["levels"]
        levels = BinaryLevels(float(saved_levels[0]), float(saved_levels[1]))
    return EncodedPatterns(rows, Encoding(stored_encoding.shape, dtype, levels), names)
