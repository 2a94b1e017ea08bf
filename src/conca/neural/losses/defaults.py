"""The default hyperparameters and the construction of each named loss, for standardized data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor, nn

from conca.neural.distributions.mixture import Mixture
from conca.neural.losses.base import Loss
from conca.neural.losses.contrastive import (
    ContrastiveDivergence,
    NoiseContrastive,
    PersistentDivergence,
)
from conca.neural.losses.score_matching import (
    DenoisingScoreMatching,
    MultiscaleDenoising,
    ScoreMatching,
    SlicedScoreMatching,
)


@dataclass(frozen=True)
class LossDefaults:
    """The training settings of one loss.

    The values are heuristic. `benchmarks/neural_training.py quality` measures their results.
    """

    loss_type: type[Loss]
    step_count: int
    batch_size: int = 256
    learning_rate: float = 5e-3
    #: The initial standard deviation of input noise that decays during training. It connects the
    #: modes, so that a local loss learns their weights and a gradient between them.
    initial_noise_std: float = 0.0
    #: The fraction of each batch whose noise does not decay, which preserves the mode weights.
    noisy_fraction: float = 0.0


LOSS_DEFAULTS = {
    "nce": LossDefaults(NoiseContrastive, step_count=1500, learning_rate=3e-3),
    "pcd": LossDefaults(PersistentDivergence, step_count=1000, learning_rate=3e-3),
    "cd": LossDefaults(ContrastiveDivergence, step_count=1500, initial_noise_std=0.4),
    "sm": LossDefaults(ScoreMatching, step_count=1500, initial_noise_std=0.4, noisy_fraction=0.05),
    "ssm": LossDefaults(
        SlicedScoreMatching, step_count=3000, initial_noise_std=0.4, noisy_fraction=0.05
    ),
    "dsm": LossDefaults(
        DenoisingScoreMatching,
        step_count=3000,
        batch_size=512,
        initial_noise_std=0.4,
        noisy_fraction=0.05,
    ),
    "multiscale": LossDefaults(
        MultiscaleDenoising, step_count=6000, batch_size=64, learning_rate=3e-3
    ),
}


class LossSetup(NamedTuple):
    """A loss, and the mixture that was fitted to the data for its noise distribution, if any."""

    loss: Loss
    data_mixture: Mixture | None


def get_module_defaults(loss: nn.Module) -> LossDefaults:
    """Return the defaults for the type of `loss`, or else those of "nce", without input noise."""
    for defaults in LOSS_DEFAULTS.values():
        if isinstance(loss, defaults.loss_type):
            return replace(defaults, initial_noise_std=0.0, noisy_fraction=0.0)
    return LOSS_DEFAULTS["nce"]


def create_loss(defaults: LossDefaults, rows: Tensor, max_std: float) -> LossSetup:
    """Create the loss for data like `rows`, whose largest principal axis has length `max_std`."""
    loss_type = defaults.loss_type
    if loss_type is MultiscaleDenoising:
        sigma_max = max(2.0, round(0.7 * max_std, 1))
        return LossSetup(MultiscaleDenoising(most=sigma_max), data_mixture=None)
    if loss_type not in (NoiseContrastive, PersistentDivergence):
        return LossSetup(loss_type(), data_mixture=None)

    row_count, dimension = rows.shape
    max_component_count = min(20, 256 // dimension, row_count // (10 * dimension))
    data_mixture = Mixture.fit(rows, max_component_count)
    return LossSetup(loss_type(noise=create_noise_mixture(data_mixture, rows)), data_mixture)


def create_noise_mixture(data_mixture: Mixture, rows: Tensor) -> Mixture:
    """Widen `data_mixture` slightly, and add a Gaussian that covers the regions between `rows`."""
    dimension = rows.shape[1]
    global_gaussian = Mixture.fit(rows).widened(1 + 1.5 / dimension)
    return data_mixture.widened(1 + 1 / dimension).joined(global_gaussian, share=0.3)
