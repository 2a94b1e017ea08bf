import numpy as np
import pytest
from PIL import Image
from support.hopfield_fixtures import LETTER_GRIDS, LETTERS, format_text_grid, write_text

from conca.hopfield.formats.reader import read_cue, read_patterns

# Each entry is a foreground token, a background token and a delimiter.
GRID_DIALECTS = [
    ("#", ".", ""),
    ("#", ".", " "),
    ("X", "O", ""),
    ("o", "-", ""),
    ("*", " ", ""),
    ("█", "·", ""),
    ("1", "0", ""),
    ("1", "0", ","),
    (" 1", "-1", " "),
    ("1,0", "-1,0", ";"),
    ('"TRUE"', '"FALSE"', "\t"),
    ("1.000000000000000000e+00", "0.000000000000000000e+00", " "),
    ("x", "", ";"),
]


def write_image_with_alpha(path, is_light, is_opaque):
    Image.fromarray(np.dstack([is_light, is_opaque]).astype(np.uint8) * 255).save(path)
    return path


@pytest.mark.parametrize("dialect", GRID_DIALECTS, ids=str)
@pytest.mark.parametrize("title_format", ["", "{}\n", "# {}\n", "{}:\n\n"])
def test_patterns_are_read_in_any_dialect(tmp_path, dialect, title_format):
    text = "\n".join(
        title_format.format(name) + format_text_grid(grid, *dialect)
        for name, grid in LETTERS.items()
    )
    text = "".join(line.rstrip(" ") + "\r\n" for line in text.splitlines())
    patterns = read_patterns(write_text(tmp_path / "set.txt", text, "utf-8-sig"))
    assert np.array_equal(list(patterns.values()), LETTER_GRIDS)
    assert list(patterns) == (list(LETTERS) if title_format else ["set 1", "set 2", "set 3"])


@pytest.mark.parametrize("file_shape", [(3, 25), (15, 5)], ids=["flattened", "stacked"])
def test_cue_shape_splits_patterns_without_separators(tmp_path, file_shape):
    cue_path = write_text(tmp_path / "cue.txt", format_text_grid(LETTER_GRIDS[0]))
    text = format_text_grid(LETTER_GRIDS.reshape(file_shape), "1", "0", ",")
    patterns = read_patterns(write_text(tmp_path / "set.csv", text), cue_path=cue_path)
    assert np.array_equal(list(patterns.values()), LETTER_GRIDS)


def test_extra_blank_line_is_ignored(tmp_path):
    cue_text = format_text_grid(LETTER_GRIDS[0]).replace("\n", "\n \n", 1)
    cue_path = write_text(tmp_path / "cue.txt", cue_text)
    assert np.array_equal(read_cue(cue_path), LETTER_GRIDS[0])
    text = format_text_grid(LETTER_GRIDS.reshape(3, 25), "1", "0", ",").replace("\n", "\n,,,\n", 1)
    patterns = read_patterns(write_text(tmp_path / "set.csv", text), cue_path=cue_path)
    assert np.array_equal(list(patterns.values()), LETTER_GRIDS)


@pytest.mark.parametrize("text", ["#.\n?#\n", "1 -1\n0 1\n", "1,0\n,1\n", "1 0\nnan 1", "#\n?#"])
def test_unknown_cue_cells_become_nan(tmp_path, text):
    cue = read_cue(write_text(tmp_path / "cue.txt", text))
    assert np.array_equal(cue, [[1, -1], [np.nan, 1]], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no grid"),
        ("hello\nworld\n", "contains no grid"),
        ("##..\n#..\n#..#\n", "line 2: 3 cells, expected 4"),
        ("##..\n#.%.\n#..#\n", "line 2: '%' is not a cell"),
        ("1,0,1\n7,7,7\n", "line 2"),
        ("#.\n.#\n\n#.\n", "must have the same shape"),
        ("#.\n?#\n", "unknown cells"),
    ],
)
def test_invalid_text_raises_specific_error(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_patterns(write_text(tmp_path / "set.txt", text))


def test_random_text_gives_grid_or_error_that_names_file(tmp_path):
    rng = np.random.default_rng(0)
    grids = []
    error_messages = []
    for _ in range(300):
        text = "".join(rng.choice(list("##..10 ,;?xoT[]\n\n\n"), rng.integers(1, 25)))
        try:
            grids.append(read_cue(write_text(tmp_path / "cue.txt", text)))
        except ValueError as error:
            error_messages.append(str(error))
    assert {grid.ndim for grid in grids} == {2}
    assert error_messages
    assert all("cue.txt" in message for message in error_messages)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_image_is_read_in_any_mode(tmp_path, mode):
    Image.fromarray(LETTER_GRIDS[1] < 0).convert(mode).save(tmp_path / "cue.PNG")
    assert np.array_equal(read_cue(tmp_path / "cue.PNG"), LETTER_GRIDS[1])


def test_16_bit_image_is_thresholded_at_half_intensity(tmp_path):
    grid = LETTER_GRIDS[0]
    Image.fromarray(np.where(grid > 0, 3000, 60_000).astype(np.uint16)).save(tmp_path / "cue.png")
    assert np.array_equal(read_cue(tmp_path / "cue.png"), grid)


def test_transparency_is_background_in_monochrome_image(tmp_path):
    grid = LETTER_GRIDS[0]
    path = write_image_with_alpha(tmp_path / "cue.png", np.zeros((5, 5), bool), grid > 0)
    assert np.array_equal(read_cue(path), grid)


def test_transparency_is_unknown_in_two_tone_cue(tmp_path):
    grid = LETTER_GRIDS[0]
    is_opaque = np.eye(5) == 0
    path = write_image_with_alpha(tmp_path / "cue.png", grid < 0, is_opaque)
    assert np.array_equal(read_cue(path), np.where(is_opaque, grid, np.nan), equal_nan=True)


def test_truncated_image_is_rejected(tmp_path):
    path = write_image_with_alpha(tmp_path / "cue.png", LETTER_GRIDS[0] < 0, np.eye(5) == 0)
    path.write_bytes(path.read_bytes()[:45])
    with pytest.raises(ValueError, match="is corrupt"):
        read_cue(path)


def test_oversized_image_is_rejected(tmp_path):
    Image.new("1", (3000, 3000)).save(tmp_path / "cue.png")
    with pytest.raises(ValueError, match="limit of 4,194,304"):
        read_cue(tmp_path / "cue.png")
