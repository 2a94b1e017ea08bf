"""The last part of a default fit: check the model's moments, and learn until they match.

Pseudo-likelihood sees only the neighborhood of the data, and persistent chains stay in their modes.
Either can leave a model whose equilibrium samples are unlike the data.
"""

import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.chain_factory import GibbsSampler
from conca.boltzmann.inference.costs import count_coupling_columns, estimate_gibbs_step_cost
from conca.boltzmann.inference.stratified_ais import (
    STRATIFICATION,
    WeightedDraws,
    draw_weighted_samples,
)
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.dataset import Dataset, gather_dense_rows
from conca.boltzmann.training.inactive_units import (
    has_only_inactive_units,
    reinitialize_hidden_unit,
)
from conca.boltzmann.training.line_search import create_independent_parameters, search_line
from conca.boltzmann.training.mode_weights import MODE_SAMPLE_STEP_COUNT, add_mode_samples
from conca.boltzmann.training.moments import MomentErrors, compare_moments
from conca.boltzmann.training.proximal_step import MAX_ITERATION_COUNT, take_proximal_step
from conca.boltzmann.training.reporting import print_record
from conca.inference.results import ConvergenceWarning
from conca.runtime.executor import Executor
from conca.runtime.progress import ProgressReporter, track_progress


@dataclass(frozen=True)
class MatchingConfig:
    """Heuristic effort of moment matching. Costs are estimated seconds."""

    #: The chain count is the largest in this range whose round costs at most `round_cost`.
    min_chain_count: int = 512
    max_chain_count: int = 4096
    round_cost: float = 2.0
    #: The AIS steps of each chain. They double while the Monte Carlo error exceeds that
    #: of one independent draw per chain by `max_noise_ratio`.
    initial_step_count: int = 40
    max_step_count: int = 320
    max_noise_ratio: float = 2.2
    #: The positive phase has at most this many rows per chain.
    rows_per_chain: int = 5
    #: Data with missing or latent values is repeated up to this size, to average their draws.
    min_imputed_row_count: int = 4000
    max_round_count: int = 30
    max_cost: float = 60.0
    #: A round backtracks toward the best one if its error is larger by this factor. It backtracks
    #: toward independent units while no round's error of the means is below `max_mean_error`.
    max_error_growth: float = 2.0
    max_mean_error: float = 1.0
    #: A round is stalled unless it lowers the error by this fraction.
    min_improvement: float = 0.1
    max_stalled_round_count: int = 2
    #: The same limit while the error along the first principal component is too large.
    max_stalled_component_round_count: int = 4
    #: A warning is emitted if an error ends above this multiple of its tolerance.
    warning_factor: float = 3.0


MATCHING = MatchingConfig()


class _Evaluation(NamedTuple):
    parameters: RBMParameters
    rows: np.ndarray
    draws: WeightedDraws
    errors: MomentErrors


class MomentMatcher:
    """Boltzmann learning on `dataset`, in rounds of a stratified AIS run and a proximal step.

    `prior` is the precision of the weights' prior, if the user has fixed it.
    """

    def __init__(
        self,
        dataset: Dataset,
        prior: float | None,
        rng: np.random.Generator,
        executor: Executor,
        *,
        verbose: bool,
    ) -> None:
        self._dataset = dataset
        self._weight_decay = (prior or 0.0) / dataset.total_weight
        self._rng = rng
        self._executor = executor
        self._verbose = verbose

    def match_moments(self, parameters: RBMParameters) -> RBMParameters:
        """Return `parameters` if they pass the check, and otherwise the best round's."""
        with track_progress("matching moments") as report_progress:
            best = self._run_rounds(parameters, report_progress)
        self._warn_of_mismatch(best)
        if best.parameters is parameters:
            return parameters
        return add_mode_samples(best.parameters, self._dataset, self._rng, MODE_SAMPLE_STEP_COUNT)

    def _warn_of_mismatch(self, best: _Evaluation) -> None:
        """Warn of a clear error, unless the model's capacity or its prior explains it."""
        errors = best.errors
        factor = MATCHING.warning_factor
        can_match = not self._weight_decay and self._has_all_couplings(best.parameters)
        if not errors.means.is_within(factor):
            mismatch = (
                f"means differ from the data's by {errors.means.value:.2f} standard deviations"
            )
        elif not errors.component.is_within(factor) and (can_match or errors.is_overcorrelated):
            direction = "stronger" if errors.is_overcorrelated else "weaker"
            mismatch = f"correlations are clearly {direction} than the data's"
        elif self._is_at_saddle_point(best):
            mismatch = "hidden units have learned none of the data's correlations"
        elif not errors.correlations.is_within(factor) and can_match:
            mismatch = f"correlations differ from the data's by {errors.correlations.value:.2f}"
        else:
            return
        warnings.warn(
            f"the fitted model's {mismatch}, so its samples are unlike the data: fit with "
            "method='tempered' or a larger prior",
            ConvergenceWarning,
            stacklevel=5,
        )

    def _has_all_couplings(self, parameters: RBMParameters) -> bool:
        """Whether each pair of observed units has a coupling, which can match its correlation."""
        if parameters.couplings is None:
            return False
        observed = slice(len(self._dataset.means))
        is_pair = ~np.eye(len(self._dataset.means), dtype=bool)
        return bool(parameters.couplings[observed, observed][is_pair].all())

    def _run_rounds(
        self, parameters: RBMParameters, report_progress: ProgressReporter
    ) -> _Evaluation:
        config = MATCHING
        step_count = config.initial_step_count
        affordable_count = int(config.round_cost / _estimate_chain_cost(parameters, step_count))
        chain_count = min(max(affordable_count, config.min_chain_count), config.max_chain_count)
        max_noise = config.max_noise_ratio / math.sqrt(chain_count)
        best: _Evaluation | None = None
        stalled_count = 0
        total_cost = 0.0
        for round_index in range(config.max_round_count):
            current = self._evaluate_parameters(parameters, chain_count, step_count)
            errors = current.errors
            is_improved = best is None or (
                errors.total < (1 - config.min_improvement) * best.errors.total
            )
            if is_improved:
                stalled_count = 0
            elif best is not None and not _has_overshot(current, best):
                stalled_count += 1
            if best is None or best.parameters is parameters or errors.total < best.errors.total:
                best = current
            total_cost += chain_count * _estimate_chain_cost(parameters, step_count)
            report_progress(max(total_cost / config.max_cost, round_index / config.max_round_count))

            needs_longer_anneal = (
                errors.noise > max(max_noise, errors.entrywise_total / 2)
                and step_count < config.max_step_count
            )
            is_capacity_limited = _is_capacity_limited(best.errors, stalled_count)
            is_finished = is_capacity_limited or (errors.is_tolerable and not needs_longer_anneal)
            if is_finished or total_cost > config.max_cost:
                break
            if needs_longer_anneal:
                step_count *= 2
            else:
                parameters = self._take_step(current, best)
        assert best is not None
        return best

    def _take_step(self, current: _Evaluation, best: _Evaluation) -> RBMParameters:
        parameters, rows, draws, _ = current
        if best.errors.means.value > MATCHING.max_mean_error:
            anchor = create_independent_parameters(parameters, rows.mean(axis=0, dtype=np.float64))
            return search_line(anchor, parameters, rows, draws)
        if self._is_at_saddle_point(current):
            return reinitialize_hidden_unit(parameters, rows)
        if _has_overshot(current, best):
            return search_line(best.parameters, parameters, rows, draws)
        observation_count = self._count_observations(rows)
        return take_proximal_step(parameters, rows, draws, observation_count, self._weight_decay)

    def _is_at_saddle_point(self, evaluation: _Evaluation) -> bool:
        """Whether correlations are too weak because no hidden unit is in use."""
        errors = evaluation.errors
        is_undercorrelated = not (errors.component.is_within() or errors.is_overcorrelated)
        has_free_units = not self._weight_decay and has_only_inactive_units(evaluation.parameters)
        return is_undercorrelated and has_free_units

    def _count_observations(self, rows: np.ndarray) -> float:
        return min(self._dataset.total_weight, len(rows))

    def _evaluate_parameters(
        self, parameters: RBMParameters, chain_count: int, step_count: int
    ) -> _Evaluation:
        rows = self._draw_complete_rows(parameters, MATCHING.rows_per_chain * chain_count)
        pilot_parameters = add_mode_samples(parameters, self._dataset, self._rng, step_count=0)
        with track_progress("annealing") as report_progress:
            draws = draw_weighted_samples(
                pilot_parameters,
                chain_count,
                step_count,
                self._rng,
                self._executor,
                report_progress,
            )
        observed_rows = rows[:, : len(self._dataset.means)]
        errors = compare_moments(observed_rows, draws, self._count_observations(rows))
        if self._verbose:
            print_record(
                {
                    "mean error": errors.means.value,
                    "correlation error": errors.correlations.value,
                    "component error": errors.component.value,
                    "stderr": errors.noise,
                }
            )
        return _Evaluation(parameters, rows, draws, errors)

    def _draw_complete_rows(self, parameters: RBMParameters, max_count: int) -> np.ndarray:
        """Draw up to `max_count` data rows, and sample their fractional and missing values."""
        dataset = self._dataset
        min_count = 1
        if dataset.weights is not None:
            min_count = max_count
        elif dataset.has_missing:
            min_count = MATCHING.min_imputed_row_count
        indices = dataset.draw_passes(min_count, self._rng, includes_held_out=True)
        rows = gather_dense_rows(dataset.rows, indices[:max_count])
        parameters.units.binarize_stochastically(rows, self._rng)
        if dataset.has_missing:
            return GibbsSampler(parameters).create_chains_at(rows, self._rng).visible
        return rows


def _is_capacity_limited(errors: MomentErrors, stalled_count: int) -> bool:
    """Whether to accept `errors`, since too few hidden units or couplings explain the stall."""
    if not errors.means.is_within():
        return False
    if errors.component.is_within():
        return stalled_count >= MATCHING.max_stalled_round_count
    return stalled_count >= MATCHING.max_stalled_component_round_count


def _has_overshot(current: _Evaluation, best: _Evaluation) -> bool:
    max_error = MATCHING.max_error_growth * best.errors.entrywise_total
    return current.errors.entrywise_total > max_error


def _estimate_chain_cost(parameters: RBMParameters, step_count: int) -> float:
    """Estimate the cost of one round per chain. An AIS step costs about two Gibbs steps."""
    draw_count = STRATIFICATION.draws_per_chain
    gibbs_step_count = 2 * step_count + draw_count * STRATIFICATION.thinning_interval
    column_count = parameters.hidden_count + count_coupling_columns(parameters)
    row_cost = 6e-11 * parameters.visible_count * column_count + 5e-9 * column_count
    step_cost = MAX_ITERATION_COUNT * (draw_count + MATCHING.rows_per_chain) * row_cost
    return gibbs_step_count * estimate_gibbs_step_cost(parameters) + step_cost
