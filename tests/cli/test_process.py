"""Commands in a shell: pipes, redirections, signals, full disks and file permissions."""

import gzip
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

import conca

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires /dev/full and Bash")

GRAPH = "2 1\n1 2 1\n"


@pytest.fixture
def pipe_path():
    """A function that returns the path of a pipe with the given content."""
    descriptors = []

    def create_pipe(content):
        read_descriptor, write_descriptor = os.pipe()
        descriptors.append(read_descriptor)
        with open(write_descriptor, "wb") as file:
            file.write(content)
        return f"/dev/fd/{read_descriptor}"

    yield create_pipe
    for descriptor in descriptors:
        os.close(descriptor)


def run_in_shell(command_line, directory, **options):
    script = f'conca() {{ {shlex.quote(sys.executable)} -m conca "$@"; }}; {command_line}'
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(["bash", "-c", script], cwd=directory, text=True, **options)


def get_error_lines(result):
    return [line for line in result.stderr.splitlines() if "compiling" not in line]


@pytest.mark.parametrize("output", ["-", "/dev/stdout", "all.json"])
def test_standard_output_is_appended_to_and_holds_only_the_result(output, tmp_path):
    (tmp_path / "all.json").write_text("old\n")
    result = run_in_shell(f"conca solve - -o {output} >> all.json", tmp_path, input=GRAPH)
    old_line, new_line = (tmp_path / "all.json").read_text().splitlines()
    assert (old_line, json.loads(new_line)["value"]) == ("old", 1)
    assert "State:" in result.stderr


def test_file_is_written_although_both_streams_are_closed_pipes(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    streams = {"stdout": write_descriptor, "stderr": write_descriptor}
    result = run_in_shell("conca solve - -o result.json", tmp_path, input=GRAPH, **streams)
    os.close(write_descriptor)
    assert result.returncode == 1
    assert json.loads((tmp_path / "result.json").read_text())["value"] == 1


@pytest.mark.parametrize(
    "command_line", ["conca solve - > /dev/full", "conca solve - -o /dev/full"]
)
def test_full_disk_prints_one_line(command_line, tmp_path):
    result = run_in_shell(command_line, tmp_path, input=GRAPH)
    [line] = get_error_lines(result)
    assert (result.returncode, "No space left" in line) == (1, True)


def test_console_escapes_the_characters_that_it_lacks(tmp_path):
    (tmp_path / "Łódź").write_text(GRAPH)
    result = run_in_shell("PYTHONIOENCODING=ascii conca solve Łódź", tmp_path)
    assert result.stdout.startswith(r"Read \u0141\xf3d\u017a")


@pytest.mark.usefixtures("customer_files")
def test_sigterm_during_a_write_removes_the_temporary_file(runner, tmp_path, monkeypatch):
    names = set(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    result = runner.run_command("sample customers.conca -o sample.xlsx")
    assert (result.exit_code, result.stderr) == (143, "conca: terminated by SIGTERM\n")
    assert set(tmp_path.iterdir()) == names
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_model_and_table_can_be_pipes(runner, neuron_files, pipe_path, tmp_path):
    model_pipe = pipe_path((tmp_path / "neuron.conca").read_bytes())
    table_pipe = pipe_path(gzip.compress((tmp_path / "evenings.csv").read_bytes()))
    runner.run_successfully(f"predict {model_pipe} {table_pipe} -o piped.csv")
    runner.run_successfully("predict neuron.conca evenings.csv -o expected.csv")
    assert (tmp_path / "piped.csv").read_text() == (tmp_path / "expected.csv").read_text()


def test_cue_can_be_a_pipe(runner, pipe_path):
    cue_pipe = pipe_path(b"##.##\n..#..\n.##..\n?????\n?????\n")
    assert runner.read_json(f"recall {cue_pipe} --letters TLX")["name"] == "T"


def test_model_file_with_gz_suffix_is_compressed(runner, neuron_files, tmp_path):
    runner.run_successfully("fit evenings.csv --neuron -o neuron.conca.gz")
    assert (tmp_path / "neuron.conca.gz").read_bytes().startswith(b"\x1f\x8b")
    assert conca.load("neuron.conca.gz").weights_.equals(conca.load("neuron.conca").weights_)


@pytest.mark.parametrize("input_name", ["evenings.csv", "neuron.conca"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_output_is_no_more_readable_than_each_input(
    input_name, mode, runner, neuron_files, tmp_path
):
    for name in ("evenings.csv", "neuron.conca", "existing.csv"):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode if name == input_name else 0o644)
    for name in ("new.csv", "existing.csv"):
        runner.run_successfully(f"predict neuron.conca evenings.csv -o {name}")
    assert (tmp_path / "existing.csv").stat().st_mode & 0o777 == mode
    assert (tmp_path / "new.csv").stat().st_mode & 0o077 & ~mode == 0
