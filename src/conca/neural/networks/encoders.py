"""Default networks of `JEPA`."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from conca.neural.networks.image_layout import ImageLayout
from conca.neural.networks.initialization import initialize_steep_features
from conca.neural.stored_names import stored_as

#: Maximum side length of the last feature map of `ImageEncoder`.
FINAL_SIDE_LENGTH = 4
MIN_CONVOLUTION_COUNT = 3


def create_dense_layer(input_count: int, output_count: int) -> nn.Sequential:
    """Return a linear layer with batch normalization and a ReLU."""
    return nn.Sequential(
        nn.Linear(input_count, output_count, bias=False), nn.BatchNorm1d(output_count), nn.ReLU()
    )


def create_perceptron(input_count: int, width: int, output_count: int) -> nn.Sequential:
    """Return a perceptron with two hidden layers, whose initial output is zero."""
    output_layer = nn.Linear(width, output_count)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(
        nn.Linear(input_count, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), output_layer
    )


class ImageEncoder(nn.Module):
    """Strided convolutions and a dense layer, from images (n, *shape) to features (n, width).

    Parameters
    ----------
    shape : tuple of int
        (height, width) of one image, optionally with up to 4 channels first or last.
    width : int, default 256
        Number of output features.
    """

    def __init__(self, shape: tuple[int, ...], width: int = 256) -> None:
        super().__init__()
        self._layout = ImageLayout(shape)
        channel_count = self._layout.channel_count
        map_height = self._layout.height
        map_width = self._layout.width
        halving_count = math.ceil(math.log2(max(map_height, map_width) / FINAL_SIDE_LENGTH))
        strides = [1] * (MIN_CONVOLUTION_COUNT - halving_count) + [2] * halving_count

        layers: list[nn.Module] = []
        for index, stride in enumerate(strides):
            output_channels = min(128, 16 * 2**index)
            kernel_size = 5 if index == 0 else 3
            convolution = nn.Conv2d(
                channel_count, output_channels, kernel_size, stride, kernel_size // 2, bias=False
            )
            layers += [convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True)]
            channel_count = output_channels
            map_height = math.ceil(map_height / stride)
            map_width = math.ceil(map_width / stride)
        self.convolutions = nn.Sequential(*layers)
        self.dense = create_dense_layer(channel_count * map_height * map_width, width)

    def _compute_activations(self, states: Tensor) -> list[Tensor]:
        """Return the feature map of each convolution, followed by the output."""
        # In the channels-last memory format, convolutions on a CPU need not reorder their input.
        features = self._layout.to_nchw(states).clone(memory_format=torch.channels_last)
        feature_maps = []
        for layer in self.convolutions:
            features = layer(features)
            if isinstance(layer, nn.ReLU):
                feature_maps.append(features)
        return [*feature_maps, self.dense(features.permute(0, 2, 3, 1).flatten(1))]

    def forward(self, states: Tensor) -> Tensor:
        """Return the `width` output features of each image."""
        return self._compute_activations(states)[-1]

    def all_features(self, states: Tensor) -> Tensor:
        """Return the output, followed by each feature map averaged over a coarse grid.

        The output learns to be invariant to size and position, which some tasks depend on.

        Parameters
        ----------
        states : Tensor of shape (n, *shape)
            Standardized images.

        Returns
        -------
        Tensor of shape (n, feature_count)
        """
        *feature_maps, output = self._compute_activations(states)
        features = [output]
        for feature_map in feature_maps:
            _, channel_count, height, width = feature_map.shape
            grid_size = 4 if channel_count <= 32 else 2
            window = (math.ceil(height / grid_size), math.ceil(width / grid_size))
            features.append(functional.avg_pool2d(feature_map, window, ceil_mode=True).flatten(1))
        return torch.cat(features, 1)


class VectorEncoder(nn.Sequential):
    """A perceptron from `input_count` standardized variables to `width` features."""

    def __init__(self, input_count: int, width: int = 128) -> None:
        input_layer = nn.Linear(input_count, width)
        # Steep features can separate the states on the two sides of a thin obstacle.
        initialize_steep_features(input_layer, weight_scale=6, bias_scale=6)
        super().__init__(
            nn.Flatten(),
            input_layer,
            nn.SiLU(),
            nn.Linear(width, width),
            nn.LayerNorm(width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
        )


@stored_as("Predictor", residual_branch="change")
class Predictor(nn.Module):
    """A residual map from an embedding and a condition to an embedding, initially the identity."""

    def __init__(self, embedding_size: int, condition_size: int, width: int = 128) -> None:
        super().__init__()
        input_count = embedding_size + condition_size
        self.residual_branch = create_perceptron(input_count, width, embedding_size)

    def forward(self, embeddings: Tensor, conditions: Tensor) -> Tensor:
        """Return the predicted embeddings, shaped like `embeddings`."""
        return embeddings + self.residual_branch(torch.cat([embeddings, conditions], 1))
