"""The problem instances of the Ising benchmarks."""

import csv
from pathlib import Path
from typing import NamedTuple

import dimod
import numpy as np
from scipy import sparse

import conca

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
if not DATA_DIRECTORY.is_dir():
    raise SystemExit("these benchmarks require the public data in ../shared/data")

LATTICE_DIMENSIONS = {"square": 2, "cube": 3}


class Problem(NamedTuple):
    model: conca.Ising
    #: The best-known energy, or None for a generated instance.
    best_energy: float | None


def read_best_known(collection):
    """Return the rows of a collection's table of best-known values, by instance name."""
    with open(DATA_DIRECTORY / collection / "best_known.csv") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def create_lattice(side, dimension_count, draw_weights):
    """Return a periodic hypercubic lattice with the couplings `draw_weights(edge_count)`."""
    nodes = np.arange(side**dimension_count).reshape((side,) * dimension_count)
    sources = np.tile(nodes.ravel(), dimension_count)
    targets = np.concatenate([np.roll(nodes, 1, axis).ravel() for axis in range(dimension_count)])
    return _create_model(nodes.size, sources, targets, draw_weights(len(sources)))


def _create_model(spin_count, sources, targets, weights):
    indices = (np.minimum(sources, targets), np.maximum(sources, targets))
    J = sparse.coo_array((weights, indices), shape=(spin_count, spin_count))
    return conca.Ising(sparse.triu(J, 1))


def _generate_model(family, size):
    rng = np.random.default_rng(2024)
    if family == "dense":
        return conca.Ising(np.triu(rng.normal(size=(size, size)), 1))
    if family == "sparse":
        sources, targets = rng.integers(size, size=(2, 5 * size))
        return _create_model(size, sources, targets, rng.normal(size=len(sources)))
    if family == "uniform":
        sources, targets = rng.integers(size, size=(2, 10 * size))
        return _create_model(size, sources, targets, rng.random(len(sources)))
    return create_lattice(size, LATTICE_DIMENSIONS[family], lambda count: rng.normal(size=count))


def load_problem(name):
    """Return the instance called `name`.

    `dense-N`, `sparse-N` (mean degree 10), `square-SIDE` and `cube-SIDE` are generated, with
    Gaussian couplings. `uniform-N` has mean degree 20 and couplings from 0 to 1. Other names are
    files of the public data.
    """
    family, _, size = name.partition("-")
    if family in ("dense", "sparse", "uniform", *LATTICE_DIMENSIONS):
        return Problem(_generate_model(family, int(size)), None)
    gset_rows = read_best_known("gset")
    if name in gset_rows:
        model = conca.read_problem(DATA_DIRECTORY / "gset" / f"{name}.txt.gz")
        return Problem(model, -float(gset_rows[name]["best_cut"]))
    row = read_best_known("qubo")[name]
    path = DATA_DIRECTORY / "qubo" / row["file"]
    model = conca.read_problem(path, maximize=row["sense"] == "max")
    return Problem(model, model.source.value(float(row["best"])))


def to_bqm(model):
    """Return `model` as a dimod model over spins, so that the peers need no conversion."""
    J = model.J.tocoo()
    return dimod.BQM.from_numpy_vectors(model.h, (J.row, J.col, J.data), model.offset, "SPIN")
