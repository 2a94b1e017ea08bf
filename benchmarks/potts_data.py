"""The alignments, and the quality measures that conca and its peers share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import conca

DATA_DIRECTORY = Path(os.environ.get("CONCA_DATA", Path(__file__).parents[2] / "shared" / "data"))
ALIGNMENT_DIRECTORY = DATA_DIRECTORY / "alignments"
SCAN_BY_FAMILY = {"PF00595": "DLG4_RAT", "PF13354": "BLAT_ECOLX"}
MAX_CONTACT_DISTANCE = 8.0  # Å
MIN_SEPARATION = 5


def get_alignment_path(family):
    return ALIGNMENT_DIRECTORY / f"{family}.fasta.gz"


def encode_sequences(sequences, alphabet):
    table = np.zeros(128, np.uint8)
    table[list(alphabet.encode())] = np.arange(len(alphabet))
    return table[np.frombuffer("".join(sequences).encode(), np.uint8)].reshape(len(sequences), -1)


def compute_precision(scores, family):
    """Return the fraction of contacts among the 2L best pairs with a known distance."""
    table = np.loadtxt(ALIGNMENT_DIRECTORY / f"{family}.distances.txt.gz")
    first, second = table[:, :2].astype(int).T - 1
    is_distant = np.abs(first - second) >= MIN_SEPARATION
    best_pairs = np.argsort(-scores[first, second][is_distant])[: 2 * len(scores)]
    return float(np.mean(table[is_distant, 2][best_pairs] < MAX_CONTACT_DISTANCE))


def compute_spearman(score_mutations, family):
    """Return the rank correlation of `score_mutations(wild_type)` with the measured fitness."""
    prefix = f"{family}.{SCAN_BY_FAMILY[family]}"
    wild_type = conca.read_alignment(ALIGNMENT_DIRECTORY / f"{prefix}.wild_type.fasta")[0]
    scan = pd.read_csv(ALIGNMENT_DIRECTORY / f"{prefix}.mutations.csv.gz")
    scores = score_mutations(wild_type).stack()
    predictions = scores.loc[list(zip(scan["column"], scan["residue"], strict=True))]
    return float(stats.spearmanr(predictions, scan["fitness"]).statistic)


def compute_connected_correlations(states, weights, state_count):
    """Return f_ij(a, b) - f_i(a) f_j(b) for all i < j, as one vector."""
    one_hot = np.eye(state_count, dtype=np.float32)[states].reshape(len(states), -1)
    weights = (weights / weights.sum()).astype(np.float32)
    scaled = (one_hot - weights @ one_hot) * np.sqrt(weights)[:, None]
    columns = np.arange(one_hot.shape[1]) // state_count
    return (scaled.T @ scaled)[columns[:, None] < columns]


def compute_pearson(samples, data_correlations, state_count):
    correlations = compute_connected_correlations(samples, np.ones(len(samples)), state_count)
    return float(np.corrcoef(correlations, data_correlations)[0, 1])


def compute_nearest_distances(states, training_states):
    """Return each row's fraction of mismatches with its nearest training sequence."""
    return np.array([(row != training_states).sum(axis=1).min() for row in states]) / len(states.T)
