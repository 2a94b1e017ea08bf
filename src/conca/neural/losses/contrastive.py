"""Losses that lower the energy of the data and raise the energy of negative samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import softplus

from conca.neural.distributions.mixture import Mixture
from conca.neural.inference.hmc import (
    EvaluatedStates,
    adapt_step_size,
    compute_acceptance_rate,
    run_hmc_step,
)
from conca.neural.losses.base import Loss
from conca.neural.tensors import (
    EnergyFunction,
    compute_energy_and_gradient,
    draw_normal,
    draw_uniform,
)
from conca.utils.validation import check_choice, check_integer


@dataclass(frozen=True)
class NegativeSamplerConfig:
    """Step size adaptation in contrastive divergence. The values are heuristic."""

    #: For "langevin" it is near 1, so that omitting the Metropolis test causes little bias.
    target_acceptance_rate: float
    adaptation_gain: float = 0.7


NEGATIVE_SAMPLER_CONFIGS = {
    "mala": NegativeSamplerConfig(target_acceptance_rate=0.6),
    "langevin": NegativeSamplerConfig(target_acceptance_rate=0.97),
}


class _AugmentedBatch(NamedTuple):
    """Input rows followed by noise samples, and the log density of each under the noise."""

    rows: Tensor
    log_noise_density: Tensor


class _NoiseDistribution(Loss):
    """The user's `noise` distribution or, for None, a Gaussian wider than the first batch.

    It derives from `Loss` so that its `moments` buffer is resized on loading.
    """

    moments: Tensor

    def __init__(self, noise: Mixture | Distribution | None) -> None:
        super().__init__()
        if not isinstance(noise, Mixture | Distribution | None):
            raise ValueError(
                "noise must be a conca.neural.Mixture, a torch distribution or None, "
                f"got {type(noise).__name__}"
            )
        self.distribution = noise
        self.register_buffer("moments", torch.empty(0))

    def append_samples(
        self, rows: Tensor, sample_count: int, generator: torch.Generator | None
    ) -> _AugmentedBatch:
        """Append `sample_count` noise samples to `rows`, and evaluate the noise density on all."""
        distribution = self.distribution
        if distribution is None:
            return self._append_gaussian_samples(rows, sample_count, generator)
        if isinstance(distribution, Mixture):
            all_rows = torch.cat([rows, distribution.draw(sample_count, generator).to(rows)])
            log_density = distribution.log_prob(all_rows.to(distribution.means))
            return _AugmentedBatch(all_rows, log_density.to(rows))
        samples = distribution.sample((sample_count,))
        all_rows = torch.cat([rows, samples.reshape(sample_count, -1).to(rows)])
        log_factors = distribution.log_prob(all_rows.view(-1, *samples.shape[1:]))
        return _AugmentedBatch(all_rows, log_factors.reshape(len(all_rows), -1).sum(1))

    def _append_gaussian_samples(
        self, rows: Tensor, sample_count: int, generator: torch.Generator | None
    ) -> _AugmentedBatch:
        dimension = rows.shape[1]
        if not len(self.moments):
            std = rows.detach().std(0, correction=0) * (1 + 1 / dimension)
            self.moments = torch.stack([rows.detach().mean(0), std.where(std > 0, 1.0)])
        mean, std = self.moments
        samples = mean + std * draw_normal(rows, generator, sample_count, dimension)
        all_rows = torch.cat([rows, samples])
        squared_norms = ((all_rows - mean) / std).square().sum(1)
        log_normalizer = (std * math.sqrt(2 * math.pi)).log().sum()
        return _AugmentedBatch(all_rows, -squared_norms / 2 - log_normalizer)


class NoiseContrastive(Loss):
    """Noise-contrastive estimation: logistic classification of data against noise samples.

    Parameters
    ----------
    noise : Mixture or torch.distributions.Distribution, optional
        The noise distribution, ideally close to the data, such as `Mixture.fit(data, 8)`. The
        default is a Gaussian slightly wider than the first batch.
    ratio : int, default=2
        The number of noise samples per example.
    generator : torch.Generator, optional
        The source of random numbers. A torch distribution always uses the global generator.

    Attributes
    ----------
    log_z : torch.nn.Parameter
        The learned log partition function. Pass `parameters()` of the loss to the optimizer.

    References
    ----------
    Gutmann and Hyvärinen, "Noise-contrastive estimation", AISTATS, 2010.
    """

    calibrated: Tensor

    def __init__(
        self,
        noise: Mixture | Distribution | None = None,
        ratio: int = 2,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(generator)
        self.noise = _NoiseDistribution(noise)
        self.ratio = check_integer("ratio", ratio)
        self.log_z = nn.Parameter(torch.zeros(()))
        self.register_buffer("calibrated", torch.tensor(False))

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        row_count = len(rows)
        batch = self.noise.append_samples(rows, self.ratio * row_count, self.generator)
        return self._classify_rows(-energy(batch.rows) - batch.log_noise_density, row_count)

    def _classify_rows(self, log_ratios: Tensor, row_count: int) -> Tensor:
        """Return the loss for unnormalized log density ratios of the data and then the noise."""
        if not self.calibrated:
            # From zero, gradient descent would need thousands of steps to reach this estimate.
            self.log_z.data.copy_(log_ratios.detach().median())
            self.calibrated.fill_(True)
        logits = log_ratios - (self.log_z + math.log(self.ratio))
        data_loss = softplus(-logits[:row_count]).sum()
        noise_loss = softplus(logits[row_count:]).sum()
        return (data_loss + noise_loss) / row_count


class ResidualNoiseContrastive(NoiseContrastive):
    """Noise-contrastive estimation of an energy relative to that of the noise distribution.

    The noise density then cancels, so only `draw_noise(count, generator)` is needed.
    """

    def __init__(self, draw_noise: Callable[[int, torch.Generator | None], Tensor]) -> None:
        super().__init__()
        self._draw_noise = draw_noise

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        noise_rows = self._draw_noise(self.ratio * len(rows), self.generator)
        return self._classify_rows(-energy(torch.cat([rows, noise_rows])), len(rows))


class ContrastiveDivergence(Loss):
    """The mean energy of the data minus that of short Markov chains that start at the data.

    The chains stay near their initial states, so the weights of separated modes are not learned.

    Parameters
    ----------
    n_steps : int, default=10
        The number of MCMC steps per batch.
    sampler : {"mala", "langevin"}, default="mala"
        "langevin" omits the Metropolis test, which is cheaper and slightly biased.
    generator : torch.Generator, optional
        The source of random numbers. The default is PyTorch's global generator.

    Attributes
    ----------
    step_size : Tensor
        The MCMC step size, which is adapted after each batch.

    References
    ----------
    Hinton, "Training products of experts by minimizing contrastive divergence", Neural
    Computation, 2002.
    """

    supports_validation = False
    step_size: Tensor

    def __init__(
        self, n_steps: int = 10, sampler: str = "mala", *, generator: torch.Generator | None = None
    ) -> None:
        super().__init__(generator)
        self.n_steps = check_integer("n_steps", n_steps)
        self.sampler = check_choice("sampler", sampler, NEGATIVE_SAMPLER_CONFIGS)
        self.register_buffer("step_size", torch.tensor(0.0))

    def of_rows(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        with torch.no_grad():
            if not self.step_size:
                mean_std = rows.std(0, correction=0).mean()
                self.step_size = mean_std.where(mean_std > 0, 1.0) / 10
            negatives = self.negatives(energy, rows.detach())
        energies = energy(torch.cat([rows, negatives]))
        return (energies[: len(rows)] - energies[len(rows) :]).mean()

    def negatives(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        """Draw the negative samples of a batch, and adapt the step size.

        Parameters
        ----------
        energy : callable
            Maps a tensor of shape (m, d) to m energies.
        rows : Tensor of shape (n, d)
            The flattened examples.

        Returns
        -------
        Tensor of shape (n, d)
            The states of the chains after `n_steps` steps.
        """
        config = NEGATIVE_SAMPLER_CONFIGS[self.sampler]
        step_size = self.step_size
        position = EvaluatedStates.from_energy(energy, rows)
        # "langevin" needs one adjusted step to measure the acceptance rate.
        adjusted_step_count = self.n_steps if self.sampler == "mala" else 1
        for _ in range(adjusted_step_count):
            position, energy_error = run_hmc_step(energy, position, step_size, 1, self.generator)
        self.step_size = adapt_step_size(
            step_size,
            compute_acceptance_rate(energy_error),
            config.target_acceptance_rate,
            config.adaptation_gain,
        )
        unadjusted_step_count = self.n_steps - adjusted_step_count
        return _run_langevin(energy, position, step_size, unadjusted_step_count, self.generator)


class PersistentDivergence(ContrastiveDivergence):
    """Contrastive divergence with persistent chains, which are stored in a replay buffer.

    Before its gradient steps, each chain takes an independence Metropolis step with `noise` as the
    proposal. In low dimension that moves chains between modes, so the mode weights are learned.

    Parameters
    ----------
    n_steps : int, default=10
        The number of MCMC steps per batch.
    sampler : {"mala", "langevin"}, default="mala"
        "langevin" omits the Metropolis test, which is cheaper and slightly biased.
    buffer_size : int, default=1024
        The minimum number of persistent chains.
    noise : Mixture or torch.distributions.Distribution, optional
        The proposal distribution. The default is a Gaussian slightly wider than the first batch.
    generator : torch.Generator, optional
        The source of random numbers. A torch distribution always uses the global generator.

    Attributes
    ----------
    buffer : Tensor of shape (chains, d)
        The persistent chains, least recently updated first.

    References
    ----------
    Tieleman, "Training restricted Boltzmann machines using approximations to the likelihood
    gradient", ICML, 2008.
    """

    buffer: Tensor

    def __init__(
        self,
        n_steps: int = 10,
        sampler: str = "mala",
        *,
        buffer_size: int = 1024,
        noise: Mixture | Distribution | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(n_steps, sampler, generator=generator)
        self.buffer_size = check_integer("buffer_size", buffer_size)
        self.noise = _NoiseDistribution(noise)
        self.register_buffer("buffer", torch.empty(0))

    def negatives(self, energy: EnergyFunction, rows: Tensor) -> Tensor:
        chain_count = len(rows)
        # The buffer is a FIFO queue. Until it is full, new chains start at the data.
        if len(self.buffer) >= max(chain_count, self.buffer_size):
            states = self.buffer[:chain_count]
            queued_states = self.buffer[chain_count:]
        else:
            states = rows
            queued_states = self.buffer
        states = super().negatives(energy, self._run_independence_step(energy, states))
        self.buffer = torch.cat([queued_states.to(states), states])
        return states

    def _run_independence_step(self, energy: EnergyFunction, states: Tensor) -> Tensor:
        chain_count = len(states)
        batch = self.noise.append_samples(states, chain_count, self.generator)
        negative_log_weights = energy(batch.rows) + batch.log_noise_density
        log_ratios = negative_log_weights[:chain_count] - negative_log_weights[chain_count:]
        is_accepted = draw_uniform(log_ratios, self.generator).log_() < log_ratios
        return torch.where(is_accepted[:, None], batch.rows[chain_count:], states)


def _run_langevin(
    energy: EnergyFunction,
    start: EvaluatedStates,
    step_size: Tensor,
    step_count: int,
    generator: torch.Generator | None,
) -> Tensor:
    """Run `step_count` unadjusted Langevin steps with noise of standard deviation `step_size`."""
    states, _, gradient = start
    noise = draw_normal(states, generator, step_count, *states.shape).mul_(step_size)
    drift_coefficient = -(float(step_size) ** 2) / 2
    for step_index, step_noise in enumerate(noise):
        if step_index > 0:
            gradient = compute_energy_and_gradient(energy, states).gradient
        states = step_noise.add_(states).add_(gradient, alpha=drift_coefficient)
    return states
