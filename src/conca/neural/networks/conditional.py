"""Default networks of `ConditionalEBM`, for standardized inputs x and targets y."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu, softplus

from conca.neural.networks.image_layout import ImageLayout, is_image
from conca.neural.networks.initialization import initialize_steep_features
from conca.neural.stored_names import stored_as
from conca.neural.tensors import draw_normal, logsumexp_first_axis

ENCODER_WIDTH = 96
#: Convolutions downsample an image until its feature map has at most this many pixels.
MAX_FEATURE_MAP_PIXELS = 49
COMPONENT_COUNT = 8
#: Standard deviation of the proposal component that does not depend on the input.
BROAD_COMPONENT_STD = 1.5
#: Lower bound on the log standard deviation of a component.
MIN_LOG_STD = -5


@stored_as("Reader")
class InputEncoder(nn.Module):
    """A perceptron from inputs of `shape` to `output_count` numbers, convolutional for images."""

    def __init__(self, shape: tuple[int, ...], output_count: int) -> None:
        super().__init__()
        self._layout = ImageLayout(shape) if is_image(shape) else None
        if self._layout is None:
            convolutions: list[nn.Module] = []
            feature_count = math.prod(shape)
        else:
            convolutions, feature_count = _create_convolutions(self._layout)
        input_layer = nn.Linear(feature_count, ENCODER_WIDTH)
        if feature_count <= 4:
            initialize_steep_features(input_layer, weight_scale=3, bias_scale=4)
        self.layers = nn.Sequential(
            *convolutions,
            nn.Flatten(),
            input_layer,
            nn.SiLU(),
            nn.Linear(ENCODER_WIDTH, ENCODER_WIDTH),
            nn.SiLU(),
            nn.Linear(ENCODER_WIDTH, output_count),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs (n, *shape) to outputs (n, output_count)."""
        return self.layers(inputs if self._layout is None else self._layout.to_nchw(inputs))


class _ConvolutionStack(NamedTuple):
    layers: list[nn.Module]
    output_count: int


def _create_convolutions(layout: ImageLayout) -> _ConvolutionStack:
    layers: list[nn.Module] = []
    channel_count = layout.channel_count
    height = layout.height
    width = layout.width
    while height * width > MAX_FEATURE_MAP_PIXELS:
        output_channels = min(64, max(16, 2 * channel_count))
        kernel_size = 3 if layers else 5
        convolution = nn.Conv2d(channel_count, output_channels, kernel_size, 2, kernel_size // 2)
        layers += [convolution, nn.SiLU()]
        channel_count = output_channels
        height = math.ceil(height / 2)
        width = math.ceil(width / 2)
    return _ConvolutionStack(layers, channel_count * height * width)


class ConditionalGaussianMixture(NamedTuple):
    """For each of n inputs, a mixture of k diagonal Gaussians over d target variables."""

    #: Shape (n, k). They are unnormalized until `normalize_weights`.
    log_weights: Tensor
    #: Shape (n, k, d).
    means: Tensor
    #: Shape (n, k, d).
    log_stds: Tensor

    def log_prob(self, targets: Tensor) -> Tensor:
        """Return the log densities (n, m) of `targets` (n, m, d)."""
        deviations = targets[:, None] - self.means[:, :, None]
        whitened = deviations * (-self.log_stds).exp()[:, :, None]
        log_normalizer = targets.shape[2] / 2 * math.log(2 * math.pi)
        log_peaks = self.log_weights - self.log_stds.sum(2) - log_normalizer
        log_joint = torch.add(log_peaks[:, :, None], whitened.square().sum(3), alpha=-0.5)
        return logsumexp_first_axis(log_joint.transpose(0, 1))

    def normalize_weights(self) -> ConditionalGaussianMixture:
        """Return the mixture with weights that sum to 1."""
        return self._replace(log_weights=self.log_weights.log_softmax(1))

    def create_proposal(self, broad_weight: float) -> ConditionalGaussianMixture:
        """Return a detached, slightly wider mixture, plus a broad component of `broad_weight`."""
        log_weights = self.log_weights.detach() + math.log(1 - broad_weight)
        log_stds = self.log_stds.detach() + 0.4 / self.means.shape[2]
        return ConditionalGaussianMixture(
            log_weights=pad(log_weights, (0, 1), value=math.log(broad_weight)),
            means=pad(self.means.detach(), (0, 0, 0, 1)),
            log_stds=pad(log_stds, (0, 0, 0, 1), value=math.log(BROAD_COMPONENT_STD)),
        )

    def draw_samples(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw targets of shape (n, count, d)."""
        # NaN weights must not raise here: a NaN loss makes the trainer roll back.
        weights = self.log_weights.exp().nan_to_num(1.0)
        components = torch.multinomial(weights, count, replacement=True, generator=generator)
        indices = components[:, :, None].expand(-1, -1, self.means.shape[2])
        means = self.means.gather(1, indices)
        return means + self.log_stds.gather(1, indices).exp() * draw_normal(means, generator)


class InputEncoding(NamedTuple):
    """The output of a `MixtureDensityNetwork` for n inputs."""

    mixture: ConditionalGaussianMixture
    #: Shape (n, extra_feature_count).
    features: Tensor


@stored_as("Guide", encoder="reader", mean_offsets="centres")
class MixtureDensityNetwork(nn.Module):
    """A mixture density network (Bishop, 1994), with `extra_feature_count` further outputs."""

    def __init__(
        self, input_shape: tuple[int, ...], target_size: int, extra_feature_count: int = 0
    ) -> None:
        super().__init__()
        mean_count = COMPONENT_COUNT * target_size
        self._output_sizes = [COMPONENT_COUNT, mean_count, mean_count, extra_feature_count]
        self.encoder = InputEncoder(input_shape, sum(self._output_sizes))
        # The components start evenly spaced along a random diagonal.
        offsets = torch.linspace(-0.7, 0.7, COMPONENT_COUNT)[:, None] / math.sqrt(target_size)
        self.mean_offsets = nn.Parameter(offsets * torch.randn(target_size).sign())

    def forward(self, inputs: Tensor) -> InputEncoding:
        """Return the unnormalized mixture and the extra features for `inputs`."""
        outputs = self.encoder(inputs)
        log_weights, raw_means, raw_stds, features = outputs.split(self._output_sizes, 1)
        means = raw_means.unflatten(1, self.mean_offsets.shape) + self.mean_offsets
        log_stds = softplus(raw_stds.view_as(means) + 4.8) + MIN_LOG_STD  # Initially near -0.2.
        return InputEncoding(ConditionalGaussianMixture(log_weights, means, log_stds), features)


@stored_as(
    "AnswerEnergy",
    input_encoder="read",
    target_layer="from_answers",
    hidden_layer="middle",
    output_layer="last",
)
class MixtureDensityEnergy(nn.Module):
    """The energy of a mixture density network, plus a perceptron on the input and the target."""

    def __init__(self, input_shape: tuple[int, ...], target_size: int) -> None:
        super().__init__()
        width = 32 if target_size <= 4 else 64
        self.input_encoder = MixtureDensityNetwork(input_shape, target_size, width)
        self.target_layer = nn.Linear(target_size, width)
        self.hidden_layer = nn.Linear(width, width)
        self.output_layer = nn.Linear(width, 1, bias=False)

    def compute_energies(self, encoding: InputEncoding, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of `targets` (n, m, d), given `input_encoder(inputs)`."""
        hidden = silu(encoding.features[:, None] + self.target_layer(targets))
        hidden = silu(self.hidden_layer(hidden))
        return self.output_layer(hidden)[..., 0] - encoding.mixture.log_prob(targets)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the energy of each pair of an input and a target."""
        encoding = self.input_encoder(inputs)
        return self.compute_energies(encoding, targets.reshape(len(targets), 1, -1))[:, 0]


class LinearGaussianEnergy(nn.Module):
    """The negative log density of a Gaussian target whose mean is linear in the input."""

    def __init__(self, feature_count: int, target_size: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(target_size, feature_count))
        self.intercepts = nn.Parameter(torch.zeros(target_size))
        #: The inverse of the lower Cholesky factor of the error covariance.
        self.whitener = nn.Parameter(torch.eye(target_size))

    def compute_means(self, inputs: Tensor) -> Tensor:
        """Return the mean target (n, d) of each input."""
        return torch.addmm(self.intercepts, inputs.flatten(1), self.weights.T)

    def compute_energies(self, means: Tensor, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of `targets` (n, m, d), given `compute_means(inputs)`."""
        whitened = (targets - means[:, None]) @ self.whitener.T
        log_peak = (self.whitener.diagonal() / math.sqrt(2 * math.pi)).log().sum()
        return whitened.square().sum(2) / 2 - log_peak

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the energy of each pair of an input and a target."""
        target_rows = targets.reshape(len(targets), 1, -1)
        return self.compute_energies(self.compute_means(inputs), target_rows)[:, 0]
