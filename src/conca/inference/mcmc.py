"""MCMC sampling: run chains until they converge, then thin by their autocorrelation time."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from conca.inference.annealing_path import (
    AnnealingPath,
    advance_interruptibly,
    get_steps_per_call,
    measure_annealing_path,
)
from conca.inference.diagnostics import (
    MAX_R_HAT,
    ChainDiagnostics,
    SplitChainMoments,
    compute_diagnostics,
    compute_rank_diagnostics,
)
from conca.inference.protocols import (
    ChainFactory,
    ConditionedModel,
    ContinuousChainFactory,
    Draws,
    GradientChains,
)
from conca.inference.results import ConvergenceWarning, Samples
from conca.inference.tempering import TEMPERING_CONFIG, ParallelTempering, get_temperature_count
from conca.runtime.cost_model import COST_MODEL
from conca.runtime.executor import Executor, Task
from conca.runtime.progress import ProgressReporter, track_progress
from conca.utils.exceptions import ParameterError

MAX_SAMPLE_VALUES = 10**10


@dataclass(frozen=True)
class MCMCConfig:
    """Heuristic limits of `sample`. Costs are estimated seconds."""

    max_burn_in_cost: float = 40.0
    max_sampling_cost: float = 60.0
    #: The steps before the first window, for chains that need no annealing.
    initial_step_count: int = 4
    #: The draws per ladder in each convergence check.
    window_length: int = 64
    #: Gradient steps are costly, so many continuous chains use windows as short as this.
    min_window_length: int = 24
    #: The draws of all chains that such a window must still contain.
    min_window_draw_count: int = 3072
    #: The largest autocorrelation time, in draws, that one window estimates well.
    max_autocorrelation_time: float = 2.5
    #: Rapidly mixing chains hide no slow mode. If their final draws give the diagnostics, burn-in
    #: only sets the thinning interval, and accepts this time, which it underestimates by 10%.
    max_pilot_autocorrelation_time: float = 7.0
    #: The draws per ladder that those diagnostics need.
    min_rapid_draw_count: int = 32
    #: Ladders are split into at most this many batches, which are the units of parallel work.
    max_batch_count: int = 128
    #: Enough ladders for 64 batches of SIMD lanes.
    max_ladder_count: int = 2048
    #: With work for fewer batches than this, half as many ladders are used.
    min_wide_batch_count: int = 32
    #: The most draws of all discrete chains in a window, so that more chains cost no more burn-in.
    max_window_draw_count: int = 2**16
    #: Draws are added to the running moments once they have this many values.
    buffer_size: int = 2**15


MCMC_CONFIG = MCMCConfig()


class _BatchResult(NamedTuple):
    batch: ParallelTempering
    moments: SplitChainMoments
    draws: list[Draws]


class _BurnInResult(NamedTuple):
    """The thinning interval of the last window, in steps, and that window's diagnostics."""

    thinning_interval: int
    diagnostics: ChainDiagnostics
    #: The window's draws, which only continuous chains store.
    draws: Draws | None
    is_converged: bool

    @property
    def steps_per_independent_draw(self) -> float:
        return self.thinning_interval * self.diagnostics.autocorrelation_time


@dataclass(frozen=True)
class _SamplingContext:
    """The inputs of one call of `run_mcmc`."""

    model: ConditionedModel
    factory: ChainFactory
    sample_count: int
    rng: np.random.Generator
    executor: Executor
    report_progress: ProgressReporter

    @cached_property
    def continuous_factory(self) -> ContinuousChainFactory | None:
        return self.factory if isinstance(self.factory, ContinuousChainFactory) else None


def run_mcmc(
    model: ConditionedModel,
    factory: ChainFactory,
    sample_count: int,
    method: str,
    rng: np.random.Generator,
    executor: Executor,
) -> Samples:
    """Draw states of the free variables.

    `method` is "chains", "tempering", "auto" or the name of a transition kernel. The last two use
    single-temperature chains, and fall back to tempering if those do not converge.
    """
    _check_output_size(factory, sample_count)
    with track_progress("sampling") as report_progress:
        context = _SamplingContext(model, factory, sample_count, rng, executor, report_progress)
        ensemble, burn_in = _create_converged_ensemble(context, method)
        previous_divergence_count = ensemble.count_divergences()
        draws, diagnostics = _draw_final_samples(context, ensemble, burn_in)
    if diagnostics.r_hat > MAX_R_HAT:
        warnings.warn(
            f"the chains have not converged (R-hat {diagnostics.r_hat:.2f}, above {MAX_R_HAT}), so "
            f"the draws may be biased: {factory.config.remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )
    if ensemble.is_tempered:
        method = "tempering"
    elif method == "auto":
        method = "chains"
    return Samples(
        draws.states.reshape(draws.energies.size, *draws.states.shape[2:])[:sample_count],
        draws.energies.ravel()[:sample_count],
        ess=sample_count / diagnostics.autocorrelation_time,
        r_hat=diagnostics.r_hat,
        method=method,
        divergences=ensemble.count_divergences() - previous_divergence_count,
        n_chains=ensemble.ladder_count,
    )


def _check_output_size(factory: ChainFactory, sample_count: int) -> None:
    if sample_count <= 1000:  # within the limit, since no model has over 10**7 variables
        return
    chains = factory.create_chains(1, np.random.default_rng(0))
    value_count = sample_count * chains.get_states(np.arange(1)).size
    if value_count > MAX_SAMPLE_VALUES:
        raise ParameterError(
            "n",
            f"is {sample_count:,}, which gives {value_count:,} values, above the limit of "
            f"{MAX_SAMPLE_VALUES:,}: draw fewer samples",
        )


def _create_converged_ensemble(
    context: _SamplingContext, method: str
) -> tuple[_ChainEnsemble, _BurnInResult]:
    if context.factory.config.is_rapidly_mixing and method != "tempering":
        ensemble = _ChainEnsemble(context, betas=np.ones(1))
        target_only = AnnealingPath(betas=np.ones(1), cumulative_lengths=np.zeros(1))
        return ensemble, ensemble.run_burn_in(target_only, MCMC_CONFIG.max_burn_in_cost)
    config = context.factory.config
    max_cost = config.cost_factor * MCMC_CONFIG.max_burn_in_cost
    get_path = cache(partial(measure_annealing_path, context.factory, context.rng))
    # Annealing gains nothing if the reference is already close to the target.
    path = None if config.is_reference_accurate else get_path()
    if method != "tempering":
        ensemble = _ChainEnsemble(context, betas=np.ones(1))
        if method == "chains" or not config.supports_tempering:
            return ensemble, ensemble.run_burn_in(path, max_cost)
        # Beyond this thinning interval, tempering is cheaper than single-temperature chains.
        temperature_count = 2 if path is None else get_temperature_count(path)
        burn_in = ensemble.run_burn_in(path, max_cost / 4, 8 * temperature_count)
        # The cost of 8 windows on the smallest ensemble, which has 16 ladders.
        tempering_cost = 16 * temperature_count * config.step_cost * 8 * MCMC_CONFIG.window_length
        if burn_in.is_converged or tempering_cost >= max_cost:
            return ensemble, burn_in
    path = get_path()
    ensemble = _ChainEnsemble(context, path.create_schedule(get_temperature_count(path)))
    return ensemble, ensemble.run_burn_in(path, max_cost)


def _draw_final_samples(
    context: _SamplingContext, ensemble: _ChainEnsemble, burn_in: _BurnInResult
) -> tuple[Draws, ChainDiagnostics]:
    draw_count = ensemble.final_draw_count
    thinning_factor = context.factory.config.get_thinning_factor(context.sample_count)
    target_interval = thinning_factor * burn_in.steps_per_independent_draw
    cost_factor = 1.0 if burn_in.is_converged else context.factory.config.cost_factor
    max_interval = cost_factor * MCMC_CONFIG.max_sampling_cost / (draw_count * ensemble.step_cost)
    thinning_interval = max(1, int(min(target_interval, max_interval)))
    results = ensemble.draw_samples(draw_count, thinning_interval, should_store=True)

    draws = _collect_draws(results)
    continuous_factory = context.continuous_factory
    if continuous_factory is not None:
        draws = continuous_factory.convert_draws(draws)

    if ensemble.has_diagnosable_draws:
        diagnostics = compute_diagnostics([result.moments for result in results])
        if continuous_factory is not None:
            diagnostics = diagnostics.combine_worst(compute_rank_diagnostics(*draws))
        return draws, diagnostics

    # The chains are too short for diagnostics, so rescale those of the last burn-in window.
    diagnostics = burn_in.diagnostics
    if continuous_factory is not None and burn_in.draws is not None:
        window_draws = continuous_factory.convert_draws(burn_in.draws)
        diagnostics = diagnostics.combine_worst(compute_rank_diagnostics(*window_draws))
    autocorrelation_time: float = draw_count
    if burn_in.is_converged:
        step_count = burn_in.thinning_interval * diagnostics.autocorrelation_time
        autocorrelation_time = min(draw_count, max(1, step_count / thinning_interval))
    return draws, ChainDiagnostics(autocorrelation_time, diagnostics.r_hat)


def _collect_draws(results: list[_BatchResult]) -> Draws:
    batch_draws = [_concatenate_draws(result.draws, axis=0) for result in results]
    return _concatenate_draws(batch_draws, axis=1)


def _concatenate_draws(parts: list[Draws], axis: int) -> Draws:
    return Draws(
        np.concatenate([part.states for part in parts], axis),
        np.concatenate([part.energies for part in parts], axis),
    )


class _ChainEnsemble:
    """Temperature ladders in a fixed number of batches, each batch with its own random stream."""

    def __init__(self, context: _SamplingContext, betas: np.ndarray) -> None:
        self._context = context
        self.is_tempered = len(betas) > 1
        min_ladder_count = _choose_ladder_count(context, len(betas))
        batch_count = _choose_batch_count(context, min_ladder_count, len(betas))
        ladders_per_batch = math.ceil(min_ladder_count / batch_count)
        chains_per_batch = ladders_per_batch * len(betas)
        self.ladder_count = ladders_per_batch * batch_count
        self.window_length = _choose_window_length(context, self.ladder_count)
        self._batches = [
            ParallelTempering(
                context.factory.create_chains(chains_per_batch, rng), ladders_per_batch, betas, rng
            )
            for rng in context.rng.spawn(batch_count)
        ]
        self._batch_step_cost = chains_per_batch * context.factory.config.step_cost
        swap_overhead = COST_MODEL.sampling_round_overhead if self.is_tempered else 0.0
        #: The cost of one step of all chains.
        self.step_cost = batch_count * (self._batch_step_cost + swap_overhead)

    @property
    def final_draw_count(self) -> int:
        """The draws of each ladder that make up the requested samples."""
        return math.ceil(self._context.sample_count / self.ladder_count)

    @property
    def has_diagnosable_draws(self) -> bool:
        """Whether the final draws are enough for diagnostics."""
        if self._context.factory.config.is_rapidly_mixing and not self.is_tempered:
            return self.final_draw_count >= MCMC_CONFIG.min_rapid_draw_count
        return self.final_draw_count >= self.window_length

    def count_divergences(self) -> int:
        return sum(
            batch.chains.divergence_count
            for batch in self._batches
            if isinstance(batch.chains, GradientChains)
        )

    def run_burn_in(
        self, path: AnnealingPath | None, max_cost: float, max_thinning_interval: float = math.inf
    ) -> _BurnInResult:
        """Run windows with a growing thinning interval, until convergence or either limit."""
        if path is None:
            betas = np.ones(MCMC_CONFIG.initial_step_count)
        else:
            # Annealing from the reference distribution gives overdispersed initial states.
            step_count = int(np.clip(max_cost / 8 / self.step_cost, 16, 16 + 20 * path.length))
            betas = path.create_schedule(step_count)
        self._batches = self._run_batches(partial(_anneal_batch, betas, self._batch_step_cost))

        window_length = self.window_length
        should_store = self._context.continuous_factory is not None
        max_time = MCMC_CONFIG.max_autocorrelation_time
        if self._context.factory.config.is_rapidly_mixing and self.has_diagnosable_draws:
            max_time = MCMC_CONFIG.max_pilot_autocorrelation_time
        remaining_cost = max_cost
        thinning_interval = TEMPERING_CONFIG.steps_per_swap if self.is_tempered else 1
        while True:
            for batch in self._batches:
                batch.adapt_betas()
            results = self.draw_samples(window_length, thinning_interval, should_store=should_store)
            diagnostics = compute_diagnostics([result.moments for result in results])
            draws = _collect_draws(results) if should_store else None
            is_converged = diagnostics.autocorrelation_time <= max_time
            burn_in = _BurnInResult(thinning_interval, diagnostics, draws, is_converged)
            remaining_cost -= window_length * thinning_interval * self.step_cost
            is_close = diagnostics.autocorrelation_time < 3 * max_time
            thinning_interval *= 2 if is_close else 4
            is_affordable = window_length * thinning_interval * self.step_cost <= remaining_cost
            if is_converged or not is_affordable or thinning_interval > max_thinning_interval:
                return burn_in

    def draw_samples(
        self, draw_count: int, thinning_interval: int, *, should_store: bool
    ) -> list[_BatchResult]:
        """Draw `draw_count` states from each ladder, `thinning_interval` steps apart."""
        if self.is_tempered:
            steps_per_round = TEMPERING_CONFIG.steps_per_swap
        else:
            steps_per_round = get_steps_per_call(self._batch_step_cost)
        round_lengths = [
            min(steps_per_round, thinning_interval - start)
            for start in range(0, thinning_interval, steps_per_round)
        ]
        results = self._run_batches(
            partial(_sample_batch, self._context.model, draw_count, round_lengths, should_store)
        )
        self._batches = [result.batch for result in results]
        return results

    def _run_batches(self, create_task: Callable[[ParallelTempering], Task[Any]]) -> list[Any]:
        context = self._context
        return context.executor.run_tasks(create_task, self._batches, context.report_progress)


def _choose_ladder_count(context: _SamplingContext, temperature_count: int) -> int:
    config = context.factory.config
    sample_count = context.sample_count
    if config.is_rapidly_mixing:  # more chains would only multiply the burn-in
        return min(max(sample_count // 1000, 16), 1024)
    if context.model.is_thread_safe:
        two_batches = 2 * config.chain_batch_size // temperature_count
        max_count = _choose_max_ladder_count(context, temperature_count)
        return min(max(sample_count // (20 * temperature_count), 16, two_batches), max_count)
    # In a single batch, more chains mean a costlier burn-in but fewer calls. Balance the two.
    step_count = 2 * sample_count * config.get_thinning_factor(sample_count)
    squared_optimum = (
        step_count * config.chain_batch_size / MCMC_CONFIG.window_length / temperature_count
    )
    ladder_count = int(np.clip(math.sqrt(squared_optimum), 32, 4096))
    if context.continuous_factory is not None and sample_count >= MCMC_CONFIG.min_window_draw_count:
        # The final draws then fill a window, so the diagnostics describe those draws.
        return min(ladder_count, sample_count // MCMC_CONFIG.min_window_length)
    return ladder_count


def _choose_max_ladder_count(context: _SamplingContext, temperature_count: int) -> int:
    """Return the higher limit only if it fills many workers: longer chains sharpen diagnostics."""
    config = MCMC_CONFIG
    batch_count = _choose_batch_count(context, config.max_ladder_count, temperature_count)
    is_wide = batch_count >= config.min_wide_batch_count
    return config.max_ladder_count if is_wide else config.max_ladder_count // 2


def _choose_window_length(context: _SamplingContext, ladder_count: int) -> int:
    config = MCMC_CONFIG
    if context.continuous_factory is None:
        length = config.max_window_draw_count // ladder_count
        return min(max(length, config.window_length // 2), config.window_length)
    length = config.min_window_draw_count // ladder_count
    return min(max(length, config.min_window_length), config.window_length)


def _choose_batch_count(
    context: _SamplingContext, ladder_count: int, temperature_count: int
) -> int:
    """Return a power of 2. Small batches spend their time in Python, which threads cannot share."""
    if not context.model.is_thread_safe:
        return 1
    config = context.factory.config
    chain_count = ladder_count * temperature_count
    efficient_count = min(
        ladder_count,
        chain_count / config.chain_batch_size,
        chain_count * config.step_cost / COST_MODEL.sampling_round_overhead,
    )
    return 2 ** int(math.log2(min(max(efficient_count, 1), MCMC_CONFIG.max_batch_count)))


def _anneal_batch(
    betas: np.ndarray, batch_step_cost: float, batch: ParallelTempering
) -> Task[ParallelTempering]:
    """Anneal each chain through `betas`, up to its own beta in the ladder."""
    chain_betas = batch.to_chain_betas(np.minimum(betas[:, None], batch.betas))
    yield from advance_interruptibly(batch.chains, chain_betas, batch_step_cost)
    if isinstance(batch.chains, GradientChains):
        # R-hat then compares chains from the reference with chains that never used it.
        batch.chains.restart_from_warmup(batch.target_chain_indices[::2])
    return batch


def _sample_batch(
    model: ConditionedModel,
    draw_count: int,
    round_lengths: list[int],
    should_store: bool,
    batch: ParallelTempering,
) -> Task[_BatchResult]:
    """Draw `draw_count` states per ladder, with rounds of `round_lengths` steps before each."""
    moments = SplitChainMoments(max(draw_count, 2))
    gradient_chains = batch.chains if isinstance(batch.chains, GradientChains) else None
    stored_draws = []
    state_buffer = []
    energy_buffer = []
    for draw_index in range(draw_count):
        for step_count in round_lengths:
            batch.run_round(step_count)
            yield draw_index / draw_count
        state_buffer.append(batch.get_target_states())
        if gradient_chains is not None:
            energy_buffer.append(gradient_chains.get_energies(batch.target_chain_indices))
        is_buffer_full = len(state_buffer) * state_buffer[0].size > MCMC_CONFIG.buffer_size
        if is_buffer_full or draw_index + 1 == draw_count:
            states = np.stack(state_buffer)
            if gradient_chains is None:
                energies = model.compute_energies(np.concatenate(state_buffer))
            else:
                energies = np.array(energy_buffer)
            draws = Draws(states, energies.reshape(states.shape[:2]))
            moments.add_draws(draws.states, draws.energies)
            if should_store:
                stored_draws.append(draws)
            state_buffer.clear()
            energy_buffer.clear()
    return _BatchResult(batch, moments, stored_draws)
