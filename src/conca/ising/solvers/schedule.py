"""Annealing schedules estimated from the problem.

The flip deltas (single-flip energy changes) at a local minimum set the scale. Most of a run is a
linear ramp through the freezing range of spin glasses, from about a quarter of the RMS flip delta
to about a fifth of that. Short geometric segments at both ends cover outlying flip deltas.
"""

from dataclasses import dataclass, replace

import numpy as np

from conca.ising.graph.spin_graph import find_outliers
from conca.ising.replicas.single import SingleReplica, SingleReplicaLayout
from conca.ising.solvers.annealing import FINAL_QUENCH_SWEEPS


@dataclass(frozen=True)
class ScheduleConfig:
    """The mapping from flip deltas to a `Schedule`. All values are heuristic."""

    #: Zero-temperature sweeps that produce the local minimum.
    quench_sweep_count: int = 8
    #: `hot` relative to the RMS flip delta.
    hot_per_rms_delta: float = 0.26
    #: `cold` relative to the mean and to the minimum flip delta; the larger result applies.
    cold_per_mean_delta: float = 0.055
    cold_per_min_delta: float = 0.2
    max_cold_per_hot: float = 0.5
    #: The minimum of `initial` relative to the maximum flip delta.
    initial_per_max_delta: float = 0.15
    #: A flip delta is small below this multiple of `cold`, and large above this multiple of `hot`.
    small_delta_per_cold: float = 0.5
    large_delta_per_hot: float = 12
    #: `final` is `cold / final_divisor` unless many flip deltas are small.
    final_divisor: float = 4
    #: If more than this fraction is small, `final` is the lower of two quotients.
    max_small_fraction: float = 0.1
    final_cold_divisor: float = 3
    final_min_delta_divisor: float = 5
    #: The initial segment's duration: a base plus a multiple of the fraction of large deltas.
    base_initial_fraction: float = 0.02
    initial_fraction_slope: float = 3
    max_initial_fraction: float = 0.3
    #: The final segment's duration: a base plus the fraction of small deltas.
    base_final_fraction: float = 0.04
    max_final_fraction: float = 0.68
    #: The ramp is divided by 1 + `field_correction` * min(field ratio, `max_field_ratio`).
    field_correction: float = 1.5
    max_field_ratio: float = 1.5
    #: Reheating starts at no less than this multiple of `cold`.
    min_reheat_per_cold: float = 1.3


@dataclass(frozen=True)
class TuningConfig:
    """Parameters of the pilot runs in `tune_schedule`. All values are heuristic."""

    replica_count: int = 8
    sweep_count: int = 64
    #: The factor by which one step scales the ramp, and the maximum number of steps.
    step_factor: float = 2.5
    max_step_count: int = 6
    #: A step must lower the mean energy by this many standard errors.
    min_z_score: float = 1.5
    #: For the cost estimate: the typical number of schedules tried, and the setup of a replica.
    typical_candidate_count: int = 3
    setup_passes: int = 5


SCHEDULE = ScheduleConfig()
TUNING = TuningConfig()


@dataclass(frozen=True)
class Schedule:
    """Temperatures that fall from `initial` to `hot`, linearly to `cold`, and then to `final`."""

    initial: float
    hot: float
    cold: float
    final: float
    #: The fractions of the run that the two geometric segments take.
    initial_fraction: float
    final_fraction: float

    def __call__(self, fractions: np.ndarray) -> np.ndarray:
        """Return the temperatures at `fractions` of the run, each from 0 to 1."""
        ramp_bounds = (self.initial_fraction, 1 - self.final_fraction)
        ramp = np.interp(fractions, ramp_bounds, (self.hot, self.cold))
        log_factors = (np.log(self.initial / self.hot), 0, 0, np.log(self.final / self.cold))
        return ramp * np.exp(np.interp(fractions, (0, *ramp_bounds, 1), log_factors))

    def scale_ramp(self, factor: float) -> Schedule:
        """Return this schedule with `hot` and `cold` multiplied by `factor`."""
        hot = self.hot * factor
        cold = self.cold * factor
        initial = max(self.initial, hot)
        final = min(self.final, cold / SCHEDULE.final_cold_divisor)
        return Schedule(initial, hot, cold, final, self.initial_fraction, self.final_fraction)

    def create_reheating_schedule(self, factor: float) -> Schedule:
        """Return a schedule that starts at `factor` times `hot`."""
        hot = max(factor * self.hot, SCHEDULE.min_reheat_per_cold * self.cold)
        return replace(self, initial=hot, hot=hot)


def estimate_schedule(layout: SingleReplicaLayout) -> Schedule:
    """Return a schedule from the flip deltas after a quench with a fixed seed."""
    graph = layout.graph
    replica = SingleReplica(layout, np.random.default_rng(0))
    replica.run_all_sweeps(np.zeros(SCHEDULE.quench_sweep_count))
    schedule = fit_schedule(replica.compute_flip_deltas(), graph.statistics.max_abs_weight)
    # External fields increase the flip deltas but lower the freezing temperature.
    field_ratio = min(graph.field_ratio, SCHEDULE.max_field_ratio)
    return schedule.scale_ramp(1 / (1 + SCHEDULE.field_correction * field_ratio))


def fit_schedule(flip_deltas: np.ndarray, fallback_scale: float) -> Schedule:
    """Return the schedule for `flip_deltas`. `fallback_scale` applies if all of them are zero."""
    abs_deltas = np.abs(flip_deltas)
    # A few big-M terms must not set the ramp. The initial segment covers them.
    is_outlier = find_outliers(abs_deltas)
    scale = float(abs_deltas[~is_outlier].max(initial=0.0)) or fallback_scale or 1.0
    # Rounding to float32 makes the schedule invariant to a rescaling of the problem.
    deltas = (abs_deltas[~is_outlier] / scale).astype(np.float32)
    deltas = deltas[deltas > 1e-20] if deltas.any() else np.ones(1, np.float32)
    min_delta = float(deltas.min())
    rms_delta = float(np.sqrt(np.dot(deltas, deltas) / len(deltas)))

    hot = SCHEDULE.hot_per_rms_delta * rms_delta
    cold = max(
        SCHEDULE.cold_per_mean_delta * float(deltas.mean()),
        SCHEDULE.cold_per_min_delta * min_delta,
    )
    cold = min(cold, SCHEDULE.max_cold_per_hot * hot)

    # Spins with outlying deltas freeze outside the ramp, and get time in proportion to their count.
    small_fraction = np.count_nonzero(deltas < SCHEDULE.small_delta_per_cold * cold) / len(deltas)
    large_count = np.count_nonzero(deltas > SCHEDULE.large_delta_per_hot * hot)
    large_fraction = (large_count + np.count_nonzero(is_outlier)) / len(deltas)
    max_delta = float(abs_deltas.max(initial=scale))
    if small_fraction > SCHEDULE.max_small_fraction:
        final = min(
            cold / SCHEDULE.final_cold_divisor, min_delta / SCHEDULE.final_min_delta_divisor
        )
    else:
        final = cold / SCHEDULE.final_divisor
    initial_fraction = (
        SCHEDULE.base_initial_fraction + SCHEDULE.initial_fraction_slope * large_fraction
    )
    final_fraction = SCHEDULE.base_final_fraction + small_fraction
    return Schedule(
        initial=max(scale * hot, SCHEDULE.initial_per_max_delta * max_delta),
        hot=scale * hot,
        cold=scale * cold,
        final=scale * final,
        initial_fraction=min(SCHEDULE.max_initial_fraction, initial_fraction),
        final_fraction=min(SCHEDULE.max_final_fraction, final_fraction),
    )


def estimate_tuning_cost(layout: SingleReplicaLayout) -> float:
    """Return the typical cost in seconds of `tune_schedule`."""
    run_cost = TUNING.sweep_count * layout.sweep_cost + TUNING.setup_passes * layout.graph.pass_cost
    return TUNING.typical_candidate_count * TUNING.replica_count * run_cost


def tune_schedule(schedule: Schedule, layout: SingleReplicaLayout) -> Schedule:
    """Scale the ramp down, or else up, while pilot runs reach significantly lower energies.

    Penalty terms make most flip deltas much larger than those that determine the optimum.
    """
    rng = np.random.default_rng(0)
    best_schedule = schedule
    best_energies = _run_pilot_annealing(schedule, layout, rng)
    for factor in 1 / TUNING.step_factor, TUNING.step_factor:
        for _ in range(TUNING.max_step_count):
            candidate = best_schedule.scale_ramp(factor)
            energies = _run_pilot_annealing(candidate, layout, rng)
            if not _is_significantly_lower(energies, best_energies):
                break
            best_schedule = candidate
            best_energies = energies
        if best_schedule is not schedule:
            break
    return best_schedule


def _run_pilot_annealing(
    schedule: Schedule, layout: SingleReplicaLayout, rng: np.random.Generator
) -> np.ndarray:
    """Return the best energy of each pilot replica, in units of `layout.scale`."""
    temperatures = schedule(np.linspace(0, 1, TUNING.sweep_count))
    temperatures = np.append(temperatures, np.zeros(FINAL_QUENCH_SWEEPS))
    replicas = [SingleReplica(layout, rng) for _ in range(TUNING.replica_count)]
    for replica in replicas:
        replica.run_all_sweeps(temperatures)
    return np.array([replica.best_energy for replica in replicas]) / layout.scale


def _is_significantly_lower(energies: np.ndarray, baseline: np.ndarray) -> bool:
    standard_error = np.sqrt((energies.var() + baseline.var()) / TUNING.replica_count)
    rounding_error = 1e-12 * abs(energies.mean())
    return baseline.mean() - energies.mean() > TUNING.min_z_score * standard_error + rounding_error
