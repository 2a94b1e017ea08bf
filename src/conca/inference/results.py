"""The results of `minimize`, `sample` and `log_partition`."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import arviz_base
lazy import xarray

#: The number of chains as which `Samples.to_arviz` arranges independent draws.
_INDEPENDENT_CHAIN_COUNT = 4


class ConvergenceWarning(UserWarning):
    """A sampler or an estimator reached its cost limit before its convergence checks passed."""


@dataclass(frozen=True)
class Solution:
    """The lowest-energy state that `minimize` found.

    Attributes
    ----------
    state : ndarray, Tensor or dict
        The best state; a dict by name if the model's variables have names.
    energy : float
        The energy of `state`.
    seconds : float
        The duration of the search, excluding compilation.
    hits : int
        The number of restarts that reached `energy`.
    restarts : int
        The number of independent restarts.
    optimal : bool
        Whether `energy` is proven to be the global minimum.
    states : ndarray or Tensor of shape (state_count, ...)
        Up to 32 distinct low-energy states, best first, including all optima that were found.
    energies : ndarray of shape (state_count,)
        The energies of `states`.
    trace : ndarray of shape (improvement_count, 2)
        The seconds and the energy of each improvement.
    variables : sequence or None
        The names of the columns of `states`, if the variables have names.
    feasible : bool
        Whether `state` satisfies all hard constraints. It is True for an unconstrained model.
    violations : dict
        The amount by which `state` violates each violated constraint, by the constraint's label.
    """

    state: Any = field(repr=False)
    energy: float
    seconds: float
    hits: int
    restarts: int
    optimal: bool
    states: Any = field(repr=False)
    energies: np.ndarray = field(repr=False)
    trace: np.ndarray = field(repr=False)
    variables: Sequence[Hashable] | None = field(default=None, repr=False)
    feasible: bool = True
    violations: dict[Hashable, float] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Samples:
    """Draws from the distribution proportional to exp(-energy / temperature).

    Attributes
    ----------
    states : ndarray or Tensor of shape (n, ...)
        One draw per row; a tensor for a neural energy.
    energies : ndarray of shape (n,)
        The energies of `states`.
    ess : float
        The effective sample size (ESS) of the slowest monitored quantity. For a neural energy, it
        is at most the rank-normalized bulk ESS and the tail ESS.
    r_hat : float
        The largest split R-hat. It is 1 for chains that agree; above 1.1, `sample` warns. For a
        neural energy it includes the rank-normalized R-hat, and is infinite without variance.
    method : str
        The method that produced the draws.
    divergences : int
        The number of rejected, divergent trajectories of a gradient-based sampler.
    n_chains : int
        Row i of `states` comes from chain `i % n_chains`.
    variables : sequence or None
        The names of the columns of `states`, if the variables have names.
    """

    states: Any = field(repr=False)
    energies: np.ndarray = field(repr=False)
    ess: float
    r_hat: float
    method: str
    divergences: int = 0
    n_chains: int = 1
    variables: Sequence[Hashable] | None = field(default=None, repr=False)

    def to_arviz(self) -> xarray.DataTree:
        """Return the draws by chain, for ArviZ's diagnostics and plots.

        Independent draws, such as exact ones, are arranged as four chains. The last draws are
        omitted if they do not fill a draw of every chain.

        Returns
        -------
        xarray.DataTree
            The group `posterior` has the variable `state`, with dimensions (chain, draw, ...), and
            a coordinate `variable` if the variables have names. `sample_stats` has the model's
            energy as `model_energy`, since ArviZ reserves `energy` for HMC's Hamiltonian.
        """
        try:
            create_tree = arviz_base.from_dict
        except ImportError as error:
            raise ImportError("to_arviz() requires ArviZ: pip install arviz") from error
        sample_count = len(self.energies)
        has_chains = self.method != "exact" and self.n_chains < sample_count
        chain_count = self.n_chains if has_chains else min(_INDEPENDENT_CHAIN_COUNT, sample_count)

        def group_by_chain(values: np.ndarray) -> np.ndarray:
            complete_draws = values[: sample_count // chain_count * chain_count]
            return complete_draws.reshape(-1, chain_count, *values.shape[1:]).swapaxes(0, 1).copy()

        states = self.states
        if not isinstance(states, np.ndarray):
            # NumPy has no bfloat16.
            states = (states.float() if states.element_size() < 4 else states).numpy(force=True)
        groups = {
            "posterior": {"state": group_by_chain(states)},
            "sample_stats": {"model_energy": group_by_chain(self.energies)},
        }
        options: dict[str, Any] = {}
        if self.variables is not None:
            # An object array keeps a tuple as one label.
            labels = np.fromiter(self.variables, dtype=object)
            options = {"coords": {"variable": labels}, "dims": {"state": ["variable"]}}
        with warnings.catch_warnings():
            # ArviZ suspects transposed axes, but many short chains are normal here.
            warnings.filterwarnings("ignore", "Found chain dimension to be longer")
            return create_tree(groups, sample_dims=["chain", "draw"], **options)


@dataclass(frozen=True)
class LogZ:
    """The log partition function: the log of the sum of exp(-energy / temperature) over states.

    Attributes
    ----------
    value : float
        The exact value or the estimate, which `float()` also returns. Estimates are biased low.
    stderr : float
        The standard error of `value`; 0 if it is exact.
    exact : bool
        Whether `value` comes from enumeration or a closed form.
    reliable : bool
        False if the estimate failed a convergence check, so that `stderr` may be too small.
    reverse : float or None
        The reverse AIS estimate, which is biased high. It starts near the training data, or for a
        neural energy from the warm-up chains. None if `value` is exact, or without such states.
    """

    value: float
    stderr: float
    exact: bool
    reliable: bool = True
    reverse: float | None = None

    def __float__(self) -> float:
        return self.value


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during `minimize`.

    Attributes
    ----------
    solution : Solution
        The best solution found before the interrupt.
    """

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        self.solution = solution
