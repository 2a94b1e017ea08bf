"""The inference protocols, implemented for any differentiable `Potential`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conca.inference.conditioning import parse_given, parse_initial_state
from conca.inference.protocols import Draws, SamplerConfig
from conca.inference.results import Samples
from conca.neural.inference.basin_hopping import BasinHopping
from conca.neural.inference.chains import EnergyChains, TransitionKernel
from conca.neural.inference.potential import Potential
from conca.neural.inference.warmup import WARMUP_CONFIG, run_warmup
from conca.neural.tensors import EVALUATION_CHUNK_SIZE, as_array
from conca.runtime.progress import track_progress
from conca.utils.exceptions import ParameterError
from conca.utils.random import create_torch_generator

#: A rejected proposal repeats a state. Thinning by this factor makes repeated draws rare.
MAX_THINNING_FACTOR = 3.0
#: The factor for synthetic data, in which a repeated row is a defect.
FIXED_THINNING_FACTOR = 5.0
#: The factor falls to this value as steps become costlier than `THINNING_COST` seconds in total.
MIN_THINNING_FACTOR = 2.0
THINNING_COST = 1.5e-6

#: A floor on the standard error of log Z, for tails that none of a few hundred chains visits.
MIN_LOG_Z_STDERR = 0.002

#: Draws in float64 are rounded to float32 if that changes them by fewer standard deviations.
MAX_ROUNDING_IN_STDS = 0.01


@dataclass(frozen=True)
class BatchConfig:
    """Batch sizes, from heuristic costs per call in estimated seconds."""

    #: The cost of one call of `compute_energies`, which bounds the latency of Ctrl-C.
    evaluation_cost: float = 0.05
    #: The cost of one independence step of a batch of chains.
    chain_step_cost: float = 1e-4
    max_chain_count: int = 512
    #: The cost, and the number of elements, of one evaluation of the starts of basin hopping.
    start_evaluation_cost: float = 2e-4
    max_start_elements: int = 2048
    max_start_count: int = 256
    min_batch_size: int = 16
    #: A gradient of this cost gets the full cost limits of inference. A cheaper one gets less in
    #: proportion, but at least `min_cost_factor`.
    expensive_gradient_cost: float = 0.02
    min_cost_factor: float = 0.15


BATCH_CONFIG = BatchConfig()


@dataclass(frozen=True)
class EnergyChainFactory:
    """Creates chains with the transition kernel that warm-up has adapted."""

    kernel: TransitionKernel
    config: SamplerConfig
    #: The energy in the dtype of the user's states, which may be less precise than the chains.
    potential: Potential
    #: The reference mixture is normalized.
    reference_log_z: float = 0.0
    has_mode_samples: bool = True

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> EnergyChains:
        """Return `chain_count` chains drawn from the reference distribution."""
        generator = create_torch_generator(rng, self.potential.reference_tensor.device)
        return EnergyChains(self.kernel, chain_count, generator)

    def create_chains_at_modes(self, chain_count: int, rng: np.random.Generator) -> EnergyChains:
        """Return chains at the states of warm-up chains, which never used the reference."""
        chains = self.create_chains(chain_count, rng)
        chains.restart_from_warmup(np.arange(chain_count))
        return chains

    def convert_draws(self, draws: Draws) -> Draws:
        """Convert latent rows and their energies to those of the model's free variables."""
        energy = self.kernel.warmup.energy
        if not energy.transforms and energy.potential is self.potential:
            return draws
        potential = self.potential if self._can_round_states() else energy.potential
        latents = torch.from_numpy(draws.states.reshape(draws.energies.size, -1))
        row_chunks = []
        log_jacobians = []
        for chunk in latents.split(max(1, EVALUATION_CHUNK_SIZE // potential.dimension)):
            rows, log_jacobian, _ = energy.to_rows(chunk.to(energy.potential.reference_tensor))
            rows = rows.to(potential.reference_tensor)
            if potential.bounds_transform is not None:
                rows = potential.bounds_transform.clamp_rows(rows)
            row_chunks.append(as_array(rows))
            log_jacobians.append(as_array(log_jacobian))
        corrections = np.concatenate(log_jacobians, dtype=np.float64) * energy.temperature
        return Draws(
            np.concatenate(row_chunks).reshape(draws.states.shape),
            draws.energies + corrections.reshape(draws.energies.shape),
        )

    def _can_round_states(self) -> bool:
        """Return whether the dtype of the user's states resolves the warm-up states."""
        warmup = self.kernel.warmup
        rows = warmup.energy.to_rows(warmup.states).rows
        rounded_rows = rows.to(self.potential.reference_tensor)
        transform = self.potential.bounds_transform
        if transform is not None:
            truncated_mass = transform.estimate_truncated_mass(transform.clamp_rows(rounded_rows))
            if truncated_mass > WARMUP_CONFIG.max_truncated_mass:
                return False
        errors = (rounded_rows - rows).abs().amax(0)
        return bool((errors <= MAX_ROUNDING_IN_STDS * rows.std(0)).all())


class ConditionedPotential(ABC):
    """A conditioned model with continuous variables. Subclasses define how it changes device."""

    variables = None
    # PyTorch parallelizes large operations itself, and a user's function may not be thread-safe.
    is_thread_safe = False
    transition_names = ("langevin", "mala", "hmc")
    optimizer_names = ("auto",)
    #: Whether to thin by `FIXED_THINNING_FACTOR` at any sample count, as synthetic data requires.
    has_fixed_thinning = False

    def __init__(self, potential: Potential) -> None:
        self.potential = potential

    @abstractmethod
    def to_device(self, device: torch.device) -> ConditionedPotential:
        """Return a copy whose energy computes on `device`."""

    def create_generator(self, rng: np.random.Generator) -> torch.Generator:
        """Return a torch generator on the device of the energy, seeded from `rng`."""
        return create_torch_generator(rng, self.potential.reference_tensor.device)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the energy of each row of free variables, in float64."""
        chunk_size = max(1, int(BATCH_CONFIG.evaluation_cost / self.potential.cost.per_row))
        rows = torch.from_numpy(states).to(self.potential.reference_tensor)
        energies = np.empty(len(rows))
        with torch.no_grad():
            for start in range(0, len(rows), chunk_size):
                chunk = slice(start, start + chunk_size)
                energies[chunk] = as_array(self.potential(rows[chunk]))
        return energies

    def insert_fixed_values(self, states: np.ndarray) -> Tensor:
        """Return full states in the shape, dtype and device of the energy.

        Rows that `sample` returns in float64, because float32 cannot resolve them, remain so.
        """
        potential = self.potential
        is_promoted = states.dtype == np.float64 and potential.fixed_values.dtype == torch.float32
        if is_promoted and potential.dimension:
            potential = potential.to_float64()
        return potential.insert_fixed_values(
            torch.from_numpy(states).to(potential.reference_tensor)
        )

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Return the free variables of a full state, whose energy must be finite."""
        potential = self.potential
        if isinstance(initial_state, Tensor):
            initial_state = as_array(initial_state)
        # Rounding to the energy's dtype first makes the values comparable with the fixed ones.
        values = parse_given(initial_state, tuple(potential.shape), parameter="initial_state")
        rounded_values = torch.from_numpy(values).to(potential.fixed_values.dtype)
        fixed_values = as_array(potential.fixed_values).astype(np.float64)
        state = parse_initial_state(as_array(rounded_values), fixed_values)
        if potential.bounds is not None:
            potential.bounds.check_states("initial_state", rounded_values.view(potential.shape))
        rows = as_array(potential.extract_free_values(torch.from_numpy(state)))
        energy = self.compute_energies(rows)[0]
        if not math.isfinite(energy):
            raise ParameterError("initial_state", f"has the energy {energy}, expected a finite one")
        return rows[0]

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> EnergyChainFactory:
        """Find the typical set, adapt HMC and fit the reference distribution."""
        with torch.no_grad(), track_progress("warming up") as report_progress:
            generator = self.create_generator(rng)
            warmup = run_warmup(self.potential, temperature, transition, generator, report_progress)
        kernel = TransitionKernel(warmup, transition)
        affordable_count = BATCH_CONFIG.chain_step_cost / kernel.independence_step_cost
        chain_count = _clip_batch_size(affordable_count, BATCH_CONFIG.max_chain_count)
        step_cost = kernel.estimate_step_cost(chain_count)
        thinning_factor = np.clip(
            THINNING_COST / step_cost, MIN_THINNING_FACTOR, MAX_THINNING_FACTOR
        )
        if self.has_fixed_thinning:
            thinning_factor = FIXED_THINNING_FACTOR
        cost_ratio = (
            warmup.energy.cost.estimate_gradient_cost(256) / BATCH_CONFIG.expensive_gradient_cost
        )
        config = SamplerConfig(
            step_cost=step_cost,
            chain_batch_size=chain_count,
            min_thinning_factor=FIXED_THINNING_FACTOR if self.has_fixed_thinning else 1.0,
            max_thinning_factor=float(thinning_factor),
            cost_factor=float(np.clip(cost_ratio, BATCH_CONFIG.min_cost_factor, 1)),
            min_log_z_stderr=MIN_LOG_Z_STDERR,
            is_reference_accurate=transition == "auto" and warmup.independence_rate > 0.5,
            remedy=warmup.remedy,
            warning_message=warmup.warning_message,
        )
        return EnergyChainFactory(kernel, config, self.potential)

    def create_optimizer(self, method: str) -> BasinHopping:
        """Return basin hopping, the only `method`."""
        affordable_count = min(
            BATCH_CONFIG.start_evaluation_cost / self.potential.cost.per_row,
            BATCH_CONFIG.max_start_elements / (self.potential.dimension + 1),
        )
        start_count = _clip_batch_size(affordable_count, BATCH_CONFIG.max_start_count)
        return BasinHopping(self.potential, start_count)

    def create_direct_samples(self, states: Tensor) -> Samples:
        """Wrap independent full `states` from annealed sampling, each counted as its own chain."""
        energies = self.compute_energies(as_array(self.potential.extract_free_values(states)))
        count = len(states)
        return Samples(
            states, energies, ess=float(count), r_hat=1.0, method="annealing", n_chains=count
        )

    def estimate_enumeration_cost(self, temperature: float) -> float:
        """Return 0 if all variables are fixed, which leaves a single state, and else infinity."""
        return math.inf if self.potential.dimension else 0.0

    def compute_exact_log_z(self, temperature: float) -> float:
        """Return the log weight of the single state of a model without free variables."""
        return -float(self.compute_energies(np.empty((1, 0)))[0]) / temperature

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `sample_count` empty rows, for a model without free variables."""
        return np.empty((sample_count, 0))


def _clip_batch_size(batch_size: float, maximum: int) -> int:
    return int(np.clip(batch_size, BATCH_CONFIG.min_batch_size, maximum))
