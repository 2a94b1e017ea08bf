"""Default energy networks. Each grows quadratically far from the data, so Z is finite.

The attribute names of the public classes are keys in users' state dicts, and must not change.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from conca.neural.distributions.covariance import (
    MAX_DENSE_DIMENSION,
    compute_log_determinant,
    invert_factor,
)
from conca.neural.distributions.mixture import Mixture
from conca.neural.networks.image_layout import ImageLayout, is_image
from conca.neural.networks.initialization import initialize_steep_features
from conca.neural.stored_names import stored_as
from conca.neural.tensors import logsumexp_first_axis


def _compute_half_squared_norms(residuals: Tensor) -> Tensor:
    return residuals.square().flatten(1).sum(1) / 2


def _normalize_magnitude(states: Tensor) -> Tensor:
    """Rescale each standardized state to a mean square near 1, whatever its noise level."""
    mean_square = states.square().mean(tuple(range(1, states.dim())), keepdim=True)
    return states * (1.5 * (mean_square + 1).rsqrt())


class _Bottleneck(nn.Module):
    """The dense layers of an autoencoder, whose receptive field is the entire example."""

    def __init__(self, feature_count: int, width: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(feature_count, width), nn.LayerNorm(width))
        self.refine = nn.Sequential(
            nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.decode = nn.Linear(width, feature_count)

    def forward(self, features: Tensor) -> Tensor:
        code = self.encode(features.flatten(1))
        return self.decode(code + self.refine(code)).view_as(features)


class VectorEnergy(nn.Module):
    """The energy of a learned Gaussian mixture plus a multilayer perceptron.

    It maps standardized vectors of shape (n, n_features) to energies of shape (n,).

    Parameters
    ----------
    n_features : int
        Number of variables.
    n_components : int, default 1
        Number of Gaussians.
    width : int, default 64
        Units in each hidden layer of the perceptron.
    depth : int, default 3
        Number of hidden layers.

    Attributes
    ----------
    whiteners : Parameter of shape (n_components * n_features, n_features)
        The stacked whitening matrices of the Gaussians.
    offsets : Parameter of shape (n_components * n_features, 1)
        The negated whitened means.
    heights : Parameter of shape (n_components, 1)
        The unnormalized log density of each Gaussian at its mean.
    """

    def __init__(
        self, n_features: int, n_components: int = 1, width: int = 64, depth: int = 3
    ) -> None:
        super().__init__()
        self.whiteners = nn.Parameter(torch.eye(n_features).repeat(n_components, 1))
        self.offsets = nn.Parameter(torch.randn(n_components * n_features, 1))
        self.heights = nn.Parameter(torch.zeros(n_components, 1))
        input_layer = nn.Linear(n_features, width)
        initialize_steep_features(input_layer, weight_scale=3, bias_scale=4)
        layers: list[nn.Module] = [input_layer, nn.SiLU()]
        for _ in range(depth - 1):
            layers += [nn.Linear(width, width), nn.SiLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(width, 1, bias=False))

    def forward(self, states: Tensor) -> Tensor:
        """Return the energy of each of `states`."""
        rows = states.flatten(1)
        whitened = torch.addmm(self.offsets, self.whiteners, rows.T)
        squared_distances = whitened.unflatten(0, (len(self.heights), -1)).square().sum(1)
        mixture_log_density = logsumexp_first_axis(self.heights - squared_distances / 2)
        return self.layers(rows).squeeze(1) - mixture_log_density

    def start_from(self, mixture: Mixture) -> None:
        """Set the Gaussians to those of a mixture.

        Parameters
        ----------
        mixture : Mixture
            Has `n_components` components over `n_features` variables, with full covariances.
        """
        whiteners = invert_factor(mixture.factors).mT
        peak_log_densities = mixture.weights.log() - compute_log_determinant(mixture.factors)
        self.whiteners.data.copy_(whiteners.flatten(0, 1))
        self.offsets.data.copy_(-(whiteners @ mixture.means[..., None]).flatten(0, 1))
        self.heights.data.copy_(peak_log_densities[:, None])


@stored_as("LongVectorEnergy", bottleneck="middle", skip_gains="kept")
class AutoencoderEnergy(nn.Module):
    """Half the squared reconstruction error of a dense autoencoder, for long vectors."""

    def __init__(self, feature_count: int, width: int = 256) -> None:
        super().__init__()
        self.bottleneck = _Bottleneck(feature_count, width)
        self.skip_gains = nn.Parameter(torch.zeros(feature_count))

    def forward(self, states: Tensor) -> Tensor:
        """Return the energy of each of `states`."""
        rows = states.flatten(1)
        inputs = _normalize_magnitude(rows)
        residuals = rows - self.bottleneck(inputs) - self.skip_gains * inputs
        return _compute_half_squared_norms(residuals)


class ImageEnergy(nn.Module):
    """Half the squared reconstruction error of a small U-Net.

    It maps standardized images of shape (n, *shape) to energies of shape (n,). The gradient of
    such an energy denoises far better than that of a network with a scalar output.

    Parameters
    ----------
    shape : tuple of int
        (height, width) of one image, optionally with up to 4 channels first or last.
    width : int, default 256
        Units in the dense bottleneck.
    """

    def __init__(self, shape: tuple[int, ...], width: int = 256) -> None:
        super().__init__()
        layout = ImageLayout(shape, size_multiple=4)
        self._layout = layout
        fine_channels = 16 if layout.channel_count == 1 else 32
        coarse_channels = 2 * fine_channels
        coarse_pixel_count = math.ceil(layout.height / 4) * math.ceil(layout.width / 4)
        self.down_fine = nn.Conv2d(layout.channel_count, fine_channels, 4, stride=2, padding=1)
        self.down_coarse = nn.Conv2d(fine_channels, coarse_channels, 4, stride=2, padding=1)
        self.middle = _Bottleneck(coarse_channels * coarse_pixel_count, width)
        self.up_coarse = _create_upsampling_layer(coarse_channels, fine_channels)
        self.up_fine = _create_upsampling_layer(fine_channels, layout.channel_count)
        self.background = nn.Parameter(
            torch.zeros(layout.channel_count, layout.height, layout.width)
        )

    def forward(self, states: Tensor) -> Tensor:
        """Return the energy of each of `states`."""
        images = self._layout.to_nchw(states)
        inputs = self._layout.pad_images(_normalize_magnitude(images))
        fine = functional.silu(self.down_fine(inputs))
        coarse = functional.silu(self.down_coarse(fine))
        coarse = functional.silu(coarse + self.middle(coarse))
        reconstruction = self.up_fine(functional.silu(fine + self.up_coarse(coarse)))
        residuals = images - self._layout.crop_images(reconstruction) - self.background
        return _compute_half_squared_norms(residuals)


def _create_upsampling_layer(input_channels: int, output_channels: int) -> nn.Sequential:
    """Return a sub-pixel convolution that doubles the height and the width."""
    convolution = nn.Conv2d(input_channels, 4 * output_channels, 3, padding=1)
    return nn.Sequential(convolution, nn.PixelShuffle(2))


def create_default_network(shape: tuple[int, ...], component_count: int) -> nn.Module:
    """Return the energy network for examples of `shape`."""
    if is_image(shape):
        return ImageEnergy(shape)
    feature_count = math.prod(shape)
    if feature_count > MAX_DENSE_DIMENSION:
        return AutoencoderEnergy(feature_count)
    return VectorEnergy(feature_count, component_count)
