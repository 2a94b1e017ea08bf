"""`PottsMachine`, the estimator of direct coupling analysis."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from conca.io.model_file import SavedModel, serialize_random_state
from conca.potts.model import Potts
from conca.potts.parsing import read_array
from conca.runtime.executor import ThreadExecutor, get_thread_count
from conca.sequences.alignment import MAX_SEQUENCE_COUNT, Alignment
from conca.sequences.encoding import Rows, SequenceEncoding, parse_rows
from conca.sequences.parameters import PottsParameters
from conca.sequences.reweighting import compute_default_weights, compute_sequence_weights
from conca.sequences.statistics import WeightedSequences
from conca.utils.exceptions import NotFittedError, ParameterError
from conca.utils.params import ParamsMixin
from conca.utils.probabilities import convert_probabilities
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_choice, check_integer, check_positive
lazy from conca import api
lazy from conca.potts.conditioned_model import ConditionedPotts
lazy from conca.sequences.boltzmann_learning import run_boltzmann_learning
lazy from conca.sequences.generation import draw_independent_states
lazy from conca.sequences.pseudo_likelihood import maximize_pseudo_likelihood

_METHODS = ("auto", "pseudo_likelihood")
_MAX_TOTAL_WEIGHT = 1e12  # squared gradients stay finite in float32


@dataclass(frozen=True, eq=False)
class _FittedFamily:
    """All results of one fit, so that an interrupted fit leaves the previous ones whole."""

    encoding: SequenceEncoding
    parameters: PottsParameters
    sequence_weights: np.ndarray
    #: From the pseudo-likelihood's couplings. Boltzmann learning makes contacts less precise.
    contact_scores: np.ndarray
    pearson: float | None
    #: The sweeps after which new chains were found to match the data, if they were.
    sweep_count: int | None

    @cached_property
    def model(self) -> Potts:
        return Potts.from_coefficients(self.parameters.to_coefficients())


class PottsMachine(ParamsMixin):
    """A fully connected Potts model of aligned sequences, for contacts, mutations and generation.

    Parameters
    ----------
    method : {"auto", "pseudo_likelihood"}, default "auto"
        "pseudo_likelihood" is fast, and suits contacts and mutation effects. "auto" continues by
        Boltzmann learning until the model reproduces the data's frequencies and correlations.
    random_state : int or generator, optional
        One seed gives one model at any `n_jobs`.
    n_jobs : int, optional
        The number of threads; by default all cores.
    identity : float, "auto" or None, default "auto"
        A sequence has the weight 1 / the number of sequences with at least this fraction of equal
        columns. None gives equal weights. "auto" is 0.8, or None if the sequences are so short
        or so conserved that random ones would reach it.
    regularization : float, default 0.2
        The pseudo-likelihood's penalty on the squared couplings is this times (n_columns - 1).

    Attributes
    ----------
    sequence_weights_ : ndarray of shape (n_sequences,)
        The weights of the training sequences. Their sum is the effective number of sequences.
    alphabet_ : str or None
        The symbol of each state, or None if the model was fitted to integers.
    pearson_ : float or None
        The Pearson correlation between the model's and the data's connected correlations, measured
        with new chains and corrected for their sampling noise. None without Boltzmann learning.

    References
    ----------
    Ekeberg, Lövkvist, Lan, Weigt and Aurell (2013). Improved contact prediction in proteins: using
    pseudolikelihoods to infer Potts models. Physical Review E 87.

    Figliuzzi, Barrat-Charlaix and Weigt (2018). How pairwise coevolutionary models capture the
    collective residue variability in proteins? Molecular Biology and Evolution 35.
    """

    _fit_result: _FittedFamily | None = None

    def __init__(
        self,
        method: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        *,
        identity: float | str | None = "auto",
        regularization: float = 0.2,
    ) -> None:
        self.method = method
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.identity = identity
        self.regularization = regularization

    @property
    def sequence_weights_(self) -> np.ndarray:
        return self._family.sequence_weights

    @property
    def alphabet_(self) -> str | None:
        return self._family.encoding.alphabet

    @property
    def pearson_(self) -> float | None:
        return self._family.pearson

    @property
    def encoding_(self) -> SequenceEncoding:
        """The conversion between sequences and states."""
        return self._family.encoding

    @property
    def _family(self) -> _FittedFamily:
        if self._fit_result is None:
            raise NotFittedError("this PottsMachine is not fitted: call fit(sequences) first")
        return self._fit_result

    def fit(self, sequences: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to aligned sequences.

        Parameters
        ----------
        sequences : Alignment, sequence of str, or array-like of shape (n_sequences, n_columns)
            Strings of equal length, or integers from 0.
        sample_weight : array-like of shape (n_sequences,), optional
            Non-negative weights, which replace those that `identity` gives. A weight of 2 counts
            as two independent sequences. Weights that sum to at most 1 are probabilities, and are
            scaled to frequencies.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If Boltzmann learning ends at its cost limit, clearly short of the data's statistics.
        """
        check_choice("method", self.method, _METHODS)
        regularization = check_positive("regularization", self.regularization)
        rng = create_rng(self.random_state)
        executor = ThreadExecutor(get_thread_count(self.n_jobs))
        rows = parse_rows(sequences, "sequences")
        if isinstance(sequences, Alignment):
            encoding = SequenceEncoding.from_alignment(sequences)
        else:
            encoding = SequenceEncoding.from_rows(rows)
        states = encoding.encode_rows(rows, "sequences")
        if sample_weight is None:
            weights = self._compute_weights(states, encoding.state_count, executor)
        else:
            weights = _validate_weights(sample_weight, len(states))

        data = WeightedSequences(states[weights > 0], weights[weights > 0], encoding.state_count)
        coupling_penalty = regularization * max(encoding.column_count - 1, 1)
        parameters = maximize_pseudo_likelihood(data, coupling_penalty, executor)
        contact_scores = parameters.compute_contact_scores(encoding.residue_states)
        pearson: float | None = None
        sweep_count = None
        if self.method == "auto":
            result = run_boltzmann_learning(data, parameters, rng, executor)
            parameters = result.parameters
            pearson = result.comparison.pearson
            sweep_count = result.sweep_count
        self._fit_result = _FittedFamily(
            encoding, parameters, weights, contact_scores, pearson, sweep_count
        )
        return self

    def energy(self, sequences: Any) -> Any:
        """Compute minus the log probability of sequences, up to one constant.

        Parameters
        ----------
        sequences : str, Alignment, sequence of str, or array-like of integers
            One sequence or several, aligned to the training sequences.

        Returns
        -------
        float or ndarray of shape (n_sequences,)
        """
        energies = self._family.model.energy(self._encode_sequences(sequences, "sequences"))
        return energies[0] if _is_single_sequence(sequences) else energies

    def sample(self, n: int, seed: Seed = None, *, temperature: float = 1.0) -> Rows:
        """Draw new sequences.

        After Boltzmann learning, each comes from its own chain, as long as those that matched the
        data in `fit`. Otherwise, or at another temperature, they come from `conca.sample`.

        Parameters
        ----------
        n : int
            The number of sequences.
        seed : int or generator, optional
            One seed gives one result at any `n_jobs`.
        temperature : float, default 1.0
            Below 1, sequences have lower energies and are less diverse.

        Returns
        -------
        list of str, or ndarray of shape (n, n_columns)
            Strings if the model was fitted to strings, and else integers.
        """
        family = self._family
        if family.sweep_count is None or temperature != 1:
            samples = api.sample(self, n, temperature=temperature, seed=seed, n_jobs=self.n_jobs)
            return family.encoding.decode_states(samples.states)
        sample_count = check_integer("n", n, maximum=MAX_SEQUENCE_COUNT)
        executor = ThreadExecutor(get_thread_count(self.n_jobs))
        states = draw_independent_states(
            family.parameters, sample_count, family.sweep_count, create_rng(seed), executor
        )
        return family.encoding.decode_states(states)

    def score_contacts(self) -> np.ndarray:
        """Score each pair of columns by the strength of its coupling.

        Returns
        -------
        ndarray of shape (n_columns, n_columns)
            The Frobenius norms of the pseudo-likelihood's couplings without gaps, in the zero-sum
            gauge, with the average product correction. It is symmetric, with a zero diagonal.
        """
        return self._family.contact_scores.copy()

    def score_mutations(self, wild_type: Any) -> pd.DataFrame:
        """Score every single substitution of a sequence.

        Parameters
        ----------
        wild_type : str, Alignment of one sequence, or array-like of shape (n_columns,)
            The sequence, aligned to the training sequences.

        Returns
        -------
        DataFrame of shape (n_columns, n_symbols)
            log P(mutant) - log P(wild type), by position from 0 and by symbol. It is 0 for the
            wild type's own symbols, and negative for harmful substitutions.
        """
        states = self._encode_sequences(wild_type, "wild_type")
        if len(states) != 1:
            raise ParameterError("wild_type", f"has {len(states):,} sequences, expected 1")
        return pd.DataFrame(
            self._family.parameters.compute_mutation_scores(states[0]),
            index=pd.RangeIndex(states.shape[1], name="position"),
            columns=pd.Index(self._family.encoding.symbols, name="symbol"),
        )

    def to_potts(self) -> Potts:
        """Return the model with the same energies, over indices into `alphabet_`.

        Returns
        -------
        Potts
        """
        return self._family.model

    def condition_on(self, given: Any = None) -> ConditionedPotts:
        """Return the model over the columns that `given` leaves free. Values may be symbols."""
        return self._family.model.condition_on(self._family.encoding.encode_given(given))

    def to_saved(self) -> SavedModel:
        """Return the content of the model file. Its keys are fixed by the file format."""
        family = self._family
        arrays = {
            "fields": family.parameters.fields,
            "couplings": family.parameters.couplings,
            "sequence_weights": family.sequence_weights,
            "contact_scores": family.contact_scores,
        }
        settings = {
            "method": self.method,
            "random_state": serialize_random_state(self.random_state),
            "n_jobs": self.n_jobs,
            "identity": self.identity,
            "regularization": self.regularization,
            "alphabet": family.encoding.alphabet,
            "molecule": family.encoding.molecule,
            "pearson": family.pearson,
            "sweep_count": family.sweep_count,
        }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Validate the content of a model file, and return its model."""
        arrays = saved.arrays
        settings = saved.settings
        fields = read_array(arrays["fields"], "the saved fields")
        couplings = np.array(arrays["couplings"], np.float32)
        if fields.ndim != 2 or not fields.size:
            raise ValueError(f"the saved fields have shape {fields.shape}, expected (L, q)")
        column_count, state_count = fields.shape
        expected_shape = (math.comb(column_count, 2), state_count, state_count)
        if couplings.shape != expected_shape or not np.isfinite(couplings).all():
            raise ValueError(
                f"the saved couplings have shape {couplings.shape}, expected finite values of "
                f"shape {expected_shape}"
            )
        machine = cls(
            settings["method"],
            settings["random_state"],
            settings["n_jobs"],
            identity=settings["identity"],
            regularization=settings["regularization"],
        )
        machine._fit_result = _FittedFamily(
            SequenceEncoding(column_count, state_count, settings["alphabet"], settings["molecule"]),
            PottsParameters(fields, couplings),
            arrays["sequence_weights"],
            arrays["contact_scores"].reshape(column_count, column_count),
            settings["pearson"],
            settings["sweep_count"],
        )
        return machine

    def _compute_weights(
        self, states: np.ndarray, state_count: int, executor: ThreadExecutor
    ) -> np.ndarray:
        if self.identity is None:
            return np.ones(len(states))
        if self.identity == "auto":
            return compute_default_weights(states, state_count, executor)
        identity = check_positive("identity", self.identity)
        if identity > 1:
            raise ParameterError("identity", f"must be a fraction of at most 1, got {identity!r}")
        return compute_sequence_weights(states, identity, executor)

    def _encode_sequences(self, sequences: Any, parameter: str) -> np.ndarray:
        rows = parse_rows([sequences] if _is_single_sequence(sequences) else sequences, parameter)
        return self._family.encoding.encode_rows(rows, parameter)


def _is_single_sequence(sequences: Any) -> bool:
    if isinstance(sequences, list | tuple | np.ndarray) and len(sequences):
        return isinstance(sequences[0], int | np.number | np.bool_)
    return isinstance(sequences, str)


def _validate_weights(sample_weight: ArrayLike, sequence_count: int) -> np.ndarray:
    weights = read_array(sample_weight, "sample_weight")
    if weights.shape != (sequence_count,):
        raise ParameterError(
            "sample_weight", f"has shape {weights.shape}, expected ({sequence_count},)"
        )
    if weights.min() < 0:
        raise ParameterError("sample_weight", f"must be non-negative, got {weights.min()}")
    if not 0 < weights.sum() <= _MAX_TOTAL_WEIGHT:
        raise ParameterError(
            "sample_weight",
            f"sums to {weights.sum():g}, expected a positive number of sequences up to "
            f"{_MAX_TOTAL_WEIGHT:g}: rescale it",
        )
    return convert_probabilities(weights)
