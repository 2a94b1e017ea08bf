"""Example patterns: bitmaps of the capital letters."""

import string

import numpy as np

#: Weakly correlated letters, which are all stable under Hebb's rule at 5 × 5 cells.
UNLIKE = "TLX"
#: Strongly correlated letters, none of which is stable under Hebb's rule.
LOOK_ALIKES = "EFHPR"

_FONTS = {
    5: """
.###.  ####.  .####  ####.  #####  #####  .####  #...#  #####  ..###  #...#  #....  #...#
#...#  #...#  #....  #...#  #....  #....  #....  #...#  ..#..  ...#.  #..#.  #....  ##.##
#####  ####.  #....  #...#  ####.  ####.  #..##  #####  ..#..  ...#.  ###..  #....  #.#.#
#...#  #...#  #....  #...#  #....  #....  #...#  #...#  ..#..  #..#.  #..#.  #....  #...#
#...#  ####.  .####  ####.  #####  #....  .###.  #...#  #####  .##..  #...#  #####  #...#

#...#  .###.  ####.  .###.  ####.  .####  #####  #...#  #...#  #...#  #...#  #...#  #####
##..#  #...#  #...#  #...#  #...#  #....  ..#..  #...#  #...#  #...#  .#.#.  .#.#.  ...#.
#.#.#  #...#  ####.  #.#.#  ####.  .###.  ..#..  #...#  #...#  #.#.#  ..#..  ..#..  ..#..
#..##  #...#  #....  #..#.  #..#.  ....#  ..#..  #...#  .#.#.  ##.##  .#.#.  ..#..  .#...
#...#  .###.  #....  .##.#  #...#  ####.  ..#..  .###.  ..#..  #...#  #...#  ..#..  #####
""",
    7: """
...#...  ######.  ..####.  #####..  #######  #######  .#####.  #.....#  .#####.
..#.#..  #.....#  .#....#  #....#.  #......  #......  #.....#  #.....#  ...#...
.#...#.  #.....#  #......  #.....#  #......  #......  #......  #.....#  ...#...
#.....#  ######.  #......  #.....#  #####..  #####..  #..####  #######  ...#...
#######  #.....#  #......  #.....#  #......  #......  #.....#  #.....#  ...#...
#.....#  #.....#  .#....#  #....#.  #......  #......  #.....#  #.....#  ...#...
#.....#  ######.  ..####.  #####..  #######  #......  .#####.  #.....#  .#####.

...####  #....#.  #......  #.....#  #.....#  ..###..  ######.  .#####.  ######.
.....#.  #...#..  #......  ##...##  ##....#  .#...#.  #.....#  #.....#  #.....#
.....#.  #..#...  #......  #.#.#.#  #.#...#  #.....#  #.....#  #.....#  #.....#
.....#.  ###....  #......  #..#..#  #..#..#  #.....#  ######.  #.....#  ######.
#....#.  #..#...  #......  #.....#  #...#.#  #.....#  #......  #...#.#  #...#..
#....#.  #...#..  #......  #.....#  #....##  .#...#.  #......  #....#.  #....#.
.####..  #....##  #######  #.....#  #.....#  ..###..  #......  .####.#  #.....#

.######  #######  #.....#  #.....#  #.....#  #.....#  #.....#  #######
#......  ...#...  #.....#  #.....#  #.....#  .#...#.  .#...#.  .....#.
#......  ...#...  #.....#  .#...#.  #..#..#  ..#.#..  ..#.#..  ....#..
.#####.  ...#...  #.....#  .#...#.  #..#..#  ...#...  ...#...  ...#...
......#  ...#...  #.....#  ..#.#..  #.#.#.#  ..#.#..  ...#...  ..#....
......#  ...#...  #.....#  ..#.#..  #.#.#.#  .#...#.  ...#...  .#.....
######.  ...#...  .#####.  ...#...  .#...#.  #.....#  ...#...  #######
""",
}


def letters(text: str = string.ascii_uppercase, size: int = 5) -> dict[str, np.ndarray]:
    """Return bitmaps of capital letters, in the form that `fit` accepts.

    Parameters
    ----------
    text : str, default "ABC...Z"
        Letters from A to Z, in either case.
    size : {5, 7}, default 5
        Height and width of each bitmap.

    Returns
    -------
    dict from str to ndarray of shape (size, size)
        Foreground cells are 1 and background cells are -1.
    """
    if size not in _FONTS:
        raise ValueError(f"size must be 5 or 7, got {size!r}")
    if not (isinstance(text, str) and text.isascii() and text.isalpha()):
        raise ValueError(f"text must contain only the letters A to Z, got {text!r}")
    bitmaps = _parse_font(_FONTS[size])
    return {letter: bitmaps[string.ascii_uppercase.index(letter)] for letter in text.upper()}


def _parse_font(font: str) -> np.ndarray:
    """Convert blocks of side-by-side glyphs to int8 spins of shape (26, size, size)."""
    glyphs = []
    for block in font.strip().split("\n\n"):
        scanlines = [line.split() for line in block.splitlines()]
        for glyph_rows in zip(*scanlines, strict=True):
            glyphs.append([list(row) for row in glyph_rows])
    return np.where(np.array(glyphs) == "#", 1, -1).astype(np.int8)
