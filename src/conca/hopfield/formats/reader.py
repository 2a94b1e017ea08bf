"""Pattern and cue files: text grids and images. The foreground is +1 and the background is -1."""

import io
import warnings
from pathlib import Path

import numpy as np
lazy from PIL import Image

from conca.hopfield.formats.text_grid import (
    BACKGROUND,
    FOREGROUND,
    UNKNOWN,
    Grid,
    format_grid,
    parse_grids,
)
from conca.io.files import FilePath, decode_text, open_output, read_bytes

MAX_PIXEL_COUNT = 2**22
MAX_TEXT_BYTES = 2**24

_IMAGE_SUFFIXES = (".png", ".gif", ".bmp", ".jpg", ".jpeg")
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_PNG_SIGNATURE = b"\x89PNG"


def read_cue(
    path: FilePath, expected_shape: tuple[int, ...] | None = None, content: bytes | None = None
) -> np.ndarray:
    """Read one grid of ±1, with NaN for each unknown cell or transparent pixel.

    `content` is the result of `read_bytes(path)`, if the caller already has it.
    """
    grids = _decode_grids(read_bytes(path) if content is None else content, path, is_cue=True)
    heights = [len(grid.cells) for grid in grids]
    # Blocks of equal height are separate grids. Other blocks are one grid with extra blank lines.
    if len(grids) > 1 and min(heights) == max(heights) > 1:
        raise ValueError(f"{path} contains {len(grids)} grids, expected one cue: remove the others")
    width = expected_shape[1] if expected_shape else 0
    cells = np.concatenate([_pad_to_width(grid, width) for grid in grids])
    if expected_shape and cells.shape != expected_shape:
        raise ValueError(
            f"{path} has {_format_shape(cells.shape)}, expected {_format_shape(expected_shape)} "
            "as in the patterns"
        )
    return np.where(cells == UNKNOWN, np.nan, cells)


def read_patterns(
    *paths: FilePath, cue_path: FilePath | None = None, cue_content: bytes | None = None
) -> dict[str, np.ndarray]:
    """Read named grids of ±1 from files and directories, in the form that `fit` accepts.

    A pattern is named after its title, or else after its file. The shape of the cue in `cue_path`
    determines how to split patterns that have no separators. That file is skipped in directories.
    `cue_content` is as `content` in `read_cue`.
    """
    cue_shape = None if cue_path is None else read_cue(cue_path, content=cue_content).shape
    grids_by_name: dict[str, Grid] = {}
    for file in _list_pattern_files(paths, cue_path):
        grids = _decode_grids(read_bytes(file), file, is_cue=False)
        if cue_shape and not _has_image_suffix(file):
            grids = _split_by_shape(grids, cue_shape)
        for number, grid in enumerate(grids, 1):
            name = grid.name or (file.stem if len(grids) == 1 else f"{file.stem} {number}")
            if (grid.cells == UNKNOWN).any():
                raise ValueError(
                    f"{file}: pattern {name} has unknown cells, which only a cue may have"
                )
            if name in grids_by_name:
                name = f"{name} ({len(grids_by_name) + 1})"
            grids_by_name[name] = grid
    if not grids_by_name:
        raise ValueError(f"found no file other than the cue {cue_path}: add pattern files")

    width = max(grid.cells.shape[1] for grid in grids_by_name.values())
    patterns = {name: _pad_to_width(grid, width) for name, grid in grids_by_name.items()}
    _validate_equal_shapes(patterns)
    return patterns


def write_grid(grid: np.ndarray, path: FilePath) -> None:
    """Write ±1 or 0/1 cells as an image if `path` has an image suffix, and as text otherwise."""
    with open_output(path) as file:
        if _has_image_suffix(path):
            image_format = Image.registered_extensions()[Path(path).suffix.lower()]
            Image.fromarray(np.where(grid > 0, 0, 255).astype(np.uint8)).save(file, image_format)
        else:
            file.writelines(f"{line}\n".encode() for line in format_grid(grid))


def _has_image_suffix(path: FilePath) -> bool:
    return Path(path).suffix.lower() in _IMAGE_SUFFIXES


def _list_pattern_files(paths: tuple[FilePath, ...], cue_path: FilePath | None) -> list[Path]:
    """Replace each directory in `paths` by its images and text files, except hidden ones."""
    suffixes = _IMAGE_SUFFIXES + _TEXT_SUFFIXES
    pattern_files = []
    for path in map(Path, paths):
        if not path.is_dir():
            pattern_files.append(path)
            continue
        files = sorted(
            file
            for file in path.glob("*")
            if file.suffix.lower() in suffixes and not file.name.startswith(".")
        )
        if not files:
            raise ValueError(
                f"the directory {path} contains no pattern files, expected names that end in "
                f"{', '.join(suffixes)}"
            )
        if cue_path is not None and Path(cue_path).exists():
            files = [file for file in files if not file.samefile(cue_path)]
        pattern_files += files
    return pattern_files


def _decode_grids(data: bytes, path: FilePath, *, is_cue: bool) -> list[Grid]:
    if _has_image_suffix(path) or data.startswith(_PNG_SIGNATURE):
        return [Grid(None, _decode_image(data, path, is_cue=is_cue).astype(np.int8))]
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} has {len(data):,} bytes, above the limit of {MAX_TEXT_BYTES // 2**20} MiB for "
            "text grids: split the file, or use images"
        )
    text, _ = decode_text(data, path)
    return parse_grids(text, path)


def _decode_image(data: bytes, path: FilePath, *, is_cue: bool) -> np.ndarray:
    """Threshold an image at half intensity. Dark pixels are the foreground."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=["PNG", "GIF", "BMP", "JPEG"])
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
        if image.mode.startswith("I"):  # 16-bit grayscale, which `convert` would clip.
            return np.where(np.asarray(image) < 2**15, FOREGROUND, BACKGROUND)
        luminance, alpha = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")), -1, 0)
    except Image.DecompressionBombError as error:
        raise ValueError(
            f"{path} has more pixels than the limit of {MAX_PIXEL_COUNT:,}: downscale the image"
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(
            f"{path} is corrupt, or is not an image in PNG, GIF, BMP or JPEG format"
        ) from error

    is_dark = luminance < 128
    is_opaque = alpha >= 128
    is_monochrome = is_dark[is_opaque].all() or not is_dark[is_opaque].any()
    if is_monochrome and not is_opaque.all():  # A drawing on a transparent background.
        return np.where(is_opaque, FOREGROUND, BACKGROUND)
    transparent_value = UNKNOWN if is_cue else BACKGROUND
    return np.where(is_opaque, np.where(is_dark, FOREGROUND, BACKGROUND), transparent_value)


def _pad_to_width(grid: Grid, width: int) -> np.ndarray:
    """Restore the trailing background columns of a grid whose background is spaces."""
    if not grid.has_space_background:
        return grid.cells
    missing_count = max(0, width - grid.cells.shape[1])
    return np.pad(grid.cells, [(0, 0), (0, missing_count)], constant_values=BACKGROUND)


def _split_by_shape(grids: list[Grid], shape: tuple[int, ...]) -> list[Grid]:
    """Split patterns that are flattened one per line, or stacked without regular separators."""
    height, width = shape
    cells = np.concatenate([grid.cells for grid in grids])
    is_flattened = cells.shape[1] == height * width
    is_stacked = cells.shape[1] == width and len(cells) % height == 0
    if not (is_flattened or is_stacked) or any(grid.name for grid in grids[1:]):
        return grids
    # Blocks of equal height are already separate patterns, even if that height is wrong.
    has_equal_heights = len({len(grid.cells) for grid in grids}) == 1
    has_several_blocks = len(grids) > 1 and not is_flattened
    if has_equal_heights and (grids[0].cells.shape == shape or has_several_blocks):
        return grids
    return [Grid(None, pattern) for pattern in cells.reshape(-1, height, width)]


def _validate_equal_shapes(patterns: dict[str, np.ndarray]) -> None:
    first_name, first_pattern = next(iter(patterns.items()))
    for name, pattern in patterns.items():
        if pattern.shape != first_pattern.shape:
            raise ValueError(
                f"pattern {name} has {_format_shape(pattern.shape)}, but pattern {first_name} has "
                f"{_format_shape(first_pattern.shape)}: all patterns must have the same shape"
            )


def _format_shape(shape: tuple[int, ...]) -> str:
    height, width = shape
    return f"{height} {'row' if height == 1 else 'rows'} of {width} cells"
