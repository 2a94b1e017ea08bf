"""The three inference functions, which accept every model."""

import math
import sys
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
lazy import dimod

from conca.inference.ais import estimate_log_z
from conca.inference.enumeration import select_enumeration
from conca.inference.mcmc import run_mcmc
from conca.inference.multistart import MultistartSearch, SearchCallback, StoppingCriteria
from conca.inference.protocols import (
    ChainFactory,
    ConditionedModel,
    Model,
    SupportsDevice,
    SupportsDirectLogZ,
    SupportsDirectSampling,
    SupportsOptimization,
    SupportsSampling,
    SupportsWarmStart,
)
from conca.inference.results import ConvergenceWarning, LogZ, Samples, Solution
from conca.runtime.clock import import_untimed, read_clock
from conca.runtime.devices import Device, resolve_device
from conca.runtime.executor import create_executor
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_choice, check_finite, check_integer, check_positive
lazy from conca.constrained.conditioned_model import ConstrainedModel
lazy from conca.constrained.penalty_optimizer import add_constraint_recovery
lazy from conca.ising.model import Ising
lazy from conca.polynomial.model import convert_polynomial
lazy from conca.potts.model import Potts

#: Only `minimize` accepts a constrained model.
type DimodModel = (
    dimod.BinaryQuadraticModel
    | dimod.BinaryPolynomial
    | dimod.DiscreteQuadraticModel
    | dimod.ConstrainedQuadraticModel
)

MAX_SAMPLE_COUNT = 10**8

_SAMPLING_METHODS = ("auto", "exact", "chains", "tempering")
_LOG_PARTITION_METHODS = ("auto", "exact", "ais")
# method="auto" enumerates below these costs, in estimated seconds.
_MAX_EXACT_LOG_Z_COST = 3.0
_EXACT_SAMPLING_COST_BOUNDS = (0.3, 10.0)
_MCMC_COST_PER_SAMPLE = 1e-4  # typical of a small multimodal model


def minimize(
    model: Model | DimodModel,
    *,
    method: str = "auto",
    time_limit: float | None = None,
    stop_at: float | None = None,
    given: Any = None,
    initial_state: Any = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    callback: SearchCallback | None = None,
    device: Device = None,
) -> Solution:
    """Find a state of minimum energy.

    The search ends at `time_limit`, at `stop_at` or at a proven optimum. Without a time limit, it
    also ends when independent restarts repeatedly reach the best energy, or at a fixed cost limit.

    Parameters
    ----------
    model : model or dimod model
        The energy function.
    method : str, default "auto"
        The search algorithm. Each model family has its own.
    time_limit : float, optional
        The maximum duration in seconds, excluding compilation.
    stop_at : float, optional
        Stop at this energy or lower.
    given : mapping or array-like, optional
        Fixed variables: a mapping from variable to value, or a state with NaN for the free ones.
    initial_state : mapping or array-like, optional
        A warm start, in the form of `Solution.state`. Part of each round searches near it, and
        the result is never worse than it.
    seed : int or generator, optional
        Without a time limit, one seed gives one result at any `n_jobs`.
    n_jobs : int, optional
        The number of workers; by default all cores. They are threads, or the workers of the
        backend that `joblib.parallel_config` selects.
    callback : callable, optional
        Called about 20 times a second as `callback(seconds, best_energy)`. Returning True ends the
        search. `best_energy` is infinite while a slow first restart has no result yet.
    device : str or torch.device, optional
        A torch device, such as "cuda", on which the search runs.

    Returns
    -------
    Solution

    Raises
    ------
    Interrupted
        On Ctrl-C. It contains the best solution so far.
    """
    time_limit = math.inf if time_limit is None else check_positive("time_limit", time_limit)
    target_energy = -math.inf if stop_at is None else check_finite("stop_at", stop_at)
    rng = create_rng(seed)
    if time_limit < math.inf:
        create_executor(n_jobs).start_workers()
    criteria = StoppingCriteria(read_clock(), time_limit, target_energy, callback)
    conditioned = _condition_model(model, given, device)
    if not isinstance(conditioned, SupportsOptimization):
        raise ParameterError("model", f"is a {type(model).__name__}, which has no optimizer")
    executor = create_executor(n_jobs, is_thread_safe=conditioned.is_thread_safe)
    check_choice("method", method, conditioned.optimizer_names)
    warm_start = None
    if initial_state is not None:
        warm_start = _require_warm_start(conditioned, model).encode_initial_state(initial_state)
    optimizer = conditioned.create_optimizer(method)
    if method == "auto" and device is None:
        optimizer = add_constraint_recovery(conditioned, optimizer)
    search = MultistartSearch(conditioned, optimizer, criteria, rng, executor)
    return search.find_solution(warm_start)


def sample(
    model: Model | DimodModel,
    n: int,
    *,
    temperature: float = 1.0,
    given: Any = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    method: str = "auto",
    device: Device = None,
) -> Samples:
    """Draw states with probability proportional to exp(-energy / temperature).

    Parameters
    ----------
    model : model or dimod model
        The energy function.
    n : int
        The number of draws.
    temperature : float, default 1.0
        The positive divisor of the energy.
    given : mapping or array-like, optional
        Fixed variables: a mapping from variable to value, or a state with NaN for the free ones.
    seed : int or generator, optional
        One seed gives one result at any `n_jobs`.
    n_jobs : int, optional
        The number of workers, as in `minimize`.
    method : str, default "auto"
        "exact" (enumeration), "chains" (MCMC), "tempering" (parallel tempering), or "auto", which
        uses the first of these that is feasible and converges. For a neural energy, "langevin",
        "mala" and "hmc" select the transition kernel.
    device : str or torch.device, optional
        A torch device, such as "cuda", on which the chains run.

    Returns
    -------
    Samples

    Warns
    -----
    ConvergenceWarning
        If the split R-hat exceeds 1.1, or if warm-up fails.

    References
    ----------
    Syed, Bouchard-Côté, Deligiannidis and Doucet (2019). Non-reversible parallel tempering: a
    scalable highly parallel MCMC scheme. arXiv 1905.02939.
    """
    sample_count = check_integer("n", n, maximum=MAX_SAMPLE_COUNT)
    temperature = check_positive("temperature", temperature)
    rng = create_rng(seed)
    conditioned = _require_sampling(_condition_model(model, given, device), model)
    executor = create_executor(n_jobs, is_thread_safe=conditioned.is_thread_safe)
    check_choice("method", method, _SAMPLING_METHODS + conditioned.transition_names)
    if method == "auto" and isinstance(conditioned, SupportsDirectSampling):
        direct_samples = conditioned.sample_directly(sample_count, temperature, rng)
        if direct_samples is not None:
            return direct_samples

    max_cost = float(np.clip(sample_count * _MCMC_COST_PER_SAMPLE, *_EXACT_SAMPLING_COST_BOUNDS))
    enumerable = select_enumeration(conditioned, method, temperature, max_cost)
    if enumerable is None:
        factory = _run_warmup(conditioned, temperature, method, rng)
        samples = run_mcmc(conditioned, factory, sample_count, method, rng, executor)
    else:
        states = enumerable.draw_exact_samples(sample_count, temperature, rng)
        energies = conditioned.compute_energies(states)
        samples = Samples(states, energies, ess=float(sample_count), r_hat=1.0, method="exact")
    complete_states = conditioned.insert_fixed_values(samples.states)
    return replace(samples, states=complete_states, variables=conditioned.variables)


def log_partition(
    model: Model | DimodModel,
    *,
    method: str = "auto",
    temperature: float = 1.0,
    given: Any = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    device: Device = None,
) -> LogZ:
    """Compute the log of the sum of exp(-energy / temperature) over the free variables.

    Parameters
    ----------
    model : model or dimod model
        The energy function.
    method : str, default "auto"
        "exact" (enumeration), "ais" (annealed importance sampling), or "auto", which enumerates
        if that takes a few seconds at most.
    temperature : float, default 1.0
        The positive divisor of the energy.
    given : mapping or array-like, optional
        Fixed variables: a mapping from variable to value, or a state with NaN for the free ones.
    seed : int or generator, optional
        One seed gives one result at any `n_jobs`.
    n_jobs : int, optional
        The number of workers, as in `minimize`.
    device : str or torch.device, optional
        A torch device, such as "cuda", on which the chains run.

    Returns
    -------
    LogZ

    Warns
    -----
    ConvergenceWarning
        If the estimate fails a convergence check. Its `reliable` is then False.

    References
    ----------
    Neal (2001). Annealed importance sampling. Statistics and Computing 11.

    Burda, Grosse and Salakhutdinov (2015). Accurate and conservative estimates of MRF
    log-likelihood using reverse annealing. AISTATS.
    """
    temperature = check_positive("temperature", temperature)
    rng = create_rng(seed)
    conditioned = _require_sampling(_condition_model(model, given, device), model)
    executor = create_executor(n_jobs, is_thread_safe=conditioned.is_thread_safe)
    check_choice("method", method, _LOG_PARTITION_METHODS)
    enumerable = select_enumeration(conditioned, method, temperature, _MAX_EXACT_LOG_Z_COST)
    if enumerable is not None:
        return LogZ(enumerable.compute_exact_log_z(temperature), stderr=0.0, exact=True)
    if method == "auto" and isinstance(conditioned, SupportsDirectLogZ):
        direct_estimate = conditioned.estimate_log_z_directly(temperature, rng)
        if direct_estimate is not None:
            return direct_estimate
    return estimate_log_z(_run_warmup(conditioned, temperature, method, rng), rng, executor)


def _convert_dimod_model(model: object) -> object:
    """Return the conca model of a dimod model, and any other `model` unchanged."""
    if isinstance(model, dimod.BinaryQuadraticModel):
        import_untimed("conca.ising.model")
        return Ising.from_bqm(model)
    if isinstance(model, dimod.DiscreteQuadraticModel):
        import_untimed("conca.potts.model")
        return Potts.from_dqm(model)
    if isinstance(model, dimod.ConstrainedQuadraticModel):
        import_untimed("conca.constrained.conditioned_model")
        return ConstrainedModel.from_cqm(model)
    if isinstance(model, dimod.BinaryPolynomial):
        import_untimed("conca.polynomial.model")
        return convert_polynomial(model)
    return model


def _condition_model(model: object, given: Any, device: Device) -> ConditionedModel:
    # A caller who has a dimod model has imported dimod; others must not pay for the import.
    if sys.modules.get("dimod"):
        model = _convert_dimod_model(model)
    if not isinstance(model, Model):
        raise ParameterError(
            "model",
            f"is a {type(model).__name__}, not a model: wrap a matrix in Ising or Ising.from_qubo",
        )
    torch_device = resolve_device(device)
    conditioned = model.condition_on(given)
    if torch_device is None:
        return conditioned
    if not isinstance(conditioned, SupportsDevice):
        raise ParameterError(
            "device", f"{device!r} is not supported: {type(model).__name__} runs on the CPU only"
        )
    return conditioned.to_device(torch_device)


def _require_warm_start(conditioned: ConditionedModel, model: object) -> SupportsWarmStart:
    if not isinstance(conditioned, SupportsWarmStart):
        raise ParameterError(
            "initial_state", f"is not supported by a {type(model).__name__}: omit it"
        )
    return conditioned


def _require_sampling(conditioned: ConditionedModel, model: object) -> SupportsSampling:
    if not isinstance(conditioned, SupportsSampling):
        raise ParameterError(
            "model",
            f"is a {type(model).__name__}, which defines no probability distribution: only "
            "conca.minimize applies",
        )
    return conditioned


def _run_warmup(
    model: SupportsSampling, temperature: float, method: str, rng: np.random.Generator
) -> ChainFactory:
    transition = method if method in model.transition_names else "auto"
    factory = model.run_warmup(temperature, transition, rng)
    if factory.config.warning_message:
        warnings.warn(factory.config.warning_message, ConvergenceWarning, stacklevel=3)
    return factory
