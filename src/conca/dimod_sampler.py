"""dimod's sampler interfaces: simulated annealing, and `minimize` for the other models."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import dimod
import numpy as np

from conca.api import minimize
from conca.inference.results import Solution
from conca.ising.conditioned_model import ConditionedIsing
from conca.ising.model import Ising
from conca.ising.solvers.annealing import TemperatureSchedule
from conca.ising.solvers.annealing_reads import AnnealingReads
from conca.ising.solvers.beta_schedule import SCHEDULE_TYPES, ScheduleOptions
from conca.ising.solvers.local_search import GraphSearcher
from conca.kernels.ising.replica_batch import LANES
from conca.runtime.clock import read_clock
from conca.runtime.executor import create_executor
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_choice, check_integer, check_positive

_MAX_RESULT_BYTES = 2 * 10**9
_MIN_BYTES_PER_READ = 20
# The time reserved for building the sample set: a fraction of the time limit, plus one pass over
# the edges per this many reads. Both are heuristic.
_POSTPROCESSING_FRACTION = 0.02
_READS_PER_POSTPROCESSING_PASS = 3


class _ResolvedSchedule(NamedTuple):
    schedule: TemperatureSchedule
    #: The value of `SampleSet.info["beta_range"]`.
    beta_range: Sequence[float] | None


class DimodSampler(dimod.Sampler, dimod.PolySampler, dimod.Initialized):
    """A drop-in replacement for `dwave.samplers.SimulatedAnnealingSampler`.

    `sample_cqm`, `sample_dqm` and `sample_poly` have the interfaces of D-Wave's hybrid samplers
    and of `dimod.PolySampler`, and run `minimize`.

    References
    ----------
    Kirkpatrick, Gelatt and Vecchi (1983). Optimization by simulated annealing. Science 220.
    """

    @cached_property
    def parameters(self) -> dict[str, list[str]]:
        """The options of `sample`, each with the names of the `properties` that describe it."""
        names = inspect.signature(DimodSampler.sample).parameters
        parameters: dict[str, list[str]] = {
            name: [] for name in names if name not in ("self", "bqm", "unknown")
        }
        parameters["beta_schedule_type"] = ["beta_schedule_options"]
        return parameters

    @cached_property
    def properties(self) -> dict[str, Any]:
        """The values of `beta_schedule_type`, under the key "beta_schedule_options"."""
        return {"beta_schedule_options": SCHEDULE_TYPES}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Sequence[float] | None = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str | None = None,
        seed: Seed = None,
        interrupt_function: Callable[[], bool] | None = None,
        beta_schedule: Sequence[float] | None = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Run independent simulated annealing reads.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            The model.
        beta_range : pair of float, optional
            The first and last inverse temperature. Without it or `beta_schedule`, temperatures are
            estimated from the problem, and each read ends with a local descent.
        num_reads : int, optional
            The number of reads. The default is the number of `initial_states`, or 1. With
            `time_limit` it is 32 or, with `num_sweeps` as well, as many as fit.
        num_sweeps : int, optional
            The sweeps per read. The default is 1000, or as many as fit in `time_limit`.
        num_sweeps_per_beta : int, default 1
            The sweeps at each inverse temperature.
        beta_schedule_type : {"linear", "geometric", "custom"}, optional
            The interpolation of `beta_range`, which is geometric by default.
        seed : int or generator, optional
            Without a time limit, one seed gives one result at any `n_jobs`. By default the seed is
            drawn from NumPy's global generator.
        interrupt_function : callable, optional
            Called without arguments once per completed read. If it returns True or raises an
            exception, which becomes a warning, that read is the last one.
        beta_schedule : sequence of float, optional
            The inverse temperatures of a "custom" schedule.
        initial_states : dimod samples-like, optional
            The initial state of each read.
        initial_states_generator : {"none", "tile", "random"}, default "random"
            How to extend `initial_states` to `num_reads` states.
        randomize_order, proposal_acceptance_criteria
            Accepted for compatibility, and ignored. They work around the periodicity of
            fixed-order Metropolis sweeps, which these sweeps do not have.
        time_limit : float, optional
            The maximum duration in seconds, excluding compilation.
        n_jobs : int, optional
            The number of workers; by default all cores.
        **unknown
            Any other option raises a `ValueError`.

        Returns
        -------
        dimod.SampleSet
            The final state of each read. `info` has "beta_range", "beta_schedule_type" and
            "timing".
        """
        executor = create_executor(n_jobs)
        if time_limit is not None:
            executor.start_workers()
        start_time = read_clock()
        preprocessing_start_ns = time.perf_counter_ns()

        self._check_options(
            unknown, interrupt_function, proposal_acceptance_criteria, initial_states_generator
        )
        max_seconds = math.inf if time_limit is None else check_positive("time_limit", time_limit)
        rng = create_rng(_resolve_seed(seed))
        options = ScheduleOptions.from_arguments(
            beta_range,
            beta_schedule,
            beta_schedule_type,
            num_sweeps,
            num_sweeps_per_beta,
            has_time_limit=time_limit is not None,
        )
        model = Ising.from_bqm(bqm).condition_on()
        if num_reads is not None:
            max_read_count = _MAX_RESULT_BYTES / max(len(bqm.variables), _MIN_BYTES_PER_READ)
            num_reads = check_integer("num_reads", num_reads, maximum=max_read_count)

        encoded_states = np.empty((0, model.graph.spin_count + 1), np.int8)
        if initial_states is not None or initial_states_generator != "random":
            parsed = self.parse_initial_states(
                bqm, initial_states, initial_states_generator, num_reads, int(rng.integers(2**31))
            )
            encoded_states = _encode_sample_set(parsed.initial_states, model)
            num_reads = parsed.num_reads
        if num_reads is None and time_limit is None:
            num_reads = 1
        elif num_reads is None and options.sweep_count is None:
            num_reads = LANES

        if model.graph.spin_count:
            # Clipping big-M terms would change the distribution at the caller's temperatures.
            graph = model.graph if options.has_explicit_betas else model.create_search_graph()
            searcher = GraphSearcher(graph)
            schedule, beta_range = _resolve_schedule(searcher, options, num_reads, max_seconds)
            reads = AnnealingReads(
                searcher,
                schedule,
                num_reads,
                options.sweep_count,
                encoded_states,
                ends_with_quench=not options.has_explicit_betas,
            )
            deadline = start_time + _compute_annealing_seconds(reads, max_seconds)
            should_stop = interrupt_function and partial(_is_interrupted, interrupt_function)
            sampling_start_ns = time.perf_counter_ns()
            states = reads.draw_states(rng, executor, deadline, should_stop)
        else:
            sampling_start_ns = time.perf_counter_ns()
            states = np.ones((num_reads or 1, 1), np.int8)

        postprocessing_start_ns = time.perf_counter_ns()
        values = model.insert_fixed_values(states)
        default_type = "geometric" if beta_schedule is None else "custom"
        sample_set = dimod.SampleSet.from_samples(
            (values, bqm.variables),
            bqm.vartype,
            model.coefficients.compute_energies(values),
            info={
                "beta_range": beta_range,
                "beta_schedule_type": beta_schedule_type or default_type,
            },
        )
        sample_set.info["timing"] = {
            "preprocessing_ns": sampling_start_ns - preprocessing_start_ns,
            "sampling_ns": postprocessing_start_ns - sampling_start_ns,
            "postprocessing_ns": time.perf_counter_ns() - postprocessing_start_ns,
        }
        return sample_set

    def sample_cqm(
        self, cqm: dimod.ConstrainedQuadraticModel, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """Minimize a constrained model, as `LeapHybridCQMSampler.sample_cqm` does.

        Parameters
        ----------
        cqm : dimod.ConstrainedQuadraticModel
            A model without real variables.
        time_limit : float, optional
            The maximum duration in seconds, excluding compilation.
        **options
            Any option of `minimize`; `num_reads`, the maximum number of samples; and `label`,
            which `info` returns as "problem_label".

        Returns
        -------
        dimod.SampleSet
            Up to 32 distinct samples, best first, with the vectors `is_feasible` and
            `is_satisfied`. `info` has "constraint_labels", and "run_time" in microseconds.
        """
        solution, info = _run_search(cqm, time_limit, **options)
        samples = (solution.states, solution.variables)
        sample_set = dimod.SampleSet.from_samples_cqm(samples, cqm)
        sample_set.info.update(info)
        return sample_set

    def sample_dqm(
        self, dqm: dimod.DiscreteQuadraticModel, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """Minimize a model over categorical variables, as `LeapHybridDQMSampler.sample_dqm` does.

        Parameters
        ----------
        dqm : dimod.DiscreteQuadraticModel
            The model.
        time_limit, **options
            As for `sample_cqm`.

        Returns
        -------
        dimod.SampleSet
            Up to 32 distinct samples of case indices, best first.
        """
        return _create_sample_set(*_run_search(dqm, time_limit, **options), vartype="DISCRETE")

    def sample_poly(
        self, polynomial: dimod.BinaryPolynomial, time_limit: float | None = None, **options: Any
    ) -> dimod.SampleSet:
        """Minimize a polynomial of any degree, without quadratization.

        Parameters
        ----------
        polynomial : dimod.BinaryPolynomial
            The model.
        time_limit, **options
            As for `sample_cqm`.

        Returns
        -------
        dimod.SampleSet
            Up to 32 distinct samples, best first.
        """
        solution, info = _run_search(polynomial, time_limit, **options)
        return _create_sample_set(solution, info, polynomial.vartype)

    def _check_options(
        self,
        unknown: dict[str, Any],
        interrupt_function: object,
        acceptance_criteria: object,
        initial_states_generator: object,
    ) -> None:
        if unknown:
            raise ValueError(
                f"unknown option {min(unknown)!r}, expected one of {', '.join(self.parameters)}"
            )
        if interrupt_function is not None and not callable(interrupt_function):
            raise ParameterError(
                "interrupt_function", f"must be callable, got {interrupt_function!r}"
            )
        criteria_name = str(acceptance_criteria).title()
        check_choice("proposal_acceptance_criteria", criteria_name, ("Metropolis", "Gibbs"))
        check_choice(
            "initial_states_generator", initial_states_generator, ("none", "tile", "random")
        )


def _resolve_seed(seed: Seed) -> Seed:
    """Replace None by a draw from NumPy's global generator, as dwave-samplers does."""
    return int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002


def _is_interrupted(interrupt_function: Callable[[], bool]) -> bool:
    try:
        return bool(interrupt_function())
    except Exception as error:  # dwave-samplers also returns the completed reads
        warnings.warn(f"interrupt_function raised {error!r}, which ends the sampling", stacklevel=4)
        return True


def _run_search(
    model: Any,
    time_limit: float | None,
    *,
    num_reads: int | None = None,
    label: str | None = None,
    seed: Seed = None,
    **options: Any,
) -> tuple[Solution, dict[str, Any]]:
    """Return the best `num_reads` states of `model`, and the `info` of their sample set."""
    read_count = None if num_reads is None else check_integer("num_reads", num_reads)
    solution = minimize(model, time_limit=time_limit, seed=_resolve_seed(seed), **options)
    info: dict[str, Any] = {"run_time": round(1e6 * solution.seconds), "optimal": solution.optimal}
    if label is not None:
        info["problem_label"] = label
    states = solution.states[:read_count]
    return replace(solution, states=states, energies=solution.energies[:read_count]), info


def _create_sample_set(solution: Solution, info: dict[str, Any], vartype: Any) -> dimod.SampleSet:
    samples = (solution.states, solution.variables)
    return dimod.SampleSet.from_samples(samples, vartype, solution.energies, info=info)


def _encode_sample_set(sample_set: dimod.SampleSet, model: ConditionedIsing) -> np.ndarray:
    """Return the rows of `sample_set` as states of `model`."""
    columns = [sample_set.variables.index(label) for label in model.variables or ()]
    return model.encode_states(sample_set.record.sample[:, columns])


def _resolve_schedule(
    searcher: GraphSearcher, options: ScheduleOptions, read_count: int | None, max_seconds: float
) -> _ResolvedSchedule:
    """Return the schedule of `options`, with temperatures that they omit estimated."""
    if not options.has_explicit_betas:
        total_sweep_count = (options.sweep_count or math.inf) * (read_count or LANES)
        total_cost = min(max_seconds, total_sweep_count * searcher.single_layout.sweep_cost)
        schedule = searcher.get_schedule(total_cost)
        beta_range = (1 / schedule(np.array([0.0, 1.0]))).tolist()
        if options.schedule_type is None:
            return _ResolvedSchedule(schedule, beta_range)
        options = replace(options, beta_range=beta_range)
    weight_scale = searcher.graph.statistics.max_abs_weight or 1.0
    stepped_schedule = partial(options.compute_temperatures, weight_scale=weight_scale)
    return _ResolvedSchedule(stepped_schedule, options.beta_range)


def _compute_annealing_seconds(reads: AnnealingReads, max_seconds: float) -> float:
    """Return `max_seconds` minus the time reserved for building the sample set."""
    if max_seconds == math.inf:
        return math.inf
    pass_count = (reads.read_count or LANES) / _READS_PER_POSTPROCESSING_PASS
    evaluation_cost = pass_count * reads.searcher.graph.pass_cost
    return (1 - _POSTPROCESSING_FRACTION) * max_seconds - evaluation_cost
