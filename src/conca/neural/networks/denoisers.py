"""Default networks of `Diffusion`. Each is called as `net(states, log_noise)`.

With a `label_count`, they also take `labels`, one index below that count per state.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize, pixel_shuffle, pixel_unshuffle, silu

from conca.neural.networks.image_layout import ImageLayout
from conca.neural.networks.initialization import scale_initial_weights
from conca.neural.stored_names import stored_as
from conca.neural.tensors import reshape_per_row

NOISE_EMBEDDING_SIZE = 64
DENSE_WIDTH = 256
DENSE_BLOCK_COUNT = 4
#: Side length, in pixels, of the feature map at which dense layers replace convolutions.
COARSEST_SIDE_LENGTH = 8


def _create_label_embedding(label_count: int, size: int) -> nn.Embedding | None:
    return nn.Embedding(label_count, size) if label_count else None


def _add_label_features(
    features: Tensor, embedding: nn.Embedding | None, labels: Tensor | None
) -> Tensor:
    return features if embedding is None else features + embedding(labels)


def _select_perceptron_width(feature_count: int) -> int:
    if feature_count <= 4:
        return 64
    return 128 if feature_count <= 32 else 256


@stored_as(
    "NoisePerceptron",
    frequencies="waves",
    fourier_layer="from_waves",
    input_layer="from_rows",
    hidden_layer="middle",
    output_layer="last",
)
class NoisePerceptron(nn.Module):
    """A perceptron on a vector and its Fourier features, which noise attenuates by frequency."""

    def __init__(self, feature_count: int, output_count: int, label_count: int = 0) -> None:
        super().__init__()
        width = _select_perceptron_width(feature_count)
        directions = normalize(torch.randn(feature_count, width), dim=0)
        max_frequency = max(1.5, 24 / feature_count)
        magnitudes = torch.logspace(0, math.log10(max_frequency), width)
        self.frequencies = nn.Parameter(directions * magnitudes)
        self.phases = nn.Parameter(2 * math.pi * torch.rand(width))
        self.fourier_layer = nn.Linear(width, width)
        self.input_layer = nn.Linear(feature_count + 1, width)
        self.hidden_layer = nn.Linear(width, width)
        self.output_layer = scale_initial_weights(nn.Linear(width, output_count), 0.0)
        self.label_embedding = _create_label_embedding(label_count, width)

    @property
    def has_zero_output(self) -> bool:
        """Whether the output is 0 for every input, as it is before training."""
        return not any(weight.any() for weight in self.output_layer.parameters())

    def forward(self, states: Tensor, log_noise: Tensor, labels: Tensor | None = None) -> Tensor:
        """Map states (n, ...) and log noise levels (n,) to outputs (n, output_count)."""
        rows = states.flatten(1)
        log_sigma = log_noise[:, None]
        phase_variances = (2 * log_sigma).exp() * self.frequencies.detach().square().sum(0)
        angles = torch.addmm(self.phases, rows, self.frequencies)
        fourier_features = angles.sin() / (1 + phase_variances)
        inputs = torch.cat([rows, log_sigma], 1)
        features = self.fourier_layer(fourier_features) + self.input_layer(inputs)
        hidden = silu(_add_label_features(features, self.label_embedding, labels))
        return self.output_layer(silu(self.hidden_layer(hidden)))


def _create_modulation_layer(channel_count: int) -> nn.Linear:
    """Return a layer from the noise embedding to a gain and a shift per channel, initially 0."""
    return scale_initial_weights(nn.Linear(NOISE_EMBEDDING_SIZE, 2 * channel_count), 0.0)


@stored_as("_Block", modulation="tune", convolution="convolve")
class _ConvolutionBlock(nn.Module):
    """A residual convolution whose input is scaled and shifted by the noise embedding."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.modulation = _create_modulation_layer(channel_count)
        self.convolution = nn.Conv2d(channel_count, channel_count, 3, padding=1)

    def forward(self, features: Tensor, noise_embedding: Tensor) -> Tensor:
        gain, shift = self.modulation(noise_embedding)[:, :, None, None].chunk(2, 1)
        return features + self.convolution(silu(torch.addcmul(shift, features, 1 + gain)))


@stored_as("_Gated", modulation="tune", up_projection="up", down_projection="down")
class _GatedBlock(nn.Module):
    """A residual SwiGLU layer (Shazeer, 2020) whose input is modulated by the noise embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = _create_modulation_layer(width)
        self.up_projection = nn.Linear(width, 3 * width)
        self.down_projection = nn.Linear(3 * width // 2, width)

    def forward(self, code: Tensor, noise_embedding: Tensor) -> Tensor:
        gain, shift = self.modulation(noise_embedding).chunk(2, 1)
        modulated = torch.addcmul(shift, layer_norm(code, code.shape[1:]), 1 + gain)
        gates, values = self.up_projection(modulated).chunk(2, 1)
        return code + self.down_projection(silu(gates) * values)


@stored_as("_Dense", encoder="encode", decoder="decode")
class _DenseBottleneck(nn.Module):
    """Dense layers over the entire example, which determine its global structure."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.encoder = nn.Linear(feature_count, DENSE_WIDTH)
        self.blocks = nn.ModuleList(_GatedBlock(DENSE_WIDTH) for _ in range(DENSE_BLOCK_COUNT))
        self.decoder = nn.Sequential(
            nn.LayerNorm(DENSE_WIDTH), nn.Linear(DENSE_WIDTH, feature_count)
        )

    def forward(self, features: Tensor, noise_embedding: Tensor) -> Tensor:
        code = self.encoder(features.flatten(1))
        for block in self.blocks:
            code = block(code, noise_embedding)
        return self.decoder(code).view_as(features)


@stored_as("_Cued", noise_encoder="cues", gain_layer="gains")
class _NoiseConditionalNetwork(nn.Module):
    """Base class of networks whose output has the shape of their input."""

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.noise_encoder = nn.Sequential(
            nn.Linear(1, NOISE_EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(NOISE_EMBEDDING_SIZE, NOISE_EMBEDDING_SIZE),
            nn.SiLU(),
        )
        self.gain_layer = _create_modulation_layer(1)
        self.label_embedding = _create_label_embedding(label_count, NOISE_EMBEDDING_SIZE)

    def run_backbone(self, states: Tensor, noise_embedding: Tensor) -> Tensor:
        """Return the output before the skip connection and the gain, shaped like `states`."""
        raise NotImplementedError

    def forward(self, states: Tensor, log_noise: Tensor, labels: Tensor | None = None) -> Tensor:
        noise_embedding = self.noise_encoder(log_noise[:, None])
        # At low noise levels, the target is the amplified small difference between a state and
        # its denoised estimate, which needs a skip connection and a large gain.
        gains = self.gain_layer(noise_embedding)
        noise_embedding = _add_label_features(noise_embedding, self.label_embedding, labels)
        log_gain, skip_gain = (reshape_per_row(column, states) for column in gains.T)
        output_gain = log_gain.exp()
        backbone_output = self.run_backbone(states, noise_embedding)
        return output_gain * torch.addcmul(backbone_output, skip_gain, states)


@stored_as("NoiseAutoencoder", bottleneck="dense", modulation="local", branch_gains="sizes")
class NoiseAutoencoder(_NoiseConditionalNetwork):
    """For long vectors: a dense bottleneck, and an elementwise branch that preserves detail."""

    def __init__(self, feature_count: int, label_count: int = 0) -> None:
        super().__init__(label_count)
        self.bottleneck = _DenseBottleneck(feature_count)
        self.modulation = nn.Linear(NOISE_EMBEDDING_SIZE, 2)
        self.branch_gains = nn.Parameter(torch.full((2, feature_count), 0.1))

    def run_backbone(self, states: Tensor, noise_embedding: Tensor) -> Tensor:
        """Return the weighted sum of the dense and the elementwise branch."""
        rows = states.flatten(1)
        dense_output = self.bottleneck(rows, noise_embedding)
        slope, shift = self.modulation(noise_embedding).T[:, :, None]
        elementwise_output = (4 * (dense_output + slope * rows + shift)).tanh()
        output = self.branch_gains[0] * dense_output + self.branch_gains[1] * elementwise_output
        return output.view_as(states)


@stored_as(
    "NoiseUNet",
    input_layer="first",
    downsampling_layers="downs",
    coarse_block="before",
    channel_reduction="narrow",
    channel_expansion="widen",
    bottleneck="dense",
    upsampling_layers="ups",
    output_layer="last",
)
class NoiseUNet(_NoiseConditionalNetwork):
    """A small U-Net for images of `shape`.

    For speed on a CPU, it operates on patches of 2 × 2 pixels, and has no normalization between
    its convolutions.
    """

    def __init__(self, shape: tuple[int, ...], label_count: int = 0) -> None:
        super().__init__(label_count)
        layout = ImageLayout(shape)
        side_length = math.sqrt(layout.height * layout.width)
        depth = max(1, math.ceil(math.log2(side_length / COARSEST_SIDE_LENGTH)))
        self._layout = ImageLayout(shape, size_multiple=2**depth)

        patch_channels = 4 * layout.channel_count
        widths = [32, *[64] * (depth - 1)]
        width_pairs = list(itertools.pairwise(widths))
        reduced_channels = widths[-1] // 4
        coarse_height = math.ceil(layout.height / 2**depth)
        coarse_width = math.ceil(layout.width / 2**depth)

        self.input_layer = nn.Conv2d(patch_channels, widths[0], 3, padding=1)
        self.downsampling_layers = nn.ModuleList(
            nn.Conv2d(fine, coarse, 3, stride=2, padding=1) for fine, coarse in width_pairs
        )
        self.coarse_block = _ConvolutionBlock(widths[-1])
        self.channel_reduction = nn.Linear(widths[-1], reduced_channels)
        self.channel_expansion = nn.Linear(reduced_channels, widths[-1])
        self.bottleneck = _DenseBottleneck(reduced_channels * coarse_height * coarse_width)
        self.upsampling_layers = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in width_pairs
        )
        self.blocks = nn.ModuleList(_ConvolutionBlock(width) for width in widths)
        output_layer = nn.Conv2d(widths[0], patch_channels, 3, padding=1)
        self.output_layer = scale_initial_weights(output_layer, 0.1)

    def run_backbone(self, states: Tensor, noise_embedding: Tensor) -> Tensor:
        """Return the output of the U-Net."""
        patches = pixel_unshuffle(self._layout.pad_images(self._layout.to_nchw(states)), 2)
        features = self.input_layer(patches.contiguous(memory_format=torch.channels_last))
        skip_features = []
        for downsampling_layer in self.downsampling_layers:
            skip_features.append(features)
            features = downsampling_layer(silu(features))

        features = self.coarse_block(features, noise_embedding)
        reduced = self.channel_reduction(features.movedim(1, 3))
        global_features = self.channel_expansion(self.bottleneck(reduced, noise_embedding))
        features = self.blocks[-1](features + global_features.movedim(3, 1), noise_embedding)

        for level in reversed(range(len(skip_features))):
            features = skip_features[level] + self.upsampling_layers[level](features)
            features = self.blocks[level](features, noise_embedding)
        images = pixel_shuffle(self.output_layer(silu(features)), 2)
        return self._layout.from_nchw(self._layout.crop_images(images))
