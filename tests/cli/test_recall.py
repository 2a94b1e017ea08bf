import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.hopfield_fixtures import LETTER_GRIDS, LETTERS, write_text

from conca.cli import app
from conca.hopfield import damage
from conca.hopfield.formats.reader import read_cue

PARTIAL_CUE = "##.##\n..#..\n.##..\n?????\n?????\n"


def run_recall(*arguments):
    """Run `conca recall` in this process, and return its standard output."""
    return CliRunner().invoke(app, ["recall", *map(str, arguments)], catch_exceptions=False).stdout


def write_image(path, grid, mode="L"):
    Image.fromarray(np.where(grid > 0, 20, 240).astype(np.uint8)).convert(mode).save(path)
    return path


def test_recall_prints_cue_result_and_energies(tmp_path):
    cue_path = write_text(tmp_path / "cue.txt", PARTIAL_CUE)
    output = run_recall(cue_path, "--letters", "TLX", "--rule", "hebb")
    assert output.splitlines()[1].split() == [*"##.##", *"#####"]
    assert "recalled T" in output
    assert "-> -11.2 (2 steps)" in output


def test_instability_warning_names_command_line_option(tmp_path, cli):
    cue_path = write_text(tmp_path / "cue.txt", PARTIAL_CUE)
    process = cli("recall", cue_path, "--letters", "EFHPR", "--rule", "hebb", "--json")
    assert "(E, F, H, P, R): --rule pseudo_inverse makes them all stable" in process.stderr
    assert json.loads(process.stdout)["stable"] == dict.fromkeys("EFHPR", False)


@pytest.mark.parametrize("options", [[], ["--dense"], ["--rule", "mpf"], ["--synchronous"]])
def test_recall_reads_directory_of_images_except_cue(tmp_path, options):
    pattern_directory = tmp_path / "patterns"
    pattern_directory.mkdir()
    for name, grid in LETTERS.items():
        write_image(pattern_directory / f"{name}.png", grid)
    cue_path = write_image(pattern_directory / "cue.png", damage(LETTER_GRIDS, 2, seed=0)[2], "RGB")
    output_path = tmp_path / "result.png"
    arguments = [cue_path, "--patterns", pattern_directory, "-o", output_path, "--json", *options]
    result = json.loads(run_recall(*arguments))
    assert result["outcome"] == "recalled"
    assert result["name"] == "X"
    assert list(result["stable"]) == ["L", "T", "X"]
    assert result["energy"] == min(result["energies"]) < result["energies"][0]
    assert np.array_equal(read_cue(output_path), result["state"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--patterns PATH or --letters"),
        ("--letters T", "2 rows of 2 cells, expected 5 rows of 5 cells"),
        ("--patterns missing.txt", "cannot read"),
        ("--patterns cue.txt -o cue.txt", "is an input file"),
        ("--patterns cue.txt --rule heb", "rule must be one of .*, got 'heb'"),
        ("--patterns cue.txt --rule hebb --dense", "--rule hebb does not apply to --dense"),
        ("--patterns cue.txt --plot plot.doc", r"suffix must be one of .*, got '\.doc'"),
    ],
)
def test_recall_rejects_invalid_options(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "cue.txt", "#.\n.#\n")
    with pytest.raises(ValueError, match=message):
        run_recall("cue.txt", *options.split())
