"""Conversion between the image shapes that users pass and the NCHW layout of convolutions."""

from torch import Tensor
from torch.nn import functional

MAX_PIXELS = 128 * 128
MIN_SIDE_LENGTH = 8
MAX_CHANNELS = 4


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether `shape` is (height, width), optionally with a leading or trailing channel axis."""
    if len(shape) == 3 and shape[0] <= MAX_CHANNELS:
        shape = shape[1:]
    elif len(shape) == 3 and shape[2] <= MAX_CHANNELS:
        shape = shape[:2]
    return len(shape) == 2 and min(shape) >= MIN_SIDE_LENGTH


class ImageLayout:
    """Converts batches of images of one shape to and from (batch, channels, height, width).

    Parameters
    ----------
    shape : tuple of int
        Shape of one image, for which `is_image` is true.
    size_multiple : int, default 1
        `pad_images` extends the height and the width to multiples of this.
    limit_size : bool, default True
        Whether to reject images of more than `MAX_PIXELS` pixels.
    """

    def __init__(
        self, shape: tuple[int, ...], size_multiple: int = 1, *, limit_size: bool = True
    ) -> None:
        if not is_image(shape):
            raise ValueError(
                f"shape={shape} is not an image of at least {MIN_SIDE_LENGTH} × {MIN_SIDE_LENGTH} "
                f"pixels with up to {MAX_CHANNELS} channels"
            )
        self._input_shape = shape
        self._is_channels_last = len(shape) == 3 and shape[0] > MAX_CHANNELS
        if self._is_channels_last:
            self.height, self.width, self.channel_count = shape
        else:
            self.height, self.width = shape[-2:]
            self.channel_count = shape[0] if len(shape) == 3 else 1
        if limit_size and self.height * self.width > MAX_PIXELS:
            raise ValueError(
                f"the images have {self.height} × {self.width} pixels, above the default "
                f"network's limit of {MAX_PIXELS:,}: downscale them, or pass a network as net="
            )
        self._padding = (0, -self.width % size_multiple, 0, -self.height % size_multiple)

    def to_nchw(self, states: Tensor) -> Tensor:
        """Convert (batch, *shape) to (batch, channels, height, width)."""
        if self._is_channels_last:
            return states.movedim(3, 1)
        return states.reshape(-1, self.channel_count, self.height, self.width)

    def from_nchw(self, images: Tensor) -> Tensor:
        """Convert (batch, channels, height, width) to (batch, *shape)."""
        if self._is_channels_last:
            return images.movedim(1, 3)
        return images.reshape(-1, *self._input_shape)

    def pad_images(self, images: Tensor) -> Tensor:
        """Append zero rows and columns to NCHW `images`, up to a multiple of `size_multiple`."""
        return functional.pad(images, self._padding)

    def crop_images(self, images: Tensor) -> Tensor:
        """Remove the rows and columns that `pad_images` appended."""
        return images[:, :, : self.height, : self.width]
