"""Random warps and block masks of images of shape (n, channels, height, width)."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from conca.neural.stored_names import stored_as
from conca.neural.tensors import draw_normal, draw_uniform

#: A block is described by its center (y, x), followed by its half height and half width.
BLOCK_PARAMETER_COUNT = 4


@dataclass(frozen=True)
class AugmentationConfig:
    """Heuristic sizes of the augmentations, in coordinates that run from -1 to 1."""

    translation_std: float = 0.08
    #: Of each entry of the linear map, which rotates, scales and shears.
    linear_std: float = 0.1
    #: Of the amplitude of each cosine mode of the elastic deformation.
    elastic_std: float = 0.04
    frequency_count: int = 4
    max_block_offset: float = 0.7
    min_block_half_side: float = 0.15
    max_block_half_side: float = 0.36


CONFIG = AugmentationConfig()


def _compute_pixel_centers(pixel_count: int) -> Tensor:
    return (2 * torch.arange(pixel_count) + 1) / pixel_count - 1


def _create_displacement_basis(x: Tensor, y: Tensor) -> Tensor:
    """Return the fields (field_count, pixel_count) whose random combinations displace pixels."""
    fields = [
        torch.full_like(x, CONFIG.translation_std),
        CONFIG.linear_std * x,
        CONFIG.linear_std * y,
    ]
    for x_frequency, y_frequency in itertools.product(range(CONFIG.frequency_count), repeat=2):
        if x_frequency + y_frequency > 1:  # The affine fields cover the lowest modes.
            x_mode = (math.pi / 2 * x_frequency * (x + 1)).cos()
            y_mode = (math.pi / 2 * y_frequency * (y + 1)).cos()
            fields.append(CONFIG.elastic_std * x_mode * y_mode)
    return torch.stack(fields).flatten(1)


@stored_as("Views")
class ImageAugmenter(nn.Module):
    """Augmentations of images of one size.

    Attributes
    ----------
    coordinates : Tensor of shape (2, height, width)
        The x and the y coordinate of each pixel.
    quadrant_blocks : Tensor of shape (4, BLOCK_PARAMETER_COUNT)
        Four blocks of the maximum size, which meet at the center of the image.
    """

    coordinates: Tensor
    displacement_basis: Tensor
    quadrant_blocks: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        y, x = torch.meshgrid(
            _compute_pixel_centers(height), _compute_pixel_centers(width), indexing="ij"
        )
        half_side = CONFIG.max_block_half_side
        centers = itertools.product((-half_side, half_side), repeat=2)
        quadrant_blocks = torch.tensor([[*center, half_side, half_side] for center in centers])
        basis = _create_displacement_basis(x, y)
        self.register_buffer("coordinates", torch.stack([x, y]), persistent=False)
        self.register_buffer("displacement_basis", basis, persistent=False)
        self.register_buffer("quadrant_blocks", quadrant_blocks, persistent=False)

    def warp_images(self, images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
        """Apply an independent affine and elastic deformation, times `strength`, to each image."""
        basis = self.displacement_basis
        coefficients = strength * draw_normal(basis, generator, len(images), 2, len(basis))
        grid = (coefficients @ basis).view(-1, *self.coordinates.shape) + self.coordinates
        grid = grid.movedim(1, 3).to(images.dtype)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def draw_blocks(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw blocks of shape (count, BLOCK_PARAMETER_COUNT)."""
        center_draws, size_draws = draw_uniform(self.coordinates, generator, 2, count, 2)
        centers = CONFIG.max_block_offset * (2 * center_draws - 1)
        half_side_range = CONFIG.max_block_half_side - CONFIG.min_block_half_side
        half_sides = CONFIG.min_block_half_side + half_side_range * size_draws
        return torch.cat([centers, half_sides], 1)

    def mask_blocks(self, images: Tensor, blocks: Tensor) -> Tensor:
        """Fill the block of each standardized image with 0, which is the mean color."""
        center_y, center_x, half_height, half_width = blocks.split(1, dim=1)
        is_masked_row = (self.coordinates[1, :, 0] - center_y).abs() < half_height
        is_masked_column = (self.coordinates[0, 0] - center_x).abs() < half_width
        mask = is_masked_row[:, None, :, None] & is_masked_column[:, None, None]
        return images.masked_fill(mask, 0)
