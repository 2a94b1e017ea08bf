"""Constrained problems on one core: quality in 2 s, as CQMs and as QUBOs, and a race with peers.

Without arguments, it runs a few instances. docs/benchmarks/constrained.md has the full commands.
"""

import argparse
import json
import math
import statistics
from pathlib import Path

import dimod
from constrained_peers import PEERS, forbid_products
from constrained_problems import DATA_DIRECTORY, list_instances, load_problem

import conca

TIME_LIMIT = 2
PEER_TIME_LIMIT = 10
SEEDS = (0, 1, 2)
QUICK_NAMES = ["berlin52", "nug20", "mkp_5.100-00", "scp42", "roster"]
# One or two instances of each category, chosen before the solver was written.
RACE_NAMES = [
    *("gr24", "berlin52", "nug12", "tai20a", "queen8_8", "DSJC125.5", "C125-9", "C500-9"),
    *("ms_03_050_002", "ms_04_050_001", "mkp_5.100-00", "mkp_10.250-00", "jeu_100_25_1"),
    *("jeu_200_50_1", "QPLIB_3762", "QPLIB_3714", "QPLIB_5935", "add20", "scp42", "roster"),
]


def compute_gap(energy, best_energy):
    """Return the gap in percent, or the energy itself where the best is 0."""
    return 100 * (energy - best_energy) / abs(best_energy) if best_energy else energy


def get_feasible_energy(solution):
    return solution.energy if solution.feasible else math.inf


def report_quality(instance, as_qubo, stop_gap):
    """Print the median gap and seconds. dimod rechecks each state against the CQM."""
    cqm = load_problem(instance).to_cqm()
    model, decode_state = dimod.cqm_to_bqm(cqm) if as_qubo else (cqm, dict)
    stop_at = None
    if stop_gap is not None:
        stop_at = instance.best_energy + stop_gap / 100 * abs(instance.best_energy)
    gaps = []
    durations = []
    for seed in SEEDS:
        solution = conca.minimize(
            model, time_limit=TIME_LIMIT, stop_at=stop_at, seed=seed, n_jobs=1
        )
        state = decode_state(solution.state)
        energy = cqm.objective.energy(state) if cqm.check_feasible(state) else math.inf
        gaps.append(compute_gap(energy, instance.best_energy))
        durations.append(solution.seconds)
    split = "held-out" if instance.is_held_out else "tuning"
    print(
        f"{instance.name:16} {instance.category[:25]:25} {split:8} "
        f"gap {statistics.median(gaps):7.3f} (worst {max(gaps):7.3f}) "
        f"{statistics.median(durations):5.2f} s",
        flush=True,
    )


def load_incumbents(instance, peer_name, cache_directory):
    path = cache_directory and cache_directory / f"{instance.name}.{peer_name}.json"
    if path and path.exists():
        return json.loads(path.read_text())
    problem = load_problem(instance)
    if instance.category == "graph_colouring":
        problem = forbid_products(problem)
    incumbents = PEERS[peer_name](problem, PEER_TIME_LIMIT)
    if path:
        path.write_text(json.dumps(incumbents))
    return incumbents


def measure_time_to_target(cqm, target_energy):
    """Return the median energy and seconds of searches that stop at `target_energy`."""
    solutions = [
        conca.minimize(cqm, time_limit=PEER_TIME_LIMIT, stop_at=target_energy, seed=seed, n_jobs=1)
        for seed in SEEDS
    ]
    energy = statistics.median(map(get_feasible_energy, solutions))
    return energy, statistics.median(solution.seconds for solution in solutions)


def report_race(instances, cache_directory):
    """Print how soon conca reaches each peer's final value, and the geometric means."""
    ratios = {name: [] for name in (*PEERS, "the better peer")}
    for instance in instances:
        cqm = load_problem(instance).to_cqm()
        results = []
        for peer_name in PEERS:
            incumbents = load_incumbents(instance, peer_name, cache_directory)
            if not incumbents:
                print(f"{instance.name:16} {peer_name:7} found no feasible state")
                continue
            peer_energy, peer_seconds = min((energy, seconds) for seconds, energy in incumbents)
            energy, seconds = measure_time_to_target(cqm, peer_energy)
            ratios[peer_name].append(peer_seconds / seconds)
            results.append((peer_energy, peer_seconds / seconds))
            outcome = f"reaches it in {seconds:.3f} s" if energy <= peer_energy else f"has {energy}"
            print(
                f"{instance.name:16} {peer_name:7} {peer_energy:10.0f} in {peer_seconds:6.2f} s; "
                f"conca {outcome}",
                flush=True,
            )
        if results:
            ratios["the better peer"].append(min(results)[1])
    for name, values in ratios.items():
        mean_ratio = statistics.geometric_mean(values) if values else math.nan
        print(f"{mean_ratio:.1f} times sooner than {name}, on {len(values)} instances")


def compile_kernels(instances):
    """Load the kernels and the modules that the first timed call would otherwise import."""
    for instance in instances:
        if instance.name in ("gr17", "nug12", "scp42"):
            cqm = load_problem(instance).to_cqm()
            for model in (cqm, dimod.cqm_to_bqm(cqm)[0]):
                conca.minimize(model, time_limit=0.1, n_jobs=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="instances, categories or 'all'")
    parser.add_argument("--qubo", action="store_true", help="convert with dimod.cqm_to_bqm")
    parser.add_argument("--race", action="store_true", help="compare with CP-SAT and SCIP")
    parser.add_argument("--cache", type=Path, help="an existing directory for the peers' results")
    parser.add_argument("--stop-gap", type=float, help="stop at this gap, in percent")
    arguments = parser.parse_args()
    if not DATA_DIRECTORY.is_dir():
        raise SystemExit("this benchmark requires the public data in ../shared/data")

    names = set(arguments.names or (RACE_NAMES if arguments.race else QUICK_NAMES))
    instances = list_instances()
    compile_kernels(instances)
    instances = [item for item in instances if names & {item.name, item.category, "all"}]
    if arguments.race:
        report_race(instances, arguments.cache)
        return
    for instance in instances:
        report_quality(instance, arguments.qubo, arguments.stop_gap)


if __name__ == "__main__":
    main()
