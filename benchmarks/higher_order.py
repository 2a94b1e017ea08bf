"""MaxSAT and LABS on one core, beside CP-SAT and dwave-samplers' tabu search.

python benchmarks/higher_order.py [maxsat] [labs] [--no-peers]
"""

import argparse
import collections
import csv
import itertools
import statistics

import dimod
from ising_problems import DATA_DIRECTORY
lazy from dwave.samplers import TabuSampler
lazy from ortools.sat.python import cp_model

import conca

DIRECTORY = DATA_DIRECTORY / "constrained"
SEEDS = (0, 1, 2)
MAXSAT_SECONDS = 2
LABS_SECONDS = 10
LABS_LENGTHS = (30, 40)


def read_optima(problem_class):
    with open(DIRECTORY / "best_known.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["class"] == problem_class]
    return {row["file"]: float(row["best_value"]) for row in rows}


def measure_conca(model, optimum, time_limit):
    """Return the median energy and seconds. The callback ends a default run at `optimum`."""

    def is_optimal(seconds, energy):
        return energy <= optimum

    options = {"time_limit": time_limit, "callback": is_optimal, "n_jobs": 1}
    solutions = [conca.minimize(model, seed=seed, **options) for seed in SEEDS]
    energy = statistics.median(solution.energy for solution in solutions)
    return energy, statistics.median(solution.seconds for solution in solutions)


def solve_with_cp_sat(path):
    """Return the fewest violated clauses that CP-SAT finds, with one relaxation per clause."""
    lines = [line.split() for line in path.read_text().splitlines()]
    model = cp_model.CpModel()
    variables = collections.defaultdict(lambda: model.new_bool_var(""))
    relaxations = []
    for tokens in lines:
        if tokens and tokens[0] not in ("c", "p"):
            clause = map(int, tokens[:-1])
            literals = [variables[v] if v > 0 else ~variables[-v] for v in clause]
            relaxations.append(model.new_bool_var(""))
            model.add_bool_or([*literals, relaxations[-1]])
    model.minimize(sum(relaxations))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = MAXSAT_SECONDS
    solver.solve(model)
    return solver.objective_value


def create_labs_polynomial(length):
    """Return the sum of the squared autocorrelations of `length` spins."""
    terms = collections.Counter()
    for lag in range(1, length):
        for i, j in itertools.product(range(length - lag), repeat=2):
            terms[frozenset({i, i + lag} ^ {j, j + lag})] += 1
    return dimod.BinaryPolynomial(terms, "SPIN")


def solve_with_tabu_sampler(path):
    """Return the energy that tabu search reaches on QOBLIB's quadratization."""
    model = conca.read_problem(path)
    bqm = dimod.BQM(model.h, model.J.toarray(), model.offset, "SPIN")
    return TabuSampler().sample(bqm, timeout=1000 * LABS_SECONDS, seed=0).first.energy


def print_row(name, optimum, conca_result, peer_name, peer_energy):
    energy, seconds = conca_result
    peer = "" if peer_energy is None else f"  {peer_name} {peer_energy:g}"
    print(f"{name:28} optimum {optimum:g}  conca {energy:g} in {seconds:.3f} s{peer}", flush=True)


def compare_maxsat(has_peers):
    for name, optimum in read_optima("maxsat").items():
        result = measure_conca(conca.read_problem(DIRECTORY / name), optimum, MAXSAT_SECONDS)
        peer_energy = solve_with_cp_sat(DIRECTORY / name) if has_peers else None
        print_row(name.removeprefix("maxsat/"), optimum, result, "CP-SAT", peer_energy)


def compare_labs(has_peers):
    optima = read_optima("labs")
    for length in LABS_LENGTHS:
        name = f"qoblib/labs{length:03}.qs.gz"
        result = measure_conca(create_labs_polynomial(length), optima[name], LABS_SECONDS)
        peer_energy = solve_with_tabu_sampler(DIRECTORY / name) if has_peers else None
        print_row(f"LABS {length}", optima[name], result, "TabuSampler", peer_energy)


def main():
    comparisons = {"maxsat": compare_maxsat, "labs": compare_labs}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(comparisons))
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names or comparisons:
        comparisons[name](has_peers=not arguments.no_peers)


if __name__ == "__main__":
    main()
