"""Planning with `minimize`: the energy of a sequence of actions, and the search for a low one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conca.inference.conditioning import parse_given, parse_initial_state
from conca.inference.protocols import Candidates, Optimizer, SearchConfig
from conca.neural.jepa.models import WorldModel
from conca.neural.tensors import (
    apply_thread_limit,
    as_array,
    as_tensor,
    draw_uniform,
    ensure_on_device,
)
from conca.neural.training.layout import ArrayOrTensor, Data, match_container
from conca.runtime.budget import Budget
from conca.utils.random import create_torch_generator
from conca.utils.validation import check_integer

MAX_HORIZON = 1000
#: Sequences that `Route.energy` evaluates at once.
SEQUENCE_CHUNK_SIZE = 1024


@dataclass(frozen=True)
class CrossEntropyConfig:
    """Constants of the cross-entropy method. The values are heuristic."""

    population_size: int = 128
    elite_count: int = 12
    #: The exploration noise decays quadratically from this value as the budget is used.
    initial_exploration: float = 0.5
    #: Estimated seconds to apply one action to the population.
    action_cost: float = 3e-4
    #: A search runs this many iterations, plus one for every two actions.
    base_iteration_count: int = 5


CONFIG = CrossEntropyConfig()


class Route:
    """The energy of action sequences from a start towards a goal, for `conca.minimize`.

    `JEPA.route` creates one. The energy is the mean distance from the predicted embeddings to that
    of the goal, so the best sequence arrives early and stays there. Each distance includes the
    expected error of the predictions so far. Otherwise, plans would exploit the transitions that
    the model predicts wrongly, such as those that cut a corner.

    Parameters
    ----------
    world : WorldModel
        The fitted module of a `JEPA`.
    ends : Tensor of shape (2, embedding_size)
        The embeddings of the start and the goal.
    shape : tuple of int
        (horizon, *action_shape), the shape of one sequence.
    dtype : torch.dtype
        The dtype of the returned plans.
    tensors : bool
        Whether plans are returned as tensors instead of arrays.
    """

    def __init__(
        self,
        world: WorldModel,
        ends: Tensor,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        tensors: bool,
    ) -> None:
        check_integer("horizon", shape[0], maximum=MAX_HORIZON)
        self.shape = shape
        self._problem = PlanningProblem(world, ends, shape, dtype, tensors)

    def energy(self, actions: Data) -> ArrayOrTensor:
        """Return the energy of one sequence of actions, or of each sequence in a batch.

        Parameters
        ----------
        actions : array-like or Tensor of shape `shape` or (n, *shape)

        Returns
        -------
        ndarray or Tensor of shape (1,) or (n,)
            A tensor if `actions` is one.
        """
        sequences = as_tensor("actions", actions).detach()
        if self.shape not in (sequences.shape, sequences.shape[1:]):
            raise ValueError(
                f"actions has shape {tuple(sequences.shape)}, expected {self.shape} for each plan"
            )
        energies = self._problem.compute_energies(sequences)
        return match_container(actions, energies.to(sequences.device))

    def condition_on(self, given: Any = None) -> ConditionedRoute:
        """Return the planning problem in which the actions in `given` are fixed."""
        if isinstance(given, Tensor):
            given = as_array(given)
        fixed_values = parse_given(given, self.shape).reshape(self.shape[0], -1)
        return ConditionedRoute(self._problem, fixed_values)


@dataclass(frozen=True, eq=False)
class PlanningProblem:
    """The objective of a `Route`, with its parameters in the same order."""

    world: WorldModel
    endpoints: Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype
    returns_tensors: bool

    def to_device(self, device: torch.device) -> PlanningProblem:
        """Return a copy that computes on `device`."""
        world = ensure_on_device(self.world, device)
        endpoints = self.endpoints.to(device)
        return PlanningProblem(world, endpoints, self.shape, self.dtype, self.returns_tensors)

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Validate `actions` (..., action_size), and return their codes."""
        action_space = self.world.action_space
        actions = actions.to(next(action_space.buffers()))
        action_space.validate_actions(actions)
        return action_space(actions)

    def compute_energies(self, sequences: Tensor) -> Tensor:
        """Return the energies of `sequences` of actions, which may be flattened."""
        sequences = sequences.reshape(-1, self.shape[0], math.prod(self.shape[1:]))
        chunks = sequences.split(SEQUENCE_CHUNK_SIZE)
        return torch.cat([self.evaluate_codes(self.encode_actions(chunk)) for chunk in chunks])

    def evaluate_codes(self, codes: Tensor) -> Tensor:
        """Return the energies of sequences of `codes` (n, horizon, code_size)."""
        start, goal = self.endpoints
        rollout = [start.expand(len(codes), -1)]
        with torch.no_grad():
            for step_codes in codes.unbind(1):
                rollout.append(self.world.predict_next(rollout[-1], step_codes))
            embeddings = torch.stack(rollout, 1)
            cumulative_errors = self.world.predict_error(embeddings[:, :-1], codes).cumsum(1)
            distances = self.world.compute_distances(embeddings[:, 1:], goal)
            return (distances + cumulative_errors).mean(1)


class ConditionedRoute:
    """A planning problem with `fixed_values` (horizon, action_size), NaN for the free actions.

    A state is a full flattened sequence, fixed actions included, in the units of the actions. The
    energy is not normalized, so this model supports only optimization.
    """

    variables = None
    is_thread_safe = False
    optimizer_names = ("auto",)

    def __init__(self, problem: PlanningProblem, fixed_values: np.ndarray) -> None:
        is_free = np.isnan(fixed_values)
        partial_steps = np.flatnonzero(is_free.any(1) != is_free.all(1))
        if len(partial_steps) > 0:
            raise ValueError(
                f"given fixes only part of the action at step {partial_steps[0]}: "
                "fix all numbers of an action, or none"
            )
        self.problem = problem
        self.fixed_values = fixed_values
        self.fixed_steps = np.flatnonzero(~is_free[:, 0])
        self.fixed_codes = problem.encode_actions(torch.from_numpy(fixed_values[self.fixed_steps]))

    def to_device(self, device: torch.device) -> ConditionedRoute:
        """Return a copy that computes on `device`."""
        return ConditionedRoute(self.problem.to_device(device), self.fixed_values)

    def create_optimizer(self, method: str) -> CrossEntropyOptimizer:
        """Return the cross-entropy method, which is the only search."""
        return CrossEntropyOptimizer(self)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the energy of each state, in float64."""
        energies = self.problem.compute_energies(as_tensor("states", states))
        return as_array(energies).astype(np.float64)

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Return the plan `initial_state` as a flattened sequence."""
        if isinstance(initial_state, Tensor):
            initial_state = as_array(initial_state)
        fixed_values = self.fixed_values.reshape(self.problem.shape)
        return parse_initial_state(initial_state, fixed_values).ravel()

    def insert_fixed_values(self, states: np.ndarray) -> ArrayOrTensor:
        """Return `states` as plans, with the shape, dtype and container of the route."""
        problem = self.problem
        plans = torch.from_numpy(states).view(-1, *problem.shape).to(problem.dtype)
        return plans.to(problem.endpoints.device) if problem.returns_tensors else as_array(plans)


class CrossEntropyOptimizer(Optimizer):
    """The cross-entropy method (Rubinstein, 1999), with elite retention (Pinneri et al., 2020).

    Gradient descent would stop at the first obstacle, or exploit a model error that crosses it.
    """

    def __init__(self, route: ConditionedRoute) -> None:
        self._route = route
        self._horizon = len(route.fixed_values)
        self._iteration_cost = CONFIG.action_cost * self._horizon
        search_cost = (CONFIG.base_iteration_count + self._horizon / 2) * self._iteration_cost
        # A controller replans after every action, so the default budget is a single restart.
        self.config = SearchConfig(initial_cost=search_cost, max_cost=search_cost)

    def run_restart(self, budget: Budget) -> Candidates:
        """Iterate until `budget` is used, and return the elite sequences."""
        return self._run_iterations(budget, initial_state=None)

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Iterate from a population that includes `state`, and return the elite sequences."""
        return self._run_iterations(budget, state).states

    def _run_iterations(self, budget: Budget, initial_state: np.ndarray | None) -> Candidates:
        apply_thread_limit()
        route = self._route
        action_space = route.problem.world.action_space
        generator = create_torch_generator(budget.rng, route.problem.endpoints.device)
        codes = action_space.draw_sequences(CONFIG.population_size, self._horizon, generator)
        codes = _repeat_actions(codes, generator)
        if initial_state is not None:
            actions = torch.tensor(initial_state).view(self._horizon, -1)
            codes[0] = route.problem.encode_actions(actions)
        while True:
            codes[:, route.fixed_steps] = route.fixed_codes
            energies = route.problem.evaluate_codes(codes)
            elite_energies, elite_indices = energies.topk(CONFIG.elite_count, largest=False)
            elite = codes[elite_indices]
            used_fraction = budget.record_cost(self._iteration_cost)
            if used_fraction >= 1 or elite_energies[0] <= budget.target_energy:
                break
            exploration = CONFIG.initial_exploration * (1 - used_fraction) ** 2
            sample_count = CONFIG.population_size - CONFIG.elite_count
            samples = action_space.sample_from_elite(elite, sample_count, exploration, generator)
            codes = torch.cat([elite, samples])

        sequences = as_array(action_space.decode_actions(elite)).astype(np.float64)
        sequences[:, route.fixed_steps] = route.fixed_values[route.fixed_steps]
        states = sequences.reshape(CONFIG.elite_count, -1)
        return Candidates(states, as_array(elite_energies).astype(np.float64))


def _repeat_actions(codes: Tensor, generator: torch.Generator) -> Tensor:
    """Repeat actions for random durations, since independent actions mostly cancel."""
    sequence_count, horizon, _ = codes.shape
    draws = draw_uniform(codes, generator, sequence_count, horizon)
    switch_probabilities = draw_uniform(codes, generator, sequence_count, 1) ** 2
    steps = torch.arange(horizon, device=codes.device)
    last_switch_steps = torch.where(draws < switch_probabilities, steps, 0).cummax(1).values
    return codes.take_along_dim(last_switch_steps[..., None], 1)
