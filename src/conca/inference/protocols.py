"""The interfaces between a model family and the inference algorithms.

A `Model` returns a `ConditionedModel`, which implements the `Supports*` protocols that apply to it.
Costs are estimated seconds, as defined in `conca.runtime.cost_model`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
lazy import torch

from conca.inference.results import LogZ, Samples
from conca.runtime.budget import Budget

#: The maximum number of distinct states in a `Solution`.
MAX_SOLUTION_STATES = 32
#: The sample count at which the thinning factor reaches 1, if its bounds allow that.
_UNTHINNED_SAMPLE_COUNT = 40_000


@runtime_checkable
class Model(Protocol):
    """An energy function that `minimize`, `sample` and `log_partition` accept."""

    def condition_on(self, given: Any = None) -> ConditionedModel:
        """Return the model over the variables that `given` leaves free."""


class ConditionedModel(Protocol):
    """An immutable model over its free variables. States are rows in the family's own encoding."""

    @property
    def variables(self) -> Sequence[Hashable] | None:
        """The names of all variables, fixed ones included, or None if they are unnamed."""

    @property
    def is_thread_safe(self) -> bool:
        """Whether its chains and restarts should run on several threads."""

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the energy of each state, in float64."""

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray | torch.Tensor:
        """Return complete states in the user's encoding."""


@runtime_checkable
class SupportsDevice(Protocol):
    """A conditioned model that can compute on a torch device."""

    def to_device(self, device: torch.device) -> ConditionedModel:
        """Return a copy whose chains and restarts run on `device`."""


class Chains(Protocol):
    """A batch of Markov chains on an annealing path, used by one thread at a time.

    The path runs from a tractable reference distribution at beta = 0 to the target at beta = 1.
    `betas` has shape (row_count, 1) or (row_count, chain_count).
    """

    def advance(self, betas: np.ndarray) -> None:
        """Take one step per row of `betas`. Each step leaves its distribution invariant."""

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the current states' unnormalized log density: float64 (row_count, chain_count)."""

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the chains at `chain_indices`, one per row."""


@runtime_checkable
class GradientChains(Protocol):
    """Chains that integrate the gradient of an energy, and cache that energy."""

    #: The number of divergent trajectories at beta = 1 so far.
    divergence_count: int

    def get_energies(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return the cached energies of the chains at `chain_indices`, in float64."""

    def restart_from_warmup(self, chain_indices: np.ndarray) -> None:
        """Move the chains at `chain_indices` to states that do not depend on the reference."""


@dataclass(frozen=True)
class SamplerConfig:
    """What the MCMC and AIS algorithms need to know about a family's chains."""

    #: The cost of one step of one chain.
    step_cost: float
    #: The number of chains in an efficient batch.
    chain_batch_size: int = 32
    #: Whether `sample` falls back to parallel tempering when single-temperature chains mix slowly.
    supports_tempering: bool = True
    #: Whether chains provably mix fast from any state, so that `sample` need not anneal them.
    is_rapidly_mixing: bool = False
    #: Bounds on the number of autocorrelation times between retained draws.
    min_thinning_factor: float = 2.0
    max_thinning_factor: float = 2.0
    #: A failure of warm-up that the convergence diagnostics cannot detect.
    warning_message: str | None = None
    #: Whether the reference distribution is so close to the target that chains need no annealing.
    is_reference_accurate: bool = False
    #: What a convergence warning advises.
    remedy: str = "raise temperature, or fix variables with given="
    #: The multiplier of the cost limits of burn-in, of AIS, and of sampling without convergence.
    cost_factor: float = 1.0
    #: A floor on the standard error of log Z.
    min_log_z_stderr: float = 0.0

    def get_thinning_factor(self, sample_count: int) -> float:
        """Return the autocorrelation times between draws: more where few draws make that cheap."""
        factor = _UNTHINNED_SAMPLE_COUNT / sample_count
        return min(max(factor, self.min_thinning_factor), self.max_thinning_factor)


class ChainFactory(Protocol):
    """The immutable result of warm-up at one temperature.

    Adaptation ends with warm-up, because adapting chains would bias draws and importance weights.
    """

    @property
    def config(self) -> SamplerConfig: ...

    @property
    def reference_log_z(self) -> float:
        """The log normalizer of `Chains.compute_log_density` at beta = 0."""

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> Chains:
        """Return chains drawn exactly from the reference distribution."""


class Draws(NamedTuple):
    """States and their energies. The first two axes of both are the draw and the chain."""

    states: np.ndarray
    energies: np.ndarray


@runtime_checkable
class ContinuousChainFactory(Protocol):
    """A `ChainFactory` of `GradientChains`, which may run in other variables than the model's."""

    def convert_draws(self, draws: Draws) -> Draws:
        """Return the model's free variables and energies for `draws` of the chains."""


@runtime_checkable
class SupportsModeInitialization(Protocol):
    """A `ChainFactory` that may know the target's modes, which enables reverse AIS."""

    @property
    def has_mode_samples(self) -> bool:
        """Whether `create_chains_at_modes` may be called."""

    def create_chains_at_modes(self, chain_count: int, rng: np.random.Generator) -> Chains:
        """Return chains that start near the modes of the target."""


@runtime_checkable
class SupportsSampling(ConditionedModel, Protocol):
    """A conditioned model with Markov chains whose target is exp(-energy / temperature)."""

    @property
    def transition_names(self) -> tuple[str, ...]:
        """The transition kernels that `sample(method=...)` can select, besides "auto"."""

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> ChainFactory:
        """Adapt the reference distribution and the transition kernel."""


@runtime_checkable
class SupportsEnumeration(Protocol):
    """A conditioned model with exact inference, by enumeration or in closed form."""

    def estimate_enumeration_cost(self, temperature: float) -> float:
        """Return the cost of either method below, or infinity if they do not apply."""

    def compute_exact_log_z(self, temperature: float) -> float: ...

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray: ...


@runtime_checkable
class SupportsDirectSampling(Protocol):
    """A conditioned model that was trained for a sampler other than MCMC."""

    def sample_directly(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> Samples | None:
        """Return complete samples, or None if that sampler does not apply at `temperature`."""


@runtime_checkable
class SupportsDirectLogZ(Protocol):
    """A conditioned model with its own estimator of log Z."""

    def estimate_log_z_directly(self, temperature: float, rng: np.random.Generator) -> LogZ | None:
        """Return a reliable estimate, or None if that estimator does not apply."""


class Candidates(NamedTuple):
    """The states that a restart found, one per row, and their energies in float64."""

    states: np.ndarray
    energies: np.ndarray


@dataclass(frozen=True)
class SearchConfig:
    """Cost limits of a multistart search. The defaults are heuristics."""

    #: The cost limit of the first and shortest restart.
    initial_cost: float
    #: Without a time limit, the total cost before agreement among restarts may end the search.
    min_cost: float = 0.02
    #: Without a time limit, the total cost at which the search ends regardless.
    max_cost: float = 20.0
    #: The shortest restart that amortizes its setup, as a multiple of `initial_cost`.
    short_restart_factor: float = 1.0

    @classmethod
    def from_sweep_cost(cls, sweep_cost: float) -> SearchConfig:
        """Return limits whose first restart takes 24 sweeps, each of cost `sweep_cost`."""
        return cls(initial_cost=max(1e-4, 24 * sweep_cost))


class Optimizer(ABC):
    """One search method, for one call of `minimize`. Only `run_restart` is required."""

    config: SearchConfig

    @abstractmethod
    def run_restart(self, budget: Budget) -> Candidates:
        """Search until `budget` is used. Restarts run concurrently, also in other processes."""

    @property
    def lower_bound(self) -> float:
        """A proven lower bound on the energy. A restart may raise it."""
        return -np.inf

    def deduplicate_minima(self, candidates: Candidates) -> Candidates:
        """Replace minima that equal earlier ones up to rounding by those earlier ones.

        It is called in restart order, in the caller's process.
        """
        return candidates

    def recombine_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        """Return new states, possibly none, derived from the best `states` of several restarts."""
        return states[:0]

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Search near `state` for a warm start, and return the resulting states, possibly none.

        It runs where restarts do, and must not modify `state`.
        """
        return state[None][:0]

    def find_tied_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        """Return further states, possibly none, that may have the same energy as `states`."""
        return states[:0]


@runtime_checkable
class SupportsOptimization(ConditionedModel, Protocol):
    """A conditioned model that `minimize` accepts."""

    @property
    def optimizer_names(self) -> Collection[str]:
        """The values of `minimize(method=...)`, "auto" included."""

    def create_optimizer(self, method: str) -> Optimizer: ...


@runtime_checkable
class SupportsConstraints(Protocol):
    """A conditioned model with hard constraints, whose infeasible states have infinite energy."""

    def evaluate_infeasible_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's total violation, and its energy without the hard constraints."""

    def find_violations(self, state: np.ndarray) -> dict[Hashable, float]:
        """Return the amount by which `state` violates each violated constraint, by label."""


@runtime_checkable
class SupportsWarmStart(Protocol):
    """A conditioned model that accepts `minimize(initial_state=...)`."""

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Validate a complete state in the user's encoding, and return it in the family's own."""
