"""Direct coupling analysis and cluster updates, in CPU seconds on one core.

    python benchmarks/potts.py [contacts] [generation] [equilibrium] [lattices] [--peers]

`--peers` also runs adabmDCA and pydca, each for a multiple of conca's time.
"""

import argparse
import time

import numpy as np
import potts_data as data
import potts_peers as peers
from scipy import sparse
from threadpoolctl import threadpool_limits
from timing import time_call

import conca

#: pydca's iterations on each protein family. Its default is 100.
PYDCA_ITERATION_COUNTS = {"PF00014": 100, "PF00595": 3, "PF13354": 3}
#: adabmDCA runs for these multiples of conca's time, but for at most `MAX_PEER_SECONDS`.
PSEUDO_LIKELIHOOD_TIME_FACTOR = 40
BOLTZMANN_LEARNING_TIME_FACTOR = 10
MAX_PEER_SECONDS = 220
PEER_LEARNING_RATES = {"PF00014": (2.0,), "RF00379.train": (0.4,)}
#: The peer measures Pearson on its chains, whose noise would keep fewer of them below 0.95.
PEER_CHAIN_COUNTS = {"PF00014": 10_240, "RF00379.train": 2560}
SAMPLE_COUNTS = {"PF00014": 10_000, "RF00379.train": 5000}
NEAREST_ROW_COUNT = 300
#: Energies per site at the critical point: exact for this Ising torus. For Potts, the infinite
#: lattice's value plus the finite-size term that transfer matrices of sides 4 to 6 give.
ISING_ENERGY = -1.42394
POTTS_ENERGY = -(1 + 3**-0.5) - 0.404 * 64**-0.8


def read_family(family):
    return conca.read_alignment(data.get_alignment_path(family))


def select_families(families, options):
    return [family for family in families if family in (options.families or families)]


def time_fit(alignment, method):
    conca.PottsMachine(method, n_jobs=1, identity=0.8).fit(["ACG", "CCA"] * 50)  # loads the kernels
    machine = conca.PottsMachine(method, random_state=0, n_jobs=1)
    return time_call(machine.fit, alignment, clock=time.process_time)


def measure_contacts(options):
    for family in select_families(PYDCA_ITERATION_COUNTS, options):
        seconds, machine = time_fit(read_family(family), "pseudo_likelihood")
        precision = data.compute_precision(machine.score_contacts(), family)
        print(f"{family}: {seconds:.2f} s, top-2L precision {precision:.3f}")
        if family in data.SCAN_BY_FAMILY:
            print(f"  Spearman {data.compute_spearman(machine.score_mutations, family):.3f}")
        if options.peers:
            time_limit = min(PSEUDO_LIKELIHOOD_TIME_FACTOR * seconds, MAX_PEER_SECONDS)
            run = peers.run_adabmdca_pseudo_likelihood(family, time_limit)
            print("  adabmDCA, seconds and precision:", np.round(run["trace"], 3).tolist())
            print("  adabmDCA has converged:", run["is_complete"])
            iteration_count = PYDCA_ITERATION_COUNTS[family]
            run = peers.run_pydca(family, iteration_count)
            print(f"  pydca, {iteration_count} iterations:", run)


def report_pearson(samples, states, machine):
    state_count = len(machine.alphabet_)
    expected = data.compute_connected_correlations(states, machine.sequence_weights_, state_count)
    pearson = data.compute_pearson(samples, expected, state_count)
    print(f"  Pearson of {len(samples)} samples: {pearson:.3f}")


def report_nearest_distances(samples, states, family):
    """Compare samples and natural sequences by their distances to the training sequences."""
    if family.endswith(".train"):
        validation = read_family(family.replace(".train", ".validation"))
        natural_rows = data.encode_sequences(validation, validation.alphabet)[:NEAREST_ROW_COUNT]
        other_rows = states
    else:
        rows = np.random.default_rng(0).choice(len(states), NEAREST_ROW_COUNT, replace=False)
        natural_rows = states[rows]
        other_rows = np.delete(states, rows, axis=0)
    for label, distances in {
        "samples": data.compute_nearest_distances(samples[:NEAREST_ROW_COUNT], states),
        "natural": data.compute_nearest_distances(natural_rows, other_rows),
    }.items():
        print(f"  nearest distance, {label}: mean {distances.mean():.3f}, min {min(distances):.3f}")


def measure_generation(options):
    for family in select_families(SAMPLE_COUNTS, options):
        alignment = read_family(family)
        states = data.encode_sequences(alignment, alignment.alphabet)
        seconds, machine = time_fit(alignment, "auto")
        print(f"{family}: fit {seconds:.1f} s, estimated Pearson {machine.pearson_:.3f}")
        sampling = time_call(machine.sample, SAMPLE_COUNTS[family], seed=0, clock=time.process_time)
        print(f"  sample: {sampling.seconds:.1f} s")
        samples = data.encode_sequences(sampling.result, alignment.alphabet)
        report_pearson(samples[: len(samples) // 2], states, machine)
        report_pearson(samples, states, machine)
        report_nearest_distances(samples, states, family)
        if options.peers:
            time_limit = min(BOLTZMANN_LEARNING_TIME_FACTOR * seconds, MAX_PEER_SECONDS)
            report_peer_generation(family, time_limit)


def report_peer_generation(family, time_limit):
    for rate in PEER_LEARNING_RATES[family]:
        chain_count = PEER_CHAIN_COUNTS[family]
        run = peers.run_adabmdca_boltzmann_learning(family, rate, chain_count, time_limit)
        seconds, pearsons = np.transpose(run["trace"])
        print(
            f"  adabmDCA, rate {rate}: Pearson at most {pearsons.max():.3f} in {seconds[-1]:.0f} s "
            f"and {len(seconds)} updates"
        )


def measure_equilibrium(options):
    """Draw from long chains, which reveal any mode that the fit's chains have missed."""
    for family in select_families(SAMPLE_COUNTS, options):
        alignment = read_family(family)
        _, machine = time_fit(alignment, "auto")
        seconds, samples = time_call(
            conca.sample, machine, SAMPLE_COUNTS[family], seed=0, n_jobs=1, clock=time.process_time
        )
        print(f"{family}: {seconds:.1f} s, ESS {samples.ess:.0f}, R-hat {samples.r_hat:.3f}")
        states = data.encode_sequences(alignment, alignment.alphabet)
        report_pearson(samples.states, states, machine)


def compute_energy_ess(samples):
    """Estimate the energy's ESS from its autocorrelations up to lag 3, independently of `ess`."""
    deviations = samples.energies - samples.energies.mean()
    shifts = samples.n_chains * np.arange(1, 4)
    covariances = [np.mean(deviations[shift:] * deviations[:-shift]) for shift in shifts]
    return len(deviations) / max(1, 1 + 2 * sum(covariances) / deviations.var())


def measure_lattices(options, side=64):
    sites = np.arange(side**2).reshape(side, side)
    neighbors = np.concatenate([np.roll(sites, 1, axis).ravel() for axis in (0, 1)])
    pairs = np.sort([np.tile(sites.ravel(), 2), neighbors], axis=0)
    ising = conca.Ising(sparse.coo_array((-np.ones(len(neighbors)), pairs), shape=(side**2,) * 2))
    potts = conca.Potts(dict.fromkeys(map(tuple, pairs.T.tolist()), -np.eye(3)))
    ising_temperature = 2 / np.log(1 + 2**0.5)
    conca.sample(ising, 1, temperature=ising_temperature)  # loads the kernels
    for model, temperature, expected, sample_count, seed_count in [
        (ising, ising_temperature, ISING_ENERGY, 1000, 7),
        (ising, ising_temperature, ISING_ENERGY, 10_000, 3),
        (potts, 1 / np.log(1 + 3**0.5), POTTS_ENERGY, 1000, 1),
    ]:
        settings = {"temperature": temperature, "n_jobs": 1, "clock": time.process_time}
        runs = [
            time_call(conca.sample, model, sample_count, seed=seed, **settings)
            for seed in range(seed_count)
        ]
        rates = [round(samples.ess / seconds) for seconds, samples in runs]
        energy_rates = [compute_energy_ess(samples) / seconds for seconds, samples in runs]
        energies = np.concatenate([samples.energies for _, samples in runs]) / side**2
        stderr = energies.std() / sum(samples.ess for _, samples in runs) ** 0.5
        print(f"{model}, n={sample_count}: effective samples/s {sorted(rates)}")
        print(f"  median by the energy's autocorrelation: {np.median(energy_rates):.0f}")
        print(f"  energy {energies.mean():.4f} ± {stderr:.4f}, expected {expected:.4f}")


if __name__ == "__main__":
    sections = {
        "contacts": measure_contacts,
        "generation": measure_generation,
        "equilibrium": measure_equilibrium,
        "lattices": measure_lattices,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--families", nargs="+")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.sections or sections:
            sections[name](arguments)
