"""The optimizer that races a QUBO's plain search against a search of its recovered constraints.

The plain search stays in the race, because a weak penalty can make an infeasible state the minimum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from conca.inference.protocols import Candidates, Optimizer
from conca.runtime.budget import Budget, EnergyMonitor
from conca.runtime.clock import import_untimed
lazy from conca.constrained.constraint_recovery import RecoveredProblem, recover_constraints
lazy from conca.constrained.product_recovery import RecoveredPolynomial, recover_polynomial
lazy from conca.constrained.qubo import convert_graph
lazy from conca.ising.graph.spin_graph import SpinGraph


@dataclass(frozen=True)
class PenaltyConfig:
    """Heuristics that keep recovery away from the problems that do not need it."""

    #: A smaller problem is enumerated in milliseconds.
    min_spin_count: int = 22
    #: Penalties make the couplings' sum this fraction of their absolute sum, or their largest this
    #: multiple of their mean magnitude, or this share of a sample equal in magnitude. Couplings of
    #: random sign and size do none of these.
    min_sign_imbalance: float = 0.3
    min_peak_ratio: float = 8.0
    min_tied_share: float = 0.15
    sample_size: int = 1000
    #: A cheaper restart runs only the plain search.
    min_restart_cost: float = 2e-3
    #: Recovery is skipped if less time remains than this many seconds per edge.
    min_seconds_per_edge: float = 3e-7
    #: The shares of a restart for a trial of each search. The better one gets the rest.
    recovered_fraction: float = 0.2
    plain_fraction: float = 0.1


PENALTY = PenaltyConfig()


@runtime_checkable
class SpinGraphModel(Protocol):
    """A conditioned model whose states are those of a spin graph."""

    @property
    def graph(self) -> SpinGraph: ...

    def compute_energies(self, states: np.ndarray) -> np.ndarray: ...

    def polish_state(self, state: np.ndarray, budget: Budget) -> None: ...


def add_constraint_recovery(model: object, optimizer: Optimizer) -> Optimizer:
    """Return `optimizer`, inside a `PenaltyOptimizer` if `model` is a QUBO that is not tiny."""
    if isinstance(model, SpinGraphModel) and model.graph.spin_count >= PENALTY.min_spin_count:
        return PenaltyOptimizer(model, optimizer)
    return optimizer


def may_have_penalties(graph: SpinGraph) -> bool:
    """Return whether recovery is worth its imports and its passes over the edges."""
    _, columns, weights = graph.edges
    if columns.max(initial=0) < graph.spin_count:
        return False  # there are no fields, as in MaxCut
    couplings = weights[columns < graph.spin_count]
    magnitudes = np.abs(couplings)
    total = magnitudes.sum()
    sample = magnitudes[:: 1 + len(magnitudes) // PENALTY.sample_size]
    tied_count = np.unique_counts(sample).counts.max(initial=0)
    return bool(
        abs(couplings.sum()) > PENALTY.min_sign_imbalance * total
        or magnitudes.max(initial=0) * len(couplings) > PENALTY.min_peak_ratio * total
        or tied_count > PENALTY.min_tied_share * len(sample)
    )


class _RecoveredSearch:
    """The search of a recovered problem, with the states and energies of the QUBO."""

    def __init__(
        self, model: SpinGraphModel, problem: RecoveredProblem | RecoveredPolynomial
    ) -> None:
        self._model = model
        self._problem = problem
        self._optimizer = problem.create_optimizer()

    def run_restart(self, budget: Budget) -> Candidates:
        states = self._optimizer.run_restart(self._create_stage(budget)).states
        spins = self._polish_states(states, budget)
        return Candidates(spins, self._model.compute_energies(spins))

    def improve_state(self, spins: np.ndarray, budget: Budget) -> np.ndarray:
        state = (spins[self._problem.variables] > 0).astype(np.int8)
        states = self._optimizer.improve_state(state, self._create_stage(budget))
        return self._polish_states(states, budget)

    def _create_stage(self, budget: Budget) -> Budget:
        stage_budget = budget.create_stage(1.0)
        # The recovered energies have the rounding errors of the subtraction, so none is reported.
        stage_budget.monitor = EnergyMonitor()
        return stage_budget

    def _polish_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        spins = self._problem.expand_states(states)
        if len(spins):
            self._model.polish_state(spins[self._model.compute_energies(spins).argmin()], budget)
        return spins


class PenaltyOptimizer(Optimizer):
    """Adds the search of the recovered constraints to `plain_optimizer`, if there are any."""

    def __init__(self, model: SpinGraphModel, plain_optimizer: Optimizer) -> None:
        self.config = plain_optimizer.config
        self._model = model
        self._plain_optimizer = plain_optimizer
        self._has_tried_recovery = False

    @property
    def lower_bound(self) -> float:
        """That of the plain search. A bound on the feasible states does not hold for the QUBO."""
        return self._plain_optimizer.lower_bound

    @cached_property
    def _recovered_search(self) -> _RecoveredSearch | None:
        problem = None
        if may_have_penalties(self._model.graph):
            import_untimed("conca.constrained.constraint_recovery")
            import_untimed("conca.constrained.product_recovery")
            qubo = convert_graph(self._model.graph)
            problem = recover_polynomial(qubo) or recover_constraints(qubo)
        self._has_tried_recovery = True
        return None if problem is None else _RecoveredSearch(self._model, problem)

    def run_restart(self, budget: Budget) -> Candidates:
        """Try both searches, and give the rest of `budget` to the better one."""
        recovered_search = self._get_recovered_search(budget)
        if recovered_search is None:
            return self._plain_optimizer.run_restart(budget)
        results: list[Candidates] = []

        def run_stage(search: Optimizer | _RecoveredSearch, fraction: float) -> float:
            results.append(search.run_restart(budget.create_stage(fraction)))
            energy = float(results[-1].energies.min())
            budget.report_energy(energy)
            return energy

        recovered_energy = run_stage(recovered_search, PENALTY.recovered_fraction)
        if recovered_energy > budget.target_energy and not budget.is_expired:
            plain_energy = run_stage(self._plain_optimizer, PENALTY.plain_fraction)
            if plain_energy > max(budget.target_energy, self.lower_bound) and not budget.is_expired:
                is_plain_better = plain_energy < recovered_energy
                run_stage(self._plain_optimizer if is_plain_better else recovered_search, 1.0)
        return Candidates(*map(np.concatenate, zip(*results, strict=True)))

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Split `budget` between both searches."""
        recovered_search = self._get_recovered_search(budget)
        if recovered_search is None:
            return self._plain_optimizer.improve_state(state, budget)
        states = recovered_search.improve_state(state, budget.create_stage(0.5))
        plain_states = self._plain_optimizer.improve_state(state, budget.create_stage(1.0))
        return np.concatenate([states, plain_states])

    def deduplicate_minima(self, candidates: Candidates) -> Candidates:
        return self._plain_optimizer.deduplicate_minima(candidates)

    def recombine_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        return self._plain_optimizer.recombine_states(states, budget)

    def find_tied_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        return self._plain_optimizer.find_tied_states(states, budget)

    def _get_recovered_search(self, budget: Budget) -> _RecoveredSearch | None:
        min_seconds = PENALTY.min_seconds_per_edge * self._model.graph.edge_count
        has_time = self._has_tried_recovery or budget.remaining_seconds > min_seconds
        if budget.cost_limit < PENALTY.min_restart_cost or not has_time:
            return None
        return self._recovered_search
