"""Markov chains on the geometric path reference^(1 - beta) × target^beta of a continuous energy."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from conca.neural.inference.hmc import (
    EvaluatedStates,
    count_divergences,
    jitter_step_size,
    run_hmc_step,
    run_locally_scaled_hmc_step,
)
from conca.neural.inference.warmup import WarmupResult
from conca.neural.tensors import EnergyFunction, apply_thread_limit, as_array, draw_uniform

#: The estimated seconds of the largest batch of independence proposals.
MAX_PROPOSAL_BATCH_COST = 1e-3

# The chains are stored in one matrix with a column per chain, so that an independence step is a
# single `torch.where`. These are its rows.
ENERGY_ROW = 0
#: The energy, and the log density of the reference.
DENSITY_ROWS = slice(0, 2)
#: The log of the target's density over the reference's.
LOG_WEIGHT_ROW = 2
STATE_ROWS = slice(3, None)


@dataclass(frozen=True)
class TransitionKernel:
    """Independence Metropolis steps from the reference, interleaved with HMC steps.

    An independence step needs no gradient and decorrelates the chain when accepted, so HMC steps
    become rarer as its acceptance rate increases. A `transition` other than "auto" runs a gradient
    step every time, and independence steps only while some beta is below 1.
    """

    warmup: WarmupResult
    transition: str

    @property
    def hmc_interval(self) -> int:
        """The number of steps from one HMC step to the next."""
        if self.transition != "auto":
            return 1
        warmup = self.warmup
        return max(1, round(20 * (warmup.leapfrog_count + 1) * warmup.independence_rate**2))

    @property
    def independence_step_cost(self) -> float:
        """The estimated seconds of an independence step of one chain."""
        return self.warmup.energy.cost.per_row + 2e-8 + 2e-9 * self.warmup.reference.means.numel()

    def estimate_step_cost(self, chain_count: int) -> float:
        """Estimate the mean seconds per step and chain, in a batch of `chain_count` chains."""
        # The last two terms are the gradient of the reference, which is needed for beta < 1.
        gradient_cost = (
            self.warmup.energy.cost.estimate_gradient_cost(chain_count)
            + 2e-4
            + 2 * chain_count * self.independence_step_cost
        )
        trajectory_cost = (self.warmup.leapfrog_count + 2) * gradient_cost
        return self.independence_step_cost + trajectory_cost / self.hmc_interval / chain_count

    def compute_path_energies(self, states: Tensor, betas: Tensor) -> Tensor:
        """Compute the negative log density at each chain's beta."""
        energies = self.warmup.energy(states).clamp_max(self.warmup.max_energy)
        return betas * energies - (1 - betas) * self.warmup.reference.log_prob(states)

    def create_chain_matrix(self, states: Tensor) -> Tensor:
        """Stack the tempered energies, log densities, log weights and transposed `states`."""
        max_energy = self.warmup.max_energy
        with torch.no_grad():
            energies = self.warmup.energy(states)
        energies.nan_to_num_(nan=max_energy, posinf=max_energy, neginf=max_energy)
        energies.clamp_max_(max_energy)
        log_reference = self.warmup.reference.log_prob(states)
        densities = torch.stack([energies, log_reference, -energies - log_reference])
        return torch.cat([densities, states.T])


class _Proposal(NamedTuple):
    """A draw from the reference for each chain, and the threshold of its Metropolis test."""

    chain_matrix: Tensor
    log_uniform: Tensor

    def __reduce__(self) -> tuple[type[Self], tuple[Tensor, Tensor]]:
        # Both tensors are views, and pickling a view would serialize the entire batch.
        return type(self), (self.chain_matrix.clone(), self.log_uniform.clone())


class EnergyChains:
    """A batch of `chain_count` chains in latent variables, which start from the reference."""

    def __init__(
        self, kernel: TransitionKernel, chain_count: int, generator: torch.Generator
    ) -> None:
        apply_thread_limit()
        self._kernel = kernel
        self._chain_count = chain_count
        self._generator = generator
        self._pending_proposals: list[_Proposal] = []
        self._proposal_batch_size = 1
        self._step_count = 0
        #: The number of divergent trajectories at beta = 1.
        self.divergence_count = 0
        self._chain_matrix = self._pop_proposal().chain_matrix

    def advance(self, betas: np.ndarray) -> None:
        """Run one step per row of `betas`, which has one column or a column per chain."""
        apply_thread_limit()
        hmc_interval = self._kernel.hmc_interval
        for step_betas, is_at_target in zip(betas, (betas.min(1) == 1).tolist(), strict=True):
            if is_at_target:
                chain_betas = None
            else:
                chain_betas = self._chain_matrix.new_tensor(step_betas).expand(self._chain_count)
            if self._kernel.transition == "auto" or not is_at_target:
                self._run_independence_step(chain_betas)
            self._step_count += 1
            if self._step_count % hmc_interval == 0:
                self._run_hmc_step(chain_betas)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Compute the unnormalized log density of each chain at each row of `betas`."""
        energies, log_reference = as_array(self._chain_matrix[DENSITY_ROWS]).astype(np.float64)
        return log_reference - betas * (energies + log_reference)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of these chains, one per row."""
        return as_array(self._chain_matrix)[STATE_ROWS].take(chain_indices, axis=1).T

    def get_energies(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return the latent energies of these chains times the temperature, in float64."""
        tempered_energies = as_array(self._chain_matrix)[ENERGY_ROW].take(chain_indices)
        return tempered_energies * np.float64(self._kernel.warmup.energy.temperature)

    def restart_from_warmup(self, chain_indices: np.ndarray) -> None:
        """Move these chains to the states of warm-up chains, which never used the reference."""
        states = self._kernel.warmup.states
        order = torch.randperm(len(states), generator=self._generator, device=states.device)
        selected = states[order.repeat(1 + len(chain_indices) // len(order))[: len(chain_indices)]]
        columns = torch.from_numpy(chain_indices.copy()).to(states.device)
        replacements = self._kernel.create_chain_matrix(selected)
        self._chain_matrix = self._chain_matrix.index_copy(1, columns, replacements)

    def _pop_proposal(self) -> _Proposal:
        if not self._pending_proposals:
            self._pending_proposals = self._draw_proposals(self._proposal_batch_size)
            # Geometric growth keeps short runs from drawing proposals that they never use.
            proposal_cost = self._chain_count * self._kernel.independence_step_cost
            max_batch_size = int(MAX_PROPOSAL_BATCH_COST / proposal_cost)
            self._proposal_batch_size = max(1, min(4 * self._proposal_batch_size, max_batch_size))
        return self._pending_proposals.pop()

    def _draw_proposals(self, step_count: int) -> list[_Proposal]:
        """Draw the proposals of `step_count` steps at once; they do not depend on the chains."""
        reference = self._kernel.warmup.reference
        states = reference.draw(self._chain_count * step_count, self._generator)
        log_uniform = draw_uniform(states, self._generator, len(states)).log_()
        matrices = self._kernel.create_chain_matrix(states).split(self._chain_count, dim=1)
        return list(map(_Proposal, matrices, log_uniform.split(self._chain_count), strict=True))

    def _run_independence_step(self, betas: Tensor | None) -> None:
        proposal = self._pop_proposal()
        log_ratios = proposal.chain_matrix[LOG_WEIGHT_ROW] - self._chain_matrix[LOG_WEIGHT_ROW]
        if betas is not None:
            log_ratios = log_ratios * betas
        is_accepted = proposal.log_uniform < log_ratios
        self._chain_matrix = torch.where(is_accepted, proposal.chain_matrix, self._chain_matrix)

    def _run_hmc_step(self, betas: Tensor | None) -> None:
        kernel = self._kernel
        warmup = kernel.warmup
        energy: EnergyFunction = warmup.energy
        if betas is not None:
            energy = partial(kernel.compute_path_energies, betas=betas)
        start = EvaluatedStates.from_energy(energy, self._chain_matrix[STATE_ROWS].T.contiguous())
        if kernel.transition == "langevin":
            step_sizes = jitter_step_size(warmup.step_size, start.states, self._generator)
            end, energy_error = run_hmc_step(
                energy, start, step_sizes, 1, self._generator, warmup.metric, is_adjusted=False
            )
        else:
            end, energy_error = run_locally_scaled_hmc_step(
                energy,
                start,
                warmup.step_size,
                warmup.leapfrog_count,
                self._generator,
                warmup.metric,
                max_gradient_norm=warmup.max_gradient_norm,
            )
        target_error = energy_error if betas is None else energy_error[betas == 1]
        self.divergence_count += count_divergences(target_error)
        self._chain_matrix = kernel.create_chain_matrix(end.states)
