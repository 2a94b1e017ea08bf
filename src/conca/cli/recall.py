"""`conca recall`."""

import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import click
lazy import numpy as np

from conca.cli.options import PATH_TYPE, json_option, seed_option
from conca.cli.output import format_count, print_result
lazy from conca import hopfield
lazy from conca.hopfield import DenseHopfield, Hopfield, Trace, UnstablePatternWarning
lazy from conca.hopfield.formats.reader import read_cue, read_patterns, write_grid
lazy from conca.hopfield.formats.text_grid import format_grid
lazy from conca.io.files import read_bytes
lazy from conca.plots.hopfield import save_recall

# Grids up to this width are printed with spaces between cells, which makes the cells look square.
_MAX_SPACED_WIDTH = 18
# Larger grids are downsampled, so that the cue and the result fit in 80 columns.
_MAX_PRINTED_WIDTH = 38
_GRID_GAP = 4
_MAX_PRINTED_ENERGIES = 8
# The options that select the memories named in an `UnstablePatternWarning`.
_OPTION_LABELS = {
    "pseudo_inverse": "--rule pseudo_inverse",
    "mpf": "--rule mpf",
    "dense": "--dense",
}


@click.command("recall")
@click.argument(
    "cue",
    type=PATH_TYPE,
    metavar="CUE",
    help="An image, or a text grid of # and . with ? for unknown cells.",
)
@click.option(
    "--patterns",
    "pattern_paths",
    type=PATH_TYPE,
    multiple=True,
    metavar="PATH",
    help="A text file of grids, an image, or a directory of such files. May be repeated.",
)
@click.option("--letters", help="Store built-in 5 x 5 or 7 x 7 letters instead, such as TLX.")
@click.option("--rule", help="hebb, storkey, pseudo_inverse (the default) or mpf.")
@click.option("--dense", is_flag=True, help="Use a dense memory, whose capacity is unlimited.")
@click.option(
    "--hold", is_flag=True, help="Clamp the known cells, and update only the unknown ones."
)
@click.option("--synchronous", is_flag=True, help="Update all cells at once.")
@click.option(
    "--temperature",
    type=float,
    default=0.0,
    show_default=True,
    help="Temperature of the update noise.",
)
@click.option("--output", "-o", type=PATH_TYPE, help="Write the result, as an image or text.")
@click.option(
    "--plot",
    type=PATH_TYPE,
    help="Plot the recall in a .png, .svg or .pdf, or animate it in a .gif.",
)
@seed_option
@json_option
def recall_pattern(
    *,
    cue: Path,
    pattern_paths: Sequence[Path],
    letters: str | None,
    rule: str | None,
    dense: bool,
    hold: bool,
    synchronous: bool,
    temperature: float,
    output: Path | None,
    plot: Path | None,
    seed: int | None,
    as_json: bool,
) -> None:
    """Recall a stored pattern from a corrupted or partial cue."""
    if bool(pattern_paths) == (letters is not None):
        raise ValueError("pass exactly one of --patterns PATH or --letters TLX")
    if dense and rule:
        raise ValueError(f"--rule {rule} does not apply to --dense: omit one of them")
    _validate_output_paths([output, plot], [cue, *pattern_paths])

    cue_content = read_bytes(cue)  # a pipe can be read only once
    if letters is None:
        stored_patterns = read_patterns(*pattern_paths, cue_path=cue, cue_content=cue_content)
    else:
        cue_height = len(read_cue(cue, content=cue_content))
        stored_patterns = hopfield.letters(letters, size=7 if cue_height == 7 else 5)
    pattern_shape = next(iter(stored_patterns.values())).shape
    cue_grid = read_cue(cue, pattern_shape, cue_content)

    memory = DenseHopfield(random_state=seed) if dense else Hopfield(random_state=seed)
    if rule:
        memory.set_params(rule=rule)
    _fit_memory(memory, stored_patterns)
    trace = memory.trace(cue_grid, hold=hold, synchronous=synchronous, temperature=temperature)

    if plot:
        save_recall(trace, plot)
    if output:  # last, because it can be a pipe that closes
        write_grid(trace.state, output)
    result = {
        "state": trace.state.astype(int).tolist(),
        "outcome": trace.outcome,
        "pattern": trace.pattern,
        "name": trace.name,
        "distance": trace.distance,
        "energy": trace.energies[-1],
        "energies": trace.energies.tolist(),
        "stable": dict(zip(stored_patterns, memory.stable_.tolist(), strict=True)),
    }
    print_result(as_json, result, _format_trace(trace, len(stored_patterns)), output)


def _validate_output_paths(output_paths: list[Path | None], input_paths: list[Path]) -> None:
    """Reject an output that would overwrite an input file, or a file in an input directory."""
    for output_path, input_path in itertools.product(output_paths, input_paths):
        if output_path is None or not (output_path.exists() and input_path.exists()):
            continue
        if output_path.samefile(input_path) or output_path.resolve().parent.samefile(input_path):
            raise ValueError(f"{output_path} is an input file: choose another output path")


def _fit_memory(memory: Hopfield | DenseHopfield, patterns: dict[str, np.ndarray]) -> None:
    """Fit `memory`, and emit its warnings with options in place of Python parameters."""
    with warnings.catch_warnings(record=True, action="always") as records:
        memory.fit(patterns)
    for record in records or ():
        warning = record.message
        if isinstance(warning, UnstablePatternWarning):
            warning = warning.format_message(_OPTION_LABELS)
        warnings.warn(warning, stacklevel=1)


def _format_trace(trace: Trace, pattern_count: int) -> str:
    cue_lines = _format_titled_grid("cue", trace.cue)
    result_lines = _format_titled_grid("result", trace.state)
    cue_width = max(map(len, cue_lines))
    if cue_width > _MAX_PRINTED_WIDTH:
        lines = cue_lines + result_lines
    else:
        lines = [
            cue_line.ljust(cue_width + _GRID_GAP) + result_line
            for cue_line, result_line in zip(cue_lines, result_lines, strict=True)
        ]
    lines.append("")
    lines.append(f"Outcome: {trace.summary} ({pattern_count} stored)")
    lines.append(f"Energy:  {_format_energies(trace.energies)}")
    return "\n".join(lines)


def _format_titled_grid(title: str, grid: np.ndarray) -> list[str]:
    """Return `title` and the rows of `grid`, downsampled if it has several rows and is large."""
    height, width = grid.shape
    stride = math.ceil(max(height, width) / _MAX_PRINTED_WIDTH)
    if height == 1 or stride == 1:
        separator = " " if width <= _MAX_SPACED_WIDTH else ""
        return [title, *(separator.join(line) for line in format_grid(grid))]
    # Terminal characters are twice as tall as they are wide, so rows take twice the stride.
    reduced = grid[stride :: 2 * stride, stride // 2 :: stride] if height > stride else grid[:1]
    return [f"{title} (reduced)", *format_grid(reduced)]


def _format_energies(energies: np.ndarray) -> str:
    """Format the energy at each step, eliding the middle of a long trajectory."""
    labels = [f"{energy:.6g}" for energy in energies]
    if len(labels) > _MAX_PRINTED_ENERGIES:
        labels = [*labels[: _MAX_PRINTED_ENERGIES - 3], "...", *labels[-2:]]
    return f"{' -> '.join(labels)} ({format_count(len(energies) - 1, 'step')})"
