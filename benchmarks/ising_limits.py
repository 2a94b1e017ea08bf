"""The solution quality and scaling of `conca.minimize` at its defaults. No peer is needed.

python benchmarks/ising_limits.py                        the next four
python benchmarks/ising_limits.py qubo                   Biq Mac and bqp files, 2 s each
python benchmarks/ising_limits.py clock                  run time against the time limit
python benchmarks/ising_limits.py lattice                time per sweep and memory, to 1000 x 1000
python benchmarks/ising_limits.py start                  start-up time of the command
python benchmarks/ising_limits.py cores                  two cores against one
python benchmarks/ising_limits.py gset SECONDS SEED_COUNT [NAME ...]  cuts against the best known
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from ising_problems import DATA_DIRECTORY, create_lattice, load_problem, read_best_known, to_bqm
from timing import time_call, time_fastest_call

import conca


def measure_qubo_times():
    max_seconds = {}
    failures = []
    for name, row in read_best_known("qubo").items():
        if row["status"] != "optimal" and not row["status"].startswith("best known"):
            continue
        model, best_energy = load_problem(name)
        solutions = [
            conca.minimize(model, time_limit=2, stop_at=best_energy, seed=seed) for seed in range(5)
        ]
        max_seconds[name] = max(solution.seconds for solution in solutions)
        failures += [name for solution in solutions if solution.energy > best_energy + 1e-9]
    slowest = max(max_seconds, key=max_seconds.get)
    median_ms = np.median(list(max_seconds.values())) * 1e3
    print(f"{len(max_seconds)} files, 5 seeds each: {len(failures)} misses {failures}")
    print(
        f"worst of 5: median {median_ms:.1f} ms, longest {max_seconds[slowest]:.3f} s ({slowest})"
    )


def measure_gset_gaps(time_limit, seed_count, *names):
    for name in names or read_best_known("gset"):
        model, best_energy = load_problem(name)
        columns = []
        for seed in range(int(seed_count)):
            solution = conca.minimize(
                model, time_limit=float(time_limit), stop_at=best_energy, seed=seed
            )
            gap = solution.energy - best_energy
            columns.append(f"{gap:.0f} short at {solution.trace[-1, 0]:.2f} s")
        print(f"{name:4} best known {-best_energy:.0f}:", ", ".join(columns), flush=True)


def measure_time_limit_accuracy():
    for name in "G1", "G63", "G81", "bqp1000_1", "dense-1000", "square-1000":
        model = load_problem(name).model
        # These two calls load the search kernels, and the greedy kernel of the shortest limits.
        conca.minimize(model, time_limit=1 if model.n_variables > 10**5 else 0.2)
        conca.minimize(model, time_limit=0.001)
        columns = []
        for time_limit in 0.01, 0.1, 1:
            seconds = time_call(conca.minimize, model, time_limit=time_limit).seconds
            columns.append(f"{time_limit} s: {seconds:.3f}")
        print(f"{name:12}", "   ".join(columns))


def measure_lattice_scaling():
    draw_weights = partial(np.random.default_rng(0).choice, [-1.0, 1.0])
    models = {side: create_lattice(side, 2, draw_weights) for side in (100, 316, 1000)}
    energy_per_spin = conca.minimize(models[1000], time_limit=3).energy / 1000**2
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(
        f"1000 x 1000 for 3 s: {energy_per_spin:.4f} per spin, {peak_megabytes:.0f} MB at the peak"
    )

    update_count = 2 * 10**8
    for side, model in models.items():
        run_reads = partial(conca.DimodSampler().sample, to_bqm(model), num_reads=32)
        run_reads(num_sweeps=1)  # loads the kernels
        overhead_ns = run_reads(num_sweeps=1).info["timing"]["sampling_ns"]
        total_ns = run_reads(num_sweeps=1 + update_count // side**2).info["timing"]["sampling_ns"]
        update_ns = (total_ns - overhead_ns) / update_count
        print(f"{side} x {side}: {update_ns:.1f} ns per spin and sweep of 32 replicas")


def measure_parallel_speedup():
    """Time the default search, whose cost and result do not depend on `n_jobs`."""
    for name in "G22", "dense-400":
        model = load_problem(name).model
        conca.minimize(model, time_limit=0.5)  # loads the kernels
        serial_seconds = conca.minimize(model, seed=0, n_jobs=1).seconds
        parallel_seconds = conca.minimize(model, seed=0, n_jobs=2).seconds
        print(
            f"{name:10} one core {serial_seconds:.2f} s, two cores {parallel_seconds:.2f} s: "
            f"{serial_seconds / parallel_seconds:.2f}x"
        )


def run_command(*arguments, **environment):
    """Run `conca ARGUMENTS` in a new process, and return its standard output."""
    command = [sys.executable, "-m", "conca", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)
    return process.stdout


def measure_solve_overhead(path, cache_directory):
    """Return the seconds that `conca solve` takes in addition to its search."""
    seconds, stdout = time_call(
        run_command, "solve", path, "--time", 0.5, "--json", NUMBA_CACHE_DIR=cache_directory
    )
    return seconds - json.loads(stdout)["seconds"]


def measure_startup_times():
    print(f"conca --help: {time_fastest_call(run_command, '--help', repeat_count=5).seconds:.2f} s")
    path = DATA_DIRECTORY / "gset" / "G22.txt.gz"
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = measure_solve_overhead(path, cache_directory)
        warm_seconds = [measure_solve_overhead(path, cache_directory) for _ in range(3)]
    print(f"conca solve adds {np.median(warm_seconds):.2f} s, and {cold_seconds:.1f} s at first")


DEFAULT_BENCHMARKS = {
    "qubo": measure_qubo_times,
    "lattice": measure_lattice_scaling,
    "clock": measure_time_limit_accuracy,
    "start": measure_startup_times,
}
BENCHMARKS = DEFAULT_BENCHMARKS | {"cores": measure_parallel_speedup, "gset": measure_gset_gaps}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        BENCHMARKS[sys.argv[1]](*sys.argv[2:])
    else:
        for run_benchmark in DEFAULT_BENCHMARKS.values():
            run_benchmark()
