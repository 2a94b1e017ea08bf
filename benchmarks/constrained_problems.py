"""The public constrained instances in ../shared/data/constrained, as minimization problems."""

import csv
import gzip
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import dimod
import numpy as np

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "constrained"
ROSTER_OPTIMUM = 301  # proved by CP-SAT


class Constraint(NamedTuple):
    indices: list[int]
    coefficients: list[int]
    sense: str
    bound: int


@dataclass
class Problem:
    """A binary program with integer coefficients."""

    linear: np.ndarray
    #: Rows of (variable, variable, coefficient).
    products: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    constraints: list[Constraint] = field(default_factory=list)
    #: The distances of a tour, for peers that have a circuit constraint.
    distances: np.ndarray | None = None

    def add_constraint(self, indices, sense, bound, coefficients=None):
        indices = np.ravel(indices).tolist()
        coefficients = [1] * len(indices) if coefficients is None else list(map(int, coefficients))
        self.constraints.append(Constraint(indices, coefficients, sense, int(bound)))

    def to_cqm(self):
        cqm = dimod.CQM()
        cqm.set_objective(dimod.BQM.from_numpy_vectors(self.linear, self.products.T, 0, "BINARY"))
        for label, (indices, coefficients, sense, bound) in enumerate(self.constraints):
            terms = zip(indices, coefficients, strict=True)
            cqm.add_constraint_from_iterable(terms, sense, bound, label=label)
        return cqm


class Instance(NamedTuple):
    name: str
    category: str
    path: Path | None
    #: The best known value of the minimization problem.
    best_energy: float
    #: For coloring, the number of colors; otherwise the published value.
    published_value: int
    #: Every third instance of a category was not run while the solver was tuned.
    is_held_out: bool


def list_instances():
    """Return the instances that have constraints, grouped by category."""
    with (DATA_DIRECTORY / "best_known.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["class"] in READERS]
    instances = []
    for category, group in itertools.groupby(rows, key=lambda row: row["class"]):
        for index, row in enumerate(group):
            path = DATA_DIRECTORY / row["file"]
            value = int(row["best_value"])
            best_energy = -value if row["sense"] == "max" else value
            if category == "graph_colouring":
                best_energy = 0
            name = Path(path.name.removesuffix(".gz")).stem
            instances.append(Instance(name, category, path, best_energy, value, index % 3 == 2))
    return [*instances, Instance("roster", "roster", None, ROSTER_OPTIMUM, ROSTER_OPTIMUM, False)]


def load_problem(instance):
    if instance.path is None:
        return create_roster()
    data = instance.path.read_bytes()
    text = (gzip.decompress(data) if instance.path.suffix == ".gz" else data).decode()
    if instance.category == "graph_colouring":
        return read_coloring(text, instance.published_value)
    return READERS[instance.category](text)


def parse_integers(text):
    return np.array(text.split(), np.int64)


def create_assignment(flows, distances):
    """Return the problem in which variable (i, a) assigns facility i to location a."""
    size = len(flows)
    grid = np.arange(size * size).reshape(size, size)
    problem = Problem(np.outer(flows.diagonal(), distances.diagonal()).ravel())
    blocks = []
    for first, second in zip(*np.nonzero(np.triu(flows + flows.T, 1)), strict=True):
        costs = flows[first, second] * distances + flows[second, first] * distances.T
        np.fill_diagonal(costs, 0)
        rows, columns = np.nonzero(costs)
        blocks.append(np.c_[grid[first, rows], grid[second, columns], costs[rows, columns]])
    problem.products = np.concatenate(blocks)
    for indices in (*grid, *grid.T):
        problem.add_constraint(indices, "==", 1)
    return problem


def read_quadratic_assignment(text):
    size, *values = parse_integers(text)
    return create_assignment(*np.reshape(values, (2, size, size)))


def compute_geographic_distances(coordinates):
    degrees = np.trunc(coordinates)
    latitudes, longitudes = (3.141592 * (degrees + 5 * (coordinates - degrees) / 3) / 180).T
    longitude_cosines = np.cos(longitudes[:, None] - longitudes)
    cosines = (1 + longitude_cosines) * np.cos(latitudes[:, None] - latitudes)
    cosines -= (1 - longitude_cosines) * np.cos(latitudes[:, None] + latitudes)
    return np.trunc(6378.388 * np.arccos(np.minimum(cosines / 2, 1)) + 1)


def read_tour(text):
    size = int(re.search(r"DIMENSION\s*:\s*(\d+)", text)[1])
    weight_type = re.search(r"EDGE_WEIGHT_TYPE\s*:\s*(\w+)", text)[1]
    section = re.search(r"(?:EDGE_WEIGHT|NODE_COORD)_SECTION([^A-Z]*)", text)[1]
    values = np.array(section.split(), float)
    if weight_type != "EXPLICIT":
        coordinates = values.reshape(size, 3)[:, 1:]
        lengths = np.linalg.norm(coordinates[:, None] - coordinates, axis=2)
        distances = np.floor(lengths + 0.5)
        if weight_type == "ATT":
            distances = np.ceil(lengths / np.sqrt(10))
        elif weight_type == "GEO":
            distances = compute_geographic_distances(coordinates)
    elif len(values) == size * size:
        distances = values.reshape(size, size)
    else:
        distances = np.zeros((size, size))
        distances[np.tril_indices(size)] = values
        distances += distances.T
    distances = distances.astype(np.int64)
    np.fill_diagonal(distances, 0)
    problem = create_assignment(np.roll(np.eye(size, dtype=np.int64), 1, axis=1), distances)
    problem.distances = distances
    return problem


def parse_dimacs_graph(text):
    node_count = int(re.search(r"^p \w+\s+(\d+)", text, re.MULTILINE)[1])
    edges = np.array(re.findall(r"^e\s+(\d+)\s+(\d+)", text, re.MULTILINE), np.int64) - 1
    return node_count, np.unique(np.sort(edges), axis=0)


def read_coloring(text, color_count):
    """Return the problem of minimizing the number of edges whose ends have one color."""
    node_count, edges = parse_dimacs_graph(text)
    grid = np.arange(node_count * color_count).reshape(node_count, color_count)
    firsts = grid[edges[:, 0]].ravel()
    products = np.c_[firsts, grid[edges[:, 1]].ravel(), np.ones_like(firsts)]
    problem = Problem(np.zeros(grid.size, np.int64), products)
    for indices in grid:
        problem.add_constraint(indices, "==", 1)
    return problem


def read_independent_set(text):
    node_count, edges = parse_dimacs_graph(text)
    problem = Problem(np.full(node_count, -1))
    for edge in edges:
        problem.add_constraint(edge, "<=", 1)
    return problem


def read_market_split(text):
    row_count, size, *values = parse_integers(re.sub("#.*", "", text))
    problem = Problem(np.zeros(size, np.int64))
    for row in np.reshape(values, (row_count, size + 1)):
        problem.add_constraint(range(size), "==", row[-1], row[:-1])
    return problem


def read_multidimensional_knapsack(text):
    size, row_count, _, *values = parse_integers(text)
    profits, *weight_rows = np.reshape(values[:-row_count], (row_count + 1, size))
    problem = Problem(-profits)
    for weights, capacity in zip(weight_rows, values[-row_count:], strict=True):
        problem.add_constraint(range(size), "<=", capacity, weights)
    return problem


def read_quadratic_knapsack(text):
    size, *values = parse_integers(text.partition("Comments")[0].split(maxsplit=1)[1])
    values = np.array(values)
    rows, columns = np.triu_indices(size, 1)
    products = np.c_[rows, columns, -values[size : size + len(rows)]]
    problem = Problem(-values[:size], products[products[:, 2] != 0])
    problem.add_constraint(range(size), "<=", values[-size - 1], values[-size:])
    return problem


def read_pseudo_boolean(text):
    objective, *lines = re.sub(r"(?m)^\*.*", "", text).split(";")[:-1]
    problem = Problem(np.zeros(int(re.search(r"#variable= (\d+)", text)[1]), np.int64))
    products = []
    for coefficient, first, second in re.findall(r"(\S+) x(\d+)(?: x(\d+))?", objective):
        if second:
            products.append((int(first) - 1, int(second) - 1, int(coefficient)))
        else:
            problem.linear[int(first) - 1] += int(coefficient)
    problem.products = np.array(products)
    for line in lines:
        coefficients, indices = np.array(re.findall(r"(\S+) x(\d+)", line), np.int64).T
        sense, bound = line.split()[-2:]
        problem.add_constraint(indices - 1, "==" if sense == "=" else sense, bound, coefficients)
    return problem


def read_bisection(text):
    header, *edges = parse_integers(text).reshape(-1, 2)
    edges = np.array(edges) - 1
    degrees = np.bincount(edges.ravel(), minlength=header[0])
    problem = Problem(degrees, np.c_[edges, np.full(len(edges), -2)])
    problem.add_constraint(range(header[0]), "==", header[0] // 2)
    return problem


def read_set_cover(text):
    values = iter(parse_integers(text).tolist())
    row_count = next(values)
    problem = Problem(np.array(list(itertools.islice(values, next(values)))))
    for _ in range(row_count):
        problem.add_constraint(np.array(list(itertools.islice(values, next(values)))) - 1, ">=", 1)
    return problem


def create_roster():
    """Return a roster of 16 nurses, 14 days and 3 shifts, with random costs."""
    grid = np.arange(16 * 14 * 3).reshape(16, 14, 3)
    problem = Problem(np.random.default_rng(0).integers(1, 10, grid.size))
    for day in range(14):
        for shift, demand in enumerate((4, 4, 2)):
            problem.add_constraint(grid[:, day, shift], "==", demand)
    for nurse in grid:
        problem.add_constraint(nurse, "<=", 10)
        problem.add_constraint(nurse, ">=", 8)
        for day in range(14):
            problem.add_constraint(nurse[day], "<=", 1)
        for day in range(13):
            problem.add_constraint([nurse[day, 2], nurse[day + 1, 0]], "<=", 1)
        for day in range(9):
            problem.add_constraint(nurse[day : day + 6], "<=", 5)
    return problem


READERS = {
    "tsp": read_tour,
    "qap": read_quadratic_assignment,
    "graph_colouring": read_coloring,
    "independent_set": read_independent_set,
    "market_split": read_market_split,
    "multidimensional_knapsack": read_multidimensional_knapsack,
    "quadratic_knapsack": read_quadratic_knapsack,
    "qplib_binary_linear_constraints": read_pseudo_boolean,
    "graph_bisection": read_bisection,
    "set_cover": read_set_cover,
}
