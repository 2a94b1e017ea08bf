"""Features that no other benchmark covers, on synthetic inputs of three sizes, with one thread.

    python benchmarks/product.py [PART ...] [--sizes small,medium,large]

The parts are files, queries, training, neuron, ising, rbm and cli. Each cell shows conca's time
and, in parentheses, the peer's time divided by it. "large" is ten times the size of "medium".
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dimod
import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing import time_call

import conca

ROW_COUNTS = {"small": 300, "medium": 10_000, "large": 100_000}
NODE_COUNTS = {"small": 30, "medium": 2_000, "large": 20_000}
DENSE_VARIABLE_COUNTS = {"small": 10, "medium": 20, "large": 23}
# Limits the training time in the parts that measure only queries.
MAX_TRAINING_ROW_COUNT = 3000
# A case runs at least twice, so that compilation does not count, and then until a limit is reached.
MAX_ROUND_COUNT = 100
MAX_CASE_SECONDS = 0.8
# A peer has nothing to compile, so a call that takes this long is not repeated.
MAX_REPEATED_PEER_SECONDS = 10

PEER_SOLVE_SCRIPT = """
import dimod, numpy as np, dwave.samplers
rows, columns, weights = np.loadtxt("graph.txt", int, skiprows=1).T
quadratic = rows - 1, columns - 1, weights / 2
bqm = dimod.BQM.from_numpy_vectors(np.zeros(columns.max()), quadratic, -weights.sum() / 2, "SPIN")
print(-dwave.samplers.SimulatedAnnealingSampler().sample(bqm, num_reads=10, seed=0).first.energy)
"""
PEER_PREDICT_SCRIPT = """
import joblib, pandas as pd
frame = pd.read_csv("orders.csv", parse_dates=["day"], nrows={row_count})
X = frame.assign(day=frame["day"].astype("int64")).drop(columns="late")
frame.assign(prediction=joblib.load("peer").predict(X)).to_csv("out.csv", index=False)
"""


class Case(NamedTuple):
    """One operation in conca, and its equivalent in a peer library if there is one."""

    name: str
    run_conca: Callable[[], object]
    peer_name: str = ""
    run_peer: Callable[[], object] | None = None


def generate_orders(row_count, seed=0):
    """Generate 13 correlated numeric, categorical and date columns, one with missing values."""
    rng = np.random.default_rng(seed)
    wealth, urgency = rng.normal(size=(2, row_count))
    noisy_wealth = (wealth + rng.normal(size=(5, row_count))).clip(-3.9, 3.9)
    shop_names = np.array([f"shop {index}" for index in range(16)])
    start_date = pd.Timestamp("2024-01-01")
    ratings = (noisy_wealth[4] / 2 + 3).astype(int)
    frame = pd.DataFrame(
        {
            "region": rng.choice(["north", "south", "east", "west", "abroad"], row_count),
            "shop": shop_names[(2 * noisy_wealth[0] + 8).astype(int)],
            "member": np.where(noisy_wealth[1] > 0.5, "yes", "no"),
            "carrier": np.where(urgency > 0, "air", rng.choice(["road", "rail"], row_count)),
            "day": start_date + pd.to_timedelta(rng.integers(700, size=row_count), "D"),
            "items": rng.poisson(np.exp(1 + 0.4 * wealth)),
            "price": np.exp(3 + 0.5 * noisy_wealth[2]).round(2),
            "weight": rng.gamma(2, 1.5, row_count).round(3),
            "distance": (400 * np.exp(0.6 * urgency + 0.3 * rng.normal(size=row_count))).round(1),
            "age": (45 + 6 * noisy_wealth[3]).astype(int),
            "rating": np.where(rng.random(row_count) < 0.1, np.nan, ratings),
            "margin": 0.1 * wealth + 0.05 * rng.normal(size=row_count),
        }
    )
    late_probability = 1 / (1 + np.exp(-1.5 * wealth * urgency - urgency))
    return frame.assign(late=np.where(rng.random(row_count) < late_probability, "late", "on time"))


def extract_tree_features(frame):
    """Return the input columns of `frame`, with the dtypes that scikit-learn's trees accept."""
    dtypes = dict.fromkeys(frame.select_dtypes("str"), "category")
    return frame.astype(dtypes).assign(day=frame["day"].astype("int64")).drop(columns="late")


def encode_one_hot(frame):
    return pd.get_dummies(extract_tree_features(frame)).fillna(0)


def fit_boosted_trees(frame):
    classifier = HistGradientBoostingClassifier(early_stopping=True)
    return classifier.fit(extract_tree_features(frame), frame["late"])


def write_random_graph(path, node_count):
    """Write a weighted graph of mean degree about 8 as a G-set edge list."""
    rng = np.random.default_rng(0)
    edges = np.unique(np.sort(rng.integers(1, node_count + 1, (4 * node_count, 2))), axis=0)
    edges = edges[edges[:, 0] < edges[:, 1]]
    weights = rng.choice([-3, -2, -1, 1, 2, 3], len(edges))
    header = f"{node_count} {len(edges)}"
    np.savetxt(path, np.column_stack([edges, weights]), "%d", header=header, comments="")


def read_maxcut_bqm(path):
    """Read a G-set edge list as a dimod model whose energy is the negative cut weight."""
    rows, columns, weights = np.loadtxt(path, int, skiprows=1).T
    quadratic = (rows - 1, columns - 1, weights / 2)
    offset = -weights.sum() / 2
    return dimod.BQM.from_numpy_vectors(np.zeros(columns.max()), quadratic, offset, "SPIN")


def generate_file_cases(size, directory):
    graph_path = directory / "graph.txt"
    write_random_graph(graph_path, NODE_COUNTS[size])
    yield Case(
        "read_problem",
        lambda: conca.read_problem(graph_path),
        "loadtxt, dimod",
        lambda: read_maxcut_bqm(graph_path),
    )


def generate_query_cases(size, directory):
    queries = generate_orders(ROW_COUNTS[size], seed=1)
    training_rows = generate_orders(min(ROW_COUNTS[size], MAX_TRAINING_ROW_COUNT))
    model = conca.TableModel(random_state=0, n_jobs=1).fit(training_rows, "late")
    trees = fit_boosted_trees(training_rows)
    first_row = queries.iloc[0].to_dict()
    query_features = extract_tree_features(queries)
    first_row_features = query_features[:1]
    yield Case(
        "predict_proba, one row",
        lambda: model.predict_proba(first_row),
        "trees",
        lambda: trees.predict_proba(first_row_features),
    )
    yield Case(
        "predict_proba",
        lambda: model.predict_proba(queries),
        "trees",
        lambda: trees.predict_proba(extract_tree_features(queries)),
    )

    def encode_for_forest(frame):
        columns = pd.get_dummies(query_features).columns
        return encode_one_hot(frame).reindex(columns=columns, fill_value=0)

    forest = IsolationForest().fit(encode_for_forest(training_rows))
    yield Case(
        "oddness",
        lambda: model.oddness(queries),
        "IsolationForest",
        lambda: forest.score_samples(encode_for_forest(queries)),
    )
    model_path = directory / "model"
    peer_path = directory / "peer"
    yield Case(
        "save",
        lambda: conca.save(model, model_path),
        "joblib, trees",
        lambda: joblib.dump(trees, peer_path),
    )
    yield Case(
        "load", lambda: conca.load(model_path), "joblib, trees", lambda: joblib.load(peer_path)
    )
    yield Case("sample, 1,000 rows", lambda: model.sample(1000))
    yield Case("advise", lambda: model.advise({}, ["carrier", "shop"], {"late": "on time"}))
    yield Case("report", model.report)


def generate_training_cases(size, directory):
    training_rows = generate_orders(ROW_COUNTS[size])
    model = conca.TableModel(n_jobs=1)
    yield Case(
        "TableModel.fit, one target",
        lambda: model.fit(training_rows, "late"),
        "trees",
        lambda: fit_boosted_trees(training_rows),
    )
    test_rows = generate_orders(5000, seed=1)
    trees = fit_boosted_trees(training_rows)
    conca_loss = log_loss(test_rows["late"], model.predict_proba(test_rows))
    peer_loss = log_loss(test_rows["late"], trees.predict_proba(extract_tree_features(test_rows)))
    print(f"{size}: log loss {conca_loss:.3f}, and {peer_loss:.3f} for the trees", file=sys.stderr)


def generate_neuron_cases(size, directory):
    training_rows = generate_orders(ROW_COUNTS[size])
    X = encode_one_hot(training_rows).to_numpy(float)
    y = training_rows["late"].to_numpy(str)
    neuron = conca.Neuron()
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    yield Case("Neuron.fit", lambda: neuron.fit(X, y), "LogisticRegression", lambda: peer.fit(X, y))
    yield Case(
        "Neuron.predict_proba",
        lambda: neuron.predict_proba(X),
        "LogisticRegression",
        lambda: peer.predict_proba(X),
    )


def generate_ising_cases(size, directory):
    from dwave.samplers import SimulatedAnnealingSampler, TreeDecompositionSampler

    write_random_graph(directory / "graph.txt", NODE_COUNTS[size])
    bqm = read_maxcut_bqm(directory / "graph.txt")
    model = conca.Ising.from_bqm(bqm)
    states = np.random.default_rng(0).choice(np.int8([-1, 1]), (1000, bqm.num_variables))
    yield Case(
        "Ising.energy, 1,000 states",
        lambda: model.energy(states),
        "dimod",
        lambda: bqm.energies((states, range(bqm.num_variables))),
    )
    for label, read_count in ("1 read", 1), ("10 reads", 10):
        yield Case(
            f"DimodSampler, {label}",
            partial(conca.DimodSampler().sample, bqm, num_reads=read_count, n_jobs=1),
            "dwave-samplers",
            partial(SimulatedAnnealingSampler().sample, bqm, num_reads=read_count),
        )
    variable_count = DENSE_VARIABLE_COUNTS[size]
    dense_bqm = dimod.generators.gnp_random_bqm(variable_count, 1, "SPIN", random_state=0)
    exact_sampler = TreeDecompositionSampler()
    yield Case(
        "exact log Z",
        lambda: conca.log_partition(dense_bqm, n_jobs=1),
        "dwave-samplers",
        lambda: exact_sampler.sample(dense_bqm, beta=1, marginals=False),
    )
    yield Case(
        "1,000 exact draws",
        lambda: conca.sample(dense_bqm, 1000, n_jobs=1),
        "dwave-samplers",
        lambda: exact_sampler.sample(dense_bqm, num_reads=1000, beta=1, marginals=False),
    )


def generate_rbm_cases(size, directory):
    rng = np.random.default_rng(0)
    row_count = ROW_COUNTS[size]
    component_means = rng.beta(0.3, 1.5, (12, 200))
    uniform_draws = rng.random((row_count, 200))
    X = (uniform_draws < component_means[rng.integers(12, size=row_count)]).astype(np.float32)
    rbm = conca.RBM(128, n_iter=1, n_jobs=1).fit(X[:2000])
    peer = BernoulliRBM(128, n_iter=1).fit(X[:2000])
    yield Case("RBM.transform", lambda: rbm.transform(X), "BernoulliRBM", lambda: peer.transform(X))
    yield Case("RBM.energy", lambda: rbm.energy(X), "BernoulliRBM", lambda: peer._free_energy(X))
    yield Case("RBM.gibbs", lambda: rbm.gibbs(X), "BernoulliRBM", lambda: peer.gibbs(X))


def generate_cli_cases(size, directory):
    """Yield whole processes, from start to exit: a conca command and an equivalent script."""

    def run_python(*arguments):
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, check=True, capture_output=True, env=environment, cwd=directory
        )

    def run_command(command_line):
        return run_python("-m", "conca", *command_line.split())

    write_random_graph(directory / "graph.txt", NODE_COUNTS[size])
    peer_cut_weight = float(run_python("-c", PEER_SOLVE_SCRIPT).stdout)
    yield Case(
        "conca solve, to the peer's cut",
        lambda: run_command(f"solve graph.txt --stop-at {peer_cut_weight} --jobs 1"),
        "dwave-samplers",
        lambda: run_python("-c", PEER_SOLVE_SCRIPT),
    )

    generate_orders(ROW_COUNTS[size]).to_csv(directory / "orders.csv", index=False)
    training_rows = generate_orders(min(ROW_COUNTS[size], MAX_TRAINING_ROW_COUNT))
    conca.save(conca.TableModel(random_state=0).fit(training_rows, "late"), directory / "model")
    joblib.dump(fit_boosted_trees(training_rows), directory / "peer")
    yield Case(
        "conca ask",
        lambda: run_command("ask model age=40 --for late"),
        "trees",
        lambda: run_python("-c", PEER_PREDICT_SCRIPT.format(row_count=1)),
    )
    yield Case(
        "conca predict",
        lambda: run_command("predict model orders.csv --for late -o out.csv --jobs 1"),
        "trees",
        lambda: run_python("-c", PEER_PREDICT_SCRIPT.format(row_count=None)),
    )


# Each case is timed before the next is generated, so it may rely on earlier side effects.
CASE_GENERATORS = {
    "files": generate_file_cases,
    "queries": generate_query_cases,
    "training": generate_training_cases,
    "neuron": generate_neuron_cases,
    "ising": generate_ising_cases,
    "rbm": generate_rbm_cases,
    "cli": generate_cli_cases,
}


def format_duration(seconds):
    return f"{seconds:.2g} s" if seconds >= 0.0995 else f"{seconds * 1e3:.2g} ms"


def measure_case(case):
    """Return the table cell for `case`. Alternating the calls cancels drift in the CPU's speed."""
    conca_times = []
    peer_times = []
    for round_index in range(MAX_ROUND_COUNT):
        if round_index >= 2 and sum(conca_times + peer_times) > MAX_CASE_SECONDS:
            break
        conca_times.append(time_call(case.run_conca).seconds)
        if case.run_peer is not None and sum(peer_times) < MAX_REPEATED_PEER_SECONDS:
            peer_times.append(time_call(case.run_peer).seconds)
    seconds = min(conca_times)
    if not peer_times:
        return format_duration(seconds)
    return f"{format_duration(seconds)} ({min(peer_times) / seconds:.2g})"


def report_part(part, sizes, directory):
    """Print one Markdown table row per case, with one column per size."""
    rows = {}
    for size in sizes:
        for case in CASE_GENERATORS[part](size, directory):
            rows.setdefault(case.name, [case.name, case.peer_name]).append(measure_case(case))
    for cells in rows.values():
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["files", "queries", "ising", "rbm"])
    parser.add_argument("--sizes", default="small,medium")
    arguments = parser.parse_args()
    # The subprocesses have another working directory, so relative entries would not resolve.
    os.environ["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        for part in arguments.parts:
            report_part(part, arguments.sizes.split(","), Path(directory))


if __name__ == "__main__":
    main()
