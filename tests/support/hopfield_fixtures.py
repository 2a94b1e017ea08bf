"""Patterns, pattern files and markers for the tests of associative memories."""

import numpy as np
import pytest

from conca.hopfield import letters

LETTERS = letters("TLX")
LETTER_GRIDS = np.array(list(LETTERS.values()))

ignore_unstable_patterns = pytest.mark.filterwarnings(
    "ignore::conca.hopfield.UnstablePatternWarning"
)


def draw_spins(shape, *, seed):
    return np.random.default_rng(seed).choice([-1, 1], shape)


def draw_normal(shape, *, seed):
    return np.random.default_rng(seed).standard_normal(shape)


def format_text_grid(grid, foreground="#", background=".", delimiter=""):
    tokens = {1: foreground, -1: background, 0: "?"}
    return "".join(delimiter.join(tokens[cell] for cell in row) + "\n" for row in grid)


def write_text(path, text, encoding="utf-8"):
    """Write `text` without newline translation, and return `path`."""
    path.write_bytes(text.encode(encoding))
    return path
