"""Log-likelihoods: marginalization of missing values, and two-sided estimates of log Z."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy import torch

from conca.boltzmann.inference import costs
from conca.boltzmann.inference.chain_factory import GibbsSampler
from conca.boltzmann.inference.conditioned_model import FreeEnergyModel
from conca.boltzmann.inference.enumeration import create_enumerator
from conca.boltzmann.matrices import map_row_chunks
from conca.boltzmann.parameters import RBMParameters
from conca.inference.ais import AISRunner, Estimate, compute_log_weights, summarize_log_weights
from conca.kernels.boltzmann.arrays import REFERENCE
from conca.runtime.executor import Executor, run_to_completion
from conca.runtime.progress import track_progress
from conca.utils.numerics import logsumexp

_MAX_MIXTURE_AIS_STEPS = 30  # the path from a mixture that covers the RBM is short
_ROW_ENUMERATION_OVERHEAD = 3e-4  # Python's cost of enumerating one row's missing values
_MAX_RELIABLE_GAP = 1.0  # nats between the forward and reverse estimates


@dataclass(frozen=True)
class Likelihood:
    """The mean log-likelihood of some rows in nats, by two estimates with opposite biases.

    Attributes
    ----------
    forward, forward_stderr : float
        The estimate by annealed importance sampling (AIS), and its standard error. It tends to be
        too high, because AIS can miss modes.
    reverse, reverse_stderr : float
        The estimate by reverse AIS from the rows, and its standard error. It tends to be too low.
    exact : bool
        Whether log Z was computed by enumeration. Both estimates are then equal.

    References
    ----------
    Burda, Grosse and Salakhutdinov (2015). Accurate and conservative estimates of MRF
    log-likelihood using reverse annealing. AISTATS.
    """

    forward: float
    forward_stderr: float
    reverse: float
    reverse_stderr: float
    exact: bool

    @property
    def conservative(self) -> float:
        """The lower of the two estimates."""
        return min(self.forward, self.reverse)

    @property
    def stderr(self) -> float:
        """The standard error of `conservative`, as an estimate for these rows."""
        return self.forward_stderr if self.forward < self.reverse else self.reverse_stderr

    @property
    def reliable(self) -> bool:
        """Whether the two estimates are within one nat of each other."""
        return abs(self.forward - self.reverse) <= _MAX_RELIABLE_GAP


@dataclass(frozen=True)
class LogZBracket:
    """Estimates of log Z by forward AIS, which is biased low, and reverse AIS, biased high."""

    forward: Estimate
    reverse: Estimate
    is_exact: bool

    def to_likelihood(self, mean_log_marginal: float) -> Likelihood:
        """Normalize a mean of `compute_log_marginals`."""
        return Likelihood(
            forward=mean_log_marginal - self.forward.value,
            forward_stderr=self.forward.stderr,
            reverse=mean_log_marginal - self.reverse.value,
            reverse_stderr=self.reverse.stderr,
            exact=self.is_exact,
        )


def bracket_log_z(
    parameters: RBMParameters,
    initial_rows: np.ndarray,
    chain_count: int,
    step_count: int,
    rng: np.random.Generator,
    executor: Executor,
    device: torch.device | None = None,
) -> LogZBracket:
    """Run AIS in both directions, or enumerate if that is cheaper.

    Each direction runs at least `chain_count` chains for `step_count` steps. The reverse chains
    start at `initial_rows` of units.
    """
    model = FreeEnergyModel(parameters).condition_on()
    ais_cost = 2 * chain_count * step_count * costs.estimate_gibbs_step_cost(parameters)
    if model.estimate_enumeration_cost(1.0) < ais_cost:
        exact = Estimate(model.compute_exact_log_z(1.0), stderr=0.0)
        return LogZBracket(exact, exact, is_exact=True)

    if device is not None:
        model = model.to_device(device)
    factory = model.run_warmup(1.0, "auto", rng)
    if factory.mixture is not None:
        step_count = min(step_count, _MAX_MIXTURE_AIS_STEPS)
    runner = AISRunner(factory, factory.config.chain_batch_size, rng, executor)
    batch_count = math.ceil(chain_count / runner.batch_size)
    with track_progress("annealing forwards") as report_progress:
        forward = summarize_log_weights(
            runner.run_forward(batch_count, step_count, report_progress)
        )
    with track_progress("annealing backwards") as report_progress:
        create_chains = partial(factory.create_chains_from_rows, initial_rows)
        reverse = runner.run_reverse(create_chains, batch_count, step_count, report_progress)
    reference_log_z = factory.reference_log_z
    return LogZBracket(
        forward=Estimate(reference_log_z + forward.log_mean, forward.stderr),
        reverse=Estimate(reference_log_z + reverse.value, reverse.stderr),
        is_exact=False,
    )


def compute_log_marginals(
    parameters: RBMParameters,
    rows: np.ndarray,
    chain_count: int,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each row of units, compute log Σ exp(-free energy) over its missing values.

    The sum is exact where enumeration costs less than `chain_count` AIS runs of `step_count` steps.
    """
    is_missing = np.isnan(rows)
    log_marginals = -parameters.compute_free_energy(np.where(is_missing, 0.0, rows))
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    if not incomplete.size:
        return log_marginals
    # Duplicate rows share one estimate, so that equal rows get equal scores.
    keys = np.where(is_missing[incomplete], np.inf, rows[incomplete])
    _, first_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    distinct_rows = rows[incomplete[first_indices]]

    ais_cost = chain_count * step_count * costs.estimate_gibbs_step_cost(parameters)
    log_sums = _enumerate_missing(parameters, distinct_rows, ais_cost - _ROW_ENUMERATION_OVERHEAD)
    needs_ais = np.isnan(log_sums)
    if needs_ais.any():
        sampler = GibbsSampler(parameters)
        log_sums[needs_ais] = map_row_chunks(
            lambda chunk: _anneal_missing(sampler, chunk, chain_count, step_count, rng),
            distinct_rows[needs_ais],
            chain_count * (parameters.visible_count + parameters.hidden_count),
        )
    units = parameters.units
    log_jacobians = np.where(units.is_gaussian, np.log(units.scale)[units.variable_indices], 0.0)
    log_marginals[incomplete] = log_sums[inverse] + is_missing[incomplete] @ log_jacobians
    return log_marginals


def _enumerate_missing(parameters: RBMParameters, rows: np.ndarray, max_cost: float) -> np.ndarray:
    """Marginalize each row's missing values exactly, or give NaN if that costs over `max_cost`."""
    log_sums = np.full(len(rows), np.nan)
    if max_cost <= 0:
        return log_sums
    for index, row in enumerate(rows):
        if costs.estimate_enumeration_cost(parameters, is_free=np.isnan(row)) < max_cost:
            conditional, energy_offset = parameters.fix_units(row)
            log_sums[index] = create_enumerator(conditional).compute_log_z() - energy_offset
    return log_sums


def _anneal_missing(
    sampler: GibbsSampler,
    rows: np.ndarray,
    chain_count: int,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Marginalize the missing values of each row by AIS with `chain_count` clamped chains."""
    chains = sampler.create_chains(len(rows) * chain_count, rng)
    chains.clamp_states(np.repeat(rows, chain_count, axis=0))
    betas = np.linspace(0, 1, step_count)
    log_weights = run_to_completion(compute_log_weights(chains, chains.chain_count, betas))
    log_mean_weights = logsumexp(log_weights.reshape(-1, chain_count)) - math.log(chain_count)

    # The reference's log marginal: the terms of the known units, and the others' normalizers.
    network = sampler.network
    visible = slice(rows.shape[1])
    normalizers = sampler.compute_reference_log_normalizers()
    known = np.nan_to_num(rows)
    is_variable_missing = np.isnan(rows)[:, sampler.parameters.units.starts]
    reference_terms = known @ network.visible_bias[REFERENCE, visible]
    reference_terms = reference_terms + is_variable_missing @ normalizers.variables
    if network.precision.size:
        reference_terms -= known**2 @ network.precision[REFERENCE, visible] / 2
    return reference_terms + normalizers.hidden_layer + log_mean_weights
