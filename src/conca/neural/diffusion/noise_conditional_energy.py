"""The module that `Diffusion` trains: an energy E(x, σ) for the data under noise of each size σ.

It is the closed-form energy of a Gaussian mixture, plus the correction of a network. Except in
`forward`, states are standardized flat `rows` of shape (n, feature_count), and `sigma` has shape
(1,) or (n,).

References
----------
Song and Ermon (2019). Generative modeling by estimating gradients of the data distribution.
Song et al. (2021). Score-based generative modeling through stochastic differential equations.
Karras et al. (2022). Elucidating the design space of diffusion-based generative models.
Guth et al. (2025). Learning normalized image densities via dual score matching.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from conca.neural.density.importance import Proposal, WeightedStates
from conca.neural.density.scale_mixture import ScaleMixture
from conca.neural.diffusion.config import DiffusionConfig
from conca.neural.distributions.noisy_mixture import EnergyDerivatives, NoisyGaussianMixture
from conca.neural.losses.score_matching import compute_divergence, draw_antithetic_noise
from conca.neural.networks.denoisers import NoisePerceptron
from conca.neural.networks.signature_probe import CALL_CONVENTIONS
from conca.neural.stored_names import stored_as
from conca.neural.tensors import draw_normal, draw_uniform
from conca.neural.training.standardization import Standardizer
from conca.runtime.progress import track_progress

#: Below this sigma, the weight of the correction saturates if the mixture has full covariances.
SATURATION_SIGMA = 0.25
#: Maximum step of the probability-flow integrator, in log sigma.
MAX_FLOW_STEP = 0.5
#: Above this many variables, the divergence is estimated along a random direction.
MAX_EXACT_DIVERGENCE_FEATURES = 16
#: The distinct noise levels in a batch with a `ScaleMixture`, whose cost grows with their number.
ENSEMBLE_SIGMA_COUNT = 4
#: The stages of the classical Runge-Kutta method, as (fraction of the step, weight out of 6).
_RUNGE_KUTTA_STAGES = ((0, 1), (0.5, 2), (0.5, 2), (1, 1))


class Prior(Protocol):
    """A distribution of rows, with closed forms under added noise of scale `sigma`."""

    def compute_energies(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """Compute the negative log density of each row."""

    def compute_derivatives(
        self, rows: Tensor, sigma: Tensor, *, with_log_sigma: bool = False
    ) -> EnergyDerivatives:
        """Compute σ ∇E at each row and, if `with_log_sigma`, ∂E / ∂ log σ."""

    def draw_samples(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` rows without added noise."""


def _create_prior(
    feature_count: int, config: DiffusionConfig
) -> NoisyGaussianMixture | ScaleMixture:
    if config.ensemble_size is not None:
        return ScaleMixture(feature_count, config.ensemble_size)
    return NoisyGaussianMixture(feature_count, config.component_count, config.axis_count)


class _NetworkEvaluation(NamedTuple):
    #: The noise level passed to the network, shape (n, 1).
    conditioning_sigma: Tensor
    #: The rows, scaled to unit variance.
    inputs: Tensor
    #: Shape (n, 1) or (n, feature_count).
    outputs: Tensor


@stored_as("Levels", standardizer="scaling", standard_normal="plain")
class NoiseConditionalEnergy(nn.Module):
    """A noisy Gaussian mixture, corrected by `net`.

    Attributes
    ----------
    prior : Prior
        Approximates the data, and so gives their distribution at `config.sigma_max`.
    standard_normal : NoisyGaussianMixture or None
        For pixel data, it replaces `prior` as the distribution that `net` corrects, since a
        convolution cannot cancel the global structure of principal axes.
    labels : Tensor or None
        The third argument of a class-conditional network, which is tiled to the number of rows.
    reference_tensor : Tensor
        A tensor with the dtype and device of the network.
    """

    labels: Tensor | None
    reference_tensor: Tensor

    def __init__(
        self,
        net: nn.Module,
        standardizer: Standardizer,
        config: DiffusionConfig,
        *,
        prior: Prior | None = None,
        labels: Tensor | None = None,
    ) -> None:
        super().__init__()
        weight = next(net.parameters(), torch.zeros(()))
        self.net = net
        self.standardizer = standardizer.to(weight.device)
        self.config = config
        self.feature_count = standardizer.mean.numel()
        self.prior: Prior = prior or _create_prior(self.feature_count, config).to(weight)
        self.standard_normal = (
            NoisyGaussianMixture(self.feature_count).to(weight) if config.is_pixel_data else None
        )
        labels = None if labels is None else labels.to(weight.device)
        self.register_buffer("labels", labels, persistent=False)
        self.register_buffer("reference_tensor", weight.new_zeros(()), persistent=False)

    @property
    def base_distribution(self) -> Prior:
        """The mixture whose energy `net` corrects."""
        return self.prior if self.standard_normal is None else self.standard_normal

    @property
    def has_full_covariance(self) -> bool:
        """Whether the Gaussians of `prior` have one axis per variable."""
        return self.config.axis_count == self.feature_count

    def to_rows(self, states: Tensor) -> Tensor:
        """Standardize and flatten `states`."""
        return self.standardizer(states).flatten(1).to(self.reference_tensor.dtype)

    def forward(self, states: Tensor, sigma: float = 0.0) -> Tensor:
        """Return the energies of `states`, which are in the units of the data."""
        rows = self.to_rows(states)
        energies = self.compute_energies(rows, self.reference_tensor.new_full((1,), sigma))
        return energies.to(self.standardizer.mean.dtype) + self.standardizer.scale.log().sum()

    def compute_energies(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """Return E(x, σ). For a score network, that is the negative log-likelihood."""
        if self.config.output == "score":
            return -self.compute_log_likelihood(rows, float(sigma))
        base_energies = self.base_distribution.compute_energies(rows, sigma)
        return base_energies + self._compute_correction(rows, sigma)

    def predict_noise(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """Return the expected noise in `rows` in units of σ, which is σ ∇E."""
        base = self.base_distribution.compute_derivatives(rows, sigma)
        correction = self._differentiate_correction(rows, sigma)
        return base.expected_noise + correction.expected_noise

    def denoise_rows(self, rows: Tensor, sigma: float) -> Tensor:
        """Return the posterior mean of the clean rows, by Tweedie's formula."""
        return rows.add(self.predict_noise(rows, rows.new_full((1,), sigma)), alpha=-sigma)

    def _evaluate_network(self, rows: Tensor, sigma: Tensor) -> _NetworkEvaluation:
        # The loss is uninformative at the lowest noise, so the correction becomes constant there.
        floored_sigma = (sigma**2 + 4 * self.config.min_training_sigma**2).sqrt()
        conditioning_sigma = floored_sigma.clamp_max(2 * self.config.sigma_max)
        conditioning_sigma = conditioning_sigma.expand(len(rows))[:, None]
        inputs = rows * (1 + conditioning_sigma**2).rsqrt()
        states = inputs.view(-1, *self.standardizer.shape)
        log_sigma = conditioning_sigma[:, 0].log()
        if self.labels is None:
            outputs = CALL_CONVENTIONS[self.config.call_convention](self.net, states, log_sigma)
        else:
            outputs = self.net(states, log_sigma, self.labels.repeat(len(rows) // len(self.labels)))
        return _NetworkEvaluation(conditioning_sigma, inputs, outputs.reshape(len(rows), -1))

    def _compute_correction_weight(self, sigma: Tensor) -> Tensor:
        """Return the factor on the network's output, as in Karras et al. (2022)."""
        if not self.has_full_covariance:
            return 1 / sigma
        # The weight vanishes at sigma_max, where the mixture then fixes the energy's constant.
        weight_at_sigma_max = 1 / math.hypot(self.config.sigma_max, SATURATION_SIGMA)
        return ((sigma**2 + SATURATION_SIGMA**2).rsqrt() - weight_at_sigma_max).relu()

    def _compute_correction(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """Return the network's term of the energy."""
        conditioning_sigma, inputs, outputs = self._evaluate_network(rows, sigma)
        if not self.config.has_scalar_output:
            # A vector output defines the energy as half the squared norm of the predicted noise.
            quadratic_form = (outputs * (outputs / 2 - conditioning_sigma * inputs)).sum(1, True)
            outputs = quadratic_form * conditioning_sigma / (1 + conditioning_sigma**2)
        return (self._compute_correction_weight(conditioning_sigma) * outputs)[:, 0]

    def _differentiate_correction(
        self, rows: Tensor, sigma: Tensor, *, create_graph: bool = False
    ) -> EnergyDerivatives:
        """Return the network's term of σ ∇E, and of ∂E / ∂ log σ if `sigma` requires grad."""
        if self.config.output == "score":
            conditioning_sigma, _, outputs = self._evaluate_network(rows, sigma)
            weight = sigma[:, None] * self._compute_correction_weight(conditioning_sigma)
            output_scale = weight * (1 + conditioning_sigma**2).rsqrt()
            return EnergyDerivatives(-output_scale * outputs, None)

        with torch.enable_grad():
            if not rows.requires_grad:
                rows = rows.detach().requires_grad_()
            variables = [rows, sigma] if sigma.requires_grad else [rows]
            total = self._compute_correction(rows, sigma).sum()
            gradients = torch.autograd.grad(
                total, variables, create_graph=create_graph, materialize_grads=True
            )
        expected_noise = sigma.detach()[:, None] * gradients[0]
        if not sigma.requires_grad:
            return EnergyDerivatives(expected_noise, None)
        return EnergyDerivatives(expected_noise, sigma.detach() * gradients[1])

    def _draw_sigmas(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` noise levels, stratified and log-uniform except for pixel data."""
        strata = torch.arange(count, device=self.reference_tensor.device)
        quantiles = (strata + draw_uniform(self.reference_tensor, generator, count)) / count
        if self.config.is_pixel_data:  # High noise levels determine the content of an image.
            quantiles = (1 - (1 - quantiles).clamp_min(0).sqrt()) ** (1 / 3)
        min_sigma = self.config.min_training_sigma
        return min_sigma * (quantiles * math.log(self.config.sigma_max / min_sigma)).exp()

    def compute_loss(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """Return the denoising score matching loss over all noise levels.

        Gradients in x do not determine the relative energies of separated modes. A scalar network
        therefore also matches ∂E / ∂ log σ (Guth et al., 2025), which normalizes every level.
        """
        if self.config.ensemble_size is None:
            sigma = self._draw_sigmas(len(rows), generator)
        else:
            levels = self._draw_sigmas(ENSEMBLE_SIGMA_COUNT, generator)
            sigma = levels.repeat(math.ceil(len(rows) / len(levels)))[: len(rows)]
        if self.config.is_pixel_data:
            noise = draw_normal(rows, generator)
        else:
            rows, noise = draw_antithetic_noise(rows, generator)
            sigma = sigma.repeat(2)
        noisy_rows = torch.addcmul(rows, sigma[:, None], noise)

        with_log_sigma = self.config.has_scalar_output
        base = self.base_distribution.compute_derivatives(
            noisy_rows, sigma, with_log_sigma=with_log_sigma
        )
        correction = self._differentiate_correction(
            noisy_rows, sigma.clone().requires_grad_(with_log_sigma), create_graph=True
        )
        noise_errors = base.expected_noise - noise + correction.expected_noise
        losses = noise_errors.square().mean(1) * (1 + sigma**2)
        if base.log_sigma_derivative is not None and correction.log_sigma_derivative is not None:
            target = self.feature_count - noise.square().sum(1)
            errors = base.log_sigma_derivative - target + correction.log_sigma_derivative
            losses = losses + (errors / (2 * self.feature_count)).square()
        return losses.mean()

    def create_proposal(self, fixed_values: Tensor) -> Proposal | None:
        """Return weighted draws of a `ScaleMixture` prior, given the entries that are not NaN."""
        if not isinstance(self.prior, ScaleMixture) or not self.config.has_scalar_output:
            return None
        mixture, log_marginal = self.prior.condition_on(fixed_values)

        def draw_weighted_rows(count: int, generator: torch.Generator) -> WeightedStates:
            rows = fixed_values.repeat(count, 1)
            rows[:, fixed_values.isnan()] = mixture.draw_samples(count, generator)
            correction = self._compute_correction(rows, rows.new_zeros(1))
            return WeightedStates(rows, log_marginal - correction)

        return draw_weighted_rows

    def compute_log_likelihood(self, rows: Tensor, sigma: float = 0.0) -> Tensor:
        """Return the log density at `sigma` under the probability flow from `sigma_max`."""
        start_sigma = rows.new_full((1,), max(sigma, self.config.sigma_min / 2))
        base_energies = self.base_distribution.compute_energies(rows, start_sigma)
        return self.compute_likelihood_gains(rows, sigma) - base_energies

    def compute_likelihood_gains(self, rows: Tensor, sigma: float = 0.0) -> Tensor:
        """Integrate the log-likelihood minus that under `base_distribution` along the flow.

        For an ensemble, the integrand is div c + c · ∇ log p, with the network's velocity c and the
        base density p, so that its narrow components add no discretization error. Otherwise it is
        the divergence of the entire velocity, which reproduces the likelihoods of saved models.
        """
        if isinstance(self.net, NoisePerceptron) and self.net.has_zero_output:
            return rows.new_zeros(len(rows))
        start_log_sigma = math.log(max(sigma, self.config.sigma_min / 2))
        end_log_sigma = max(start_log_sigma, math.log(self.config.sigma_max))
        step_count = math.ceil((end_log_sigma - start_log_sigma) / MAX_FLOW_STEP)
        step_size = (end_log_sigma - start_log_sigma) / max(step_count, 1)
        probe_generator = torch.Generator().manual_seed(0)

        # The last column accumulates the gain.
        state = nn.functional.pad(rows.detach(), (0, 1))
        with track_progress("integrating") as report_progress:
            for step in range(step_count):
                velocity = torch.zeros_like(state)
                weighted_sum = torch.zeros_like(state)
                for fraction, weight in _RUNGE_KUTTA_STAGES:
                    stage_state = state.add(velocity, alpha=fraction * step_size)
                    log_sigma = start_log_sigma + (step + fraction) * step_size
                    velocity = self._compute_flow(stage_state, log_sigma, probe_generator)
                    weighted_sum = weighted_sum.add(velocity, alpha=weight)
                    report_progress(step / step_count)
                state = state.add(weighted_sum, alpha=step_size / 6)
        end_sigma = rows.new_full((1,), math.exp(end_log_sigma))
        if self.config.ensemble_size is None:
            start_sigma = rows.new_full((1,), math.exp(start_log_sigma))
            base_energies = self.base_distribution.compute_energies(rows, start_sigma)
        else:
            base_energies = self.base_distribution.compute_energies(state[:, :-1], end_sigma)
        return state[:, -1] + base_energies - self.prior.compute_energies(state[:, :-1], end_sigma)

    def _compute_flow(
        self, state: Tensor, log_sigma: float, probe_generator: torch.Generator
    ) -> Tensor:
        """Return the velocity of the flow in log σ, and as the last column that of the gain."""
        rows = state[:, :-1]
        sigma = state.new_full((1,), math.exp(log_sigma))
        is_plain = self.config.ensemble_size is None
        base = self.base_distribution.compute_derivatives(rows, sigma, with_log_sigma=is_plain)
        directions = self._create_probe_directions(rows, probe_generator)
        with torch.enable_grad():
            rows = rows.detach().requires_grad_()
            correction = self._differentiate_correction(rows, sigma, create_graph=True)
            divergence = sigma * compute_divergence(
                correction.expected_noise, rows, directions, create_graph=False
            )
        correction_noise = correction.expected_noise.detach()
        if base.log_sigma_derivative is None:
            gain_rate = divergence - (correction_noise * base.expected_noise).sum(1)
        else:  # The heat equation gives the divergence of the mixture's term in closed form.
            gain_rate = divergence + base.expected_noise.square().sum(1) + base.log_sigma_derivative
        velocity = sigma * (base.expected_noise + correction_noise)
        return torch.cat([velocity, gain_rate[:, None]], 1)

    def _create_probe_directions(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        if self.feature_count <= MAX_EXACT_DIVERGENCE_FEATURES:
            return torch.eye(self.feature_count, dtype=rows.dtype, device=rows.device)
        # All rows share the direction, so that a result does not depend on the rest of the batch.
        return torch.randn(1, self.feature_count, generator=generator, device="cpu").sign().to(rows)
