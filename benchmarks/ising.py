"""conca against other Ising solvers. Every solver gets the same dimod model and one thread.

python benchmarks/ising.py                    equal reads, and two times to target
python benchmarks/ising.py reads [NAME ...]   time to dwave-samplers' mean energy
python benchmarks/ising.py target [NAME ...]  time to the best peer's one-second energy

OpenJij has no build for Python 3.15. To include it, pass the interpreter of an environment that
has it as --openjij-python.
"""

import argparse
import math
import os
import pickle
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import simulated_bifurcation
import torch
from dwave.samplers import SimulatedAnnealingSampler, TabuSampler
from ising_problems import load_problem, to_bqm
from threadpoolctl import threadpool_limits
from timing import time_call, time_fastest_call

import conca

PROBLEM_GROUPS = [
    ["G2", "G28", "G60", "G36", "G34"],  # one graph of each G-set family
    ["sparse-1000", "sparse-3000", "sparse-10000", "uniform-2000"],
    ["cube-12"],
    ["dense-20", "dense-250", "bqp50-2", "bqp1000_2"],
]
AGENTS_PER_READ = 16  # simulated-bifurcation is designed for batches


def run_dwave_annealing(bqm, sweep_count, read_count):
    sampler = SimulatedAnnealingSampler()
    return sampler.sample(bqm, num_sweeps=sweep_count, num_reads=read_count).record.energy


class OpenJijProcess:
    """OpenJij's annealer on one model, in a process that ends when this object is released."""

    def __init__(self, python_path, bqm):
        self._process = subprocess.Popen(
            [python_path, "-E", Path(__file__).with_name("openjij_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        pickle.dump(bqm.to_serializable(), self._process.stdin)
        self.run_annealing(bqm, 2, 1)  # waits for the imports

    def __del__(self):
        self._process.communicate()

    def run_annealing(self, bqm, sweep_count, read_count):
        pickle.dump((sweep_count, read_count), self._process.stdin)
        self._process.stdin.flush()
        return np.array(pickle.load(self._process.stdout))


def run_dwave_tabu(bqm, sweep_count, read_count):
    """Map ten sweeps to one millisecond, since this sampler takes only a timeout."""
    timeout_ms = max(1, sweep_count // 10)
    return TabuSampler().sample(bqm, timeout=timeout_ms, num_reads=read_count).record.energy


def run_simulated_bifurcation(bqm, sweep_count, read_count, device="cpu"):
    """Return the minimum energy of each group of `AGENTS_PER_READ` agents."""
    h, (rows, columns, weights), offset = bqm.to_numpy_vectors()
    J = torch.zeros((len(h), len(h)))
    J[rows, columns] = torch.tensor(weights, dtype=torch.float32)
    states, _ = simulated_bifurcation.minimize(
        J,
        torch.tensor(h, dtype=torch.float32),
        offset,
        domain="spin",
        agents=AGENTS_PER_READ * read_count,
        max_steps=sweep_count,
        device=device,
        mode="discrete",
        verbose=False,
        early_stopping=False,
        best_only=False,
    )
    energies = bqm.energies((states.cpu().numpy().astype(np.int8), range(len(h))))
    return energies.reshape(read_count, AGENTS_PER_READ).min(axis=1)


def count_required_runs(success_count, trial_count):
    """Return the runs needed to succeed with probability 0.99, by the Jeffreys estimate."""
    success_probability = (success_count + 0.5) / (trial_count + 1)
    return max(1, math.log(0.01) / math.log(1 - success_probability))


class Peer:
    """Another solver, calibrated on `bqm` so that a read takes about one second."""

    def __init__(self, name, run_solver, bqm):
        self.name = name
        self._run_reads = partial(run_solver, bqm)
        self.setup_seconds = time_fastest_call(self._run_reads, 2, 1, repeat_count=2).seconds
        self._sweep_seconds = self._measure_sweep_seconds()
        self._sweep_count = max(2, int(max(1 - self.setup_seconds, 0.2) / self._sweep_seconds))
        timings = [time_call(self._run_reads, self._sweep_count, 1) for _ in range(3)]
        self._read_seconds = max(
            np.mean([call.seconds for call in timings]) - self.setup_seconds, 0
        )
        #: The energies of the three calibration reads.
        self.energies = np.concatenate([call.result for call in timings])

    def measure_time_to_target(self, target_energy):
        """Return the minimum time to target over sweep counts that decrease by factors of 4."""
        best_seconds = self._compute_time_to_target(
            self._read_seconds, self.energies, target_energy
        )
        sweep_count = self._sweep_count // 4
        regression_count = 0
        while sweep_count >= 2 and regression_count < (1 if best_seconds > 1 else 2):
            read_count = int(np.clip(0.6 / (sweep_count * self._sweep_seconds), 3, 100))
            seconds = self._measure_reads(sweep_count, read_count, target_energy)
            if seconds > best_seconds:
                regression_count += 1
            best_seconds = min(best_seconds, seconds)
            sweep_count //= 4
        if 2.5 < best_seconds < math.inf:  # one longer read may be faster than several short ones
            seconds = self._measure_reads(2 * self._sweep_count, 3, target_energy)
            best_seconds = min(best_seconds, seconds)
        return best_seconds

    def _measure_sweep_seconds(self):
        sweep_count = 100
        while True:
            seconds = time_call(self._run_reads, sweep_count, 1).seconds
            if seconds >= 1.5 * self.setup_seconds + 0.04:
                return (seconds - self.setup_seconds) / sweep_count
            sweep_count *= 4

    def _measure_reads(self, sweep_count, read_count, target_energy):
        seconds, energies = time_call(self._run_reads, sweep_count, read_count)
        read_seconds = max(seconds - self.setup_seconds, 0) / read_count
        return self._compute_time_to_target(read_seconds, energies, target_energy)

    def _compute_time_to_target(self, read_seconds, energies, target_energy):
        """Return the time to target, with the setup time counted once."""
        success_count = np.count_nonzero(energies <= target_energy)
        if not success_count:
            return math.inf
        return self.setup_seconds + read_seconds * count_required_runs(success_count, len(energies))


def measure_conca_time_to_target(bqm, target_energy, device):
    """Return the time to target, with each successful run time as a candidate restart cutoff."""
    start_time = time.perf_counter()
    minimize = partial(conca.minimize, bqm, n_jobs=1, device=device)
    minimize(time_limit=0.3)  # loads the kernels
    run_seconds = []
    while len(run_seconds) < 10 or (
        len(run_seconds) < 100 and time.perf_counter() - start_time < 2.5
    ):
        run_search = partial(minimize, stop_at=target_energy, time_limit=1, seed=len(run_seconds))
        seconds, solution = time_call(run_search)
        if seconds < 0.005:  # jitter dominates; the peers' setup is also the faster of two calls
            seconds = min(seconds, time_call(run_search).seconds)
        run_seconds.append(seconds if solution.energy <= target_energy else math.inf)
    run_count = len(run_seconds)
    cutoffs = list(enumerate(sorted(run_seconds), 1))[run_count // 3 :]
    return min(seconds * count_required_runs(rank, run_count) for rank, seconds in cutoffs)


def select_peer_solvers(bqm, options):
    """Return the solvers that suit `bqm`, by name."""
    if options.device:
        return {"bifurcation": partial(run_simulated_bifurcation, device=options.device)}
    solvers = {"dwave": run_dwave_annealing}
    if options.openjij_python:
        solvers["openjij"] = OpenJijProcess(options.openjij_python, bqm).run_annealing
    if bqm.num_interactions > bqm.num_variables**2 / 30:  # these two store a dense matrix
        solvers["dwave tabu"] = run_dwave_tabu
        if bqm.num_variables >= 200:
            solvers["bifurcation"] = run_simulated_bifurcation
    return solvers


def find_fastest_peer(peers, target_energy):
    """Return the name of the peer with the lowest time to target, and that time."""
    best_name = ""
    best_seconds = math.inf
    for peer in sorted(peers, key=lambda peer: peer.setup_seconds):
        if peer.setup_seconds < best_seconds and peer.energies.min() <= target_energy:
            seconds = peer.measure_time_to_target(target_energy)
            if seconds < best_seconds:
                best_name = peer.name
                best_seconds = seconds
    return best_name, best_seconds


def compare_time_to_target(names, options):
    print("problem            target    best peer   its time      conca   ratio")
    ratios = []
    for name in names:
        bqm = to_bqm(load_problem(name).model)
        solvers = select_peer_solvers(bqm, options)
        peers = [Peer(peer_name, run_solver, bqm) for peer_name, run_solver in solvers.items()]
        target_energy = min(float(np.median(peer.energies)) for peer in peers)
        target_energy += 1e-9 * abs(target_energy)
        peer_name, peer_seconds = find_fastest_peer(peers, target_energy)
        conca_seconds = measure_conca_time_to_target(bqm, target_energy, options.device)
        ratios.append(peer_seconds / conca_seconds)
        print(
            f"{name:12} {target_energy:12.7g} {peer_name:>12} {peer_seconds * 1e3:7.4g} ms "
            f"{conca_seconds * 1e3:7.3g} ms {ratios[-1]:6.1f}x",
            flush=True,
        )
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.1f}x")


def compare_equal_reads(names, read_count=64):
    print(
        f"{read_count} reads: dwave-samplers' default 1,000 sweeps, "
        "and conca's fewest that match it"
    )
    for name in names:
        bqm = to_bqm(load_problem(name).model)
        peer_seconds, peer_energies = time_call(run_dwave_annealing, bqm, 1000, read_count)
        run_reads = partial(conca.DimodSampler().sample, bqm, num_reads=read_count, n_jobs=1)
        run_reads(num_sweeps=10)  # loads the kernels
        for sweep_count in (1.15 ** np.arange(30, 70)).astype(int).tolist():
            timings = [time_call(run_reads, num_sweeps=sweep_count, seed=seed) for seed in range(3)]
            mean_energy = np.mean([call.result.record.energy for call in timings])
            if mean_energy <= peer_energies.mean():
                break
        conca_seconds = np.mean([call.seconds for call in timings])
        print(
            f"{name:10} dwave {peer_energies.mean():9.1f} in {peer_seconds:.2f} s   "
            f"conca {mean_energy:9.1f} in {conca_seconds * 1e3:.1f} ms ({sweep_count} sweeps)   "
            f"{peer_seconds / conca_seconds:.0f}x"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", nargs="?", choices=["reads", "target"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", help="compare with simulated-bifurcation on this torch device")
    parser.add_argument("--openjij-python", help="the path of a Python that has OpenJij")
    arguments = parser.parse_args()
    if not arguments.openjij_python:
        print("Without --openjij-python, OpenJij is not among the peers.")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        if arguments.benchmark != "target":
            compare_equal_reads(arguments.names or ["G1", "G22"])
        if arguments.benchmark is None:
            compare_time_to_target(["G32", "bqp250-1"], arguments)
        elif arguments.benchmark == "target":
            for names in [arguments.names] if arguments.names else PROBLEM_GROUPS:
                compare_time_to_target(names, arguments)


if __name__ == "__main__":
    main()
