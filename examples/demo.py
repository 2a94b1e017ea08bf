"""A tour of the `conca` command: a neuron, a table model and a maximum cut."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np


def find_command():
    """Return "conca" if PATH resolves it to this environment's script, or else a relative path."""
    script_path = Path(sys.executable).with_name("conca")
    return "conca" if shutil.which("conca") == str(script_path) else os.path.relpath(script_path)


def run_command(arguments, directory):
    print(f"\n$ conca {arguments}", flush=True)
    command = [sys.executable, "-m", "conca", *shlex.split(arguments)]
    subprocess.run(command, cwd=directory, check=True)


def write_random_graph(path, node_count=1000, edge_count=5000):
    rows, columns = np.triu_indices(node_count, 1)
    edge_indices = np.random.default_rng(0).choice(len(rows), edge_count, replace=False)
    edges = np.column_stack(
        [rows[edge_indices] + 1, columns[edge_indices] + 1, np.ones(edge_count)]
    )
    np.savetxt(path, edges, fmt="%d", header=f"{node_count} {edge_count}", comments="")


with tempfile.TemporaryDirectory() as directory_name:
    directory = Path(directory_name)
    evenings_csv = (files("conca") / "data" / "evenings.csv").read_text()
    (directory / "evenings.csv").write_text(evenings_csv)
    query = "rain=1 study=0 weekend=1 drink=0 dinner=1"

    print("1. Will a friend come out tonight? One neuron learns from seven evenings.\n")
    print(evenings_csv)
    run_command("fit evenings.csv --neuron --target went_out -o neuron.conca", directory)
    run_command(f"ask neuron.conca {query} --for went_out", directory)

    print(
        "\n2. A Boltzmann machine learns the whole row, so any column can be asked from any others."
    )
    run_command("fit evenings.csv -o evenings.conca --seed 0", directory)
    run_command("ask evenings.conca weekend=1 --for drink", directory)

    print("\n3. Split a random graph in two, cutting as many of its edges as possible.")
    write_random_graph(directory / "graph.txt")
    run_command("solve graph.txt --time 1", directory)

command = find_command()
print(f"""
With your own files:

  {command} fit TABLE.csv -o model.conca
  {command} ask model.conca COLUMN=VALUE --for OTHER_COLUMN
  {command} fill TABLE.csv -o filled.csv
  {command} solve PROBLEM --time 10
  {command} --help""")
