"""The default energy for tables: a fixed normalized density, plus a bounded correction.

Every state has a probability within a constant factor of that under the fixed density, so training
cannot create a spurious mode, and importance sampling from that density is accurate.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from conca.neural.density.importance import Proposal, WeightedStates
from conca.neural.density.marginal_transform import MarginalTransform
from conca.neural.density.scale_mixture import MixtureSize, ScaleMixture
from conca.neural.networks.initialization import initialize_steep_features, scale_initial_weights


@dataclass(frozen=True)
class ResidualConfig:
    """Constants of the correction. The values are heuristic, and lengths are standardized."""

    width: int = 128
    #: Bound on the absolute value of the perceptron's term, in nats.
    max_correction: float = 2.5
    #: The perceptron's inputs are clamped to this absolute value.
    max_input: float = 6.0
    #: Beyond the data range plus `range_margin`, a variable adds up to `max_penalty` nats over a
    #: distance of about `penalty_length`. That keeps the far tails of the base out of the samples.
    range_margin: float = 1.0
    max_penalty: float = 12.0
    penalty_length: float = 6.0


CONFIG = ResidualConfig()


class ResidualEnergy(nn.Module):
    """The negative log density of `mixture` after `transform`, plus a correction.

    It maps standardized vectors of shape (n, feature_count) to energies of shape (n,). `minimum`
    and `maximum` are the range of the data.
    """

    minimum: Tensor
    maximum: Tensor

    def __init__(self, feature_count: int, size: MixtureSize) -> None:
        super().__init__()
        self.transform = MarginalTransform(feature_count)
        self.mixture = ScaleMixture(feature_count, size)
        self.register_buffer("minimum", torch.zeros(feature_count))
        self.register_buffer("maximum", torch.zeros(feature_count))
        input_layer = nn.Linear(feature_count, CONFIG.width)
        initialize_steep_features(input_layer, weight_scale=2 * feature_count**0.5, bias_scale=4)
        self.hidden_layers = nn.Sequential(
            input_layer, nn.SiLU(), nn.Linear(CONFIG.width, CONFIG.width), nn.SiLU()
        )
        self.output_layer = scale_initial_weights(nn.Linear(CONFIG.width, 1, bias=False), 0.0)

    def forward(self, states: Tensor) -> Tensor:
        """Return the energy of each of `states`."""
        rows = states.flatten(1)
        log_jacobians = self.transform.compute_log_derivatives(rows).sum(1)
        base_energies = self.mixture.compute_energies(self.transform(rows)) - log_jacobians
        return base_energies + self.compute_correction(rows)

    def compute_correction(self, states: Tensor) -> Tensor:
        """Return the energy minus the negative log density of the base."""
        rows = states.flatten(1)
        inputs = self.transform(rows).clamp(-CONFIG.max_input, CONFIG.max_input)
        outputs = self.output_layer(self.hidden_layers(inputs))[:, 0]
        correction = CONFIG.max_correction * (outputs / CONFIG.max_correction).tanh()
        distances = (self.minimum - rows).maximum(rows - self.maximum)
        excess = (distances - CONFIG.range_margin).relu()
        return correction + CONFIG.max_penalty * (excess / CONFIG.penalty_length).tanh().sum(1)

    def draw_base_rows(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Draw `count` rows from the base density."""
        return self.transform.inverse_transform(self.mixture.draw_samples(count, generator))

    def create_proposal(self, fixed_values: Tensor) -> Proposal:
        """Return draws from the base, given the entries of `fixed_values` that are not NaN."""
        is_free = fixed_values.isnan()
        fixed_latents = self.transform(fixed_values)
        mixture, log_marginal = self.mixture.condition_on(fixed_latents)
        log_marginal += float(self.transform.compute_log_derivatives(fixed_values).nansum())

        def draw_weighted_rows(count: int, generator: torch.Generator) -> WeightedStates:
            latents = fixed_latents.repeat(count, 1)
            latents[:, is_free] = mixture.draw_samples(count, generator)
            rows = self.transform.inverse_transform(latents).where(is_free, fixed_values)
            return WeightedStates(rows, log_marginal - self.compute_correction(rows))

        return draw_weighted_rows
