import json
import shlex
import shutil
import sys
from typing import NamedTuple

import pytest
from support.table_fixtures import (  # noqa: F401
    customer_model,
    customer_table,
    evenings_path,
    new_customer_table,
    short_training,
)

import conca
from conca.cli import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs command lines, written without the leading "conca", in the test's process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys = capsys
        self._monkeypatch = monkeypatch

    def run_command(self, command_line):
        self._monkeypatch.setattr(sys, "argv", ["conca", *shlex.split(command_line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = self._capsys.readouterr()
        return CommandResult(exit_info.value.code, captured.out, captured.err)

    def run_successfully(self, command_line):
        """Require exit code 0, and return the standard output."""
        result = self.run_command(command_line)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def read_json(self, command_line):
        """Run the command with --json, and return the parsed output."""
        return json.loads(self.run_successfully(f"{command_line} --json"))

    def read_error(self, command_line):
        """Require exit code 1, no standard output and a one-line error, and return that line."""
        result = self.run_command(command_line)
        assert result.exit_code == 1
        assert result.stdout == ""
        assert len(result.stderr.splitlines()) == 1
        return result.stderr


@pytest.fixture
def runner(capsys, monkeypatch, tmp_path):
    """A `CommandRunner` whose working directory is `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("conca.cli.force_compile_notice", lambda: None)
    return CommandRunner(capsys, monkeypatch)


@pytest.fixture
def customer_files(customer_model, new_customer_table, tmp_path):  # noqa: F811
    """Write customers.conca, and new.csv with a missing age in row 4 and the age 999 in row 6."""
    conca.save(customer_model, tmp_path / "customers.conca")
    frame = new_customer_table[:100].astype({"age": "Int64"})
    frame.loc[3, "age"] = None
    frame.loc[5, "age"] = 999
    conca.write_table(frame, tmp_path / "new.csv")


@pytest.fixture
def neuron_files(runner, evenings_path, tmp_path):  # noqa: F811
    """Write evenings.csv, and neuron.conca with a neuron fitted to it."""
    shutil.copy(evenings_path, tmp_path / "evenings.csv")
    runner.run_successfully("fit evenings.csv --neuron -o neuron.conca")
