"""The detection of squared linear penalties in a QUBO.

A penalty P (a·x - b)² adds 2 P a_i a_j to each coupling, and P a_i (a_i - 2 b) to each linear term.
A slack bit has no other terms, so its row reveals a, and its linear term reveals b.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.constrained.common import SparseRows, get_entry
from conca.kernels.jit import inline, kernel

#: Values of `SlackTable.seeds` for the variables that are not slack bits.
UNASSIGNED = -1
CONSTRAINED = -2

_TOLERANCE = 1e-8  # in units of 2 P
_CLIQUE_SAMPLE_SIZE = 12
_MIN_CLIQUE_FRACTION = 0.9
_MIN_COUPLING_FRACTION = 0.75  # of a penalty's own term; the objective may cancel the rest


class SlackTable(NamedTuple):
    """Arrays by variable. Each inequality is identified by its *seed*: a bit of coefficient 1."""

    #: The seed of each slack bit. It must start as `UNASSIGNED`.
    seeds: np.ndarray
    #: The coefficient of each slack bit. It must start as 0.
    coefficients: np.ndarray
    #: 2 P and b, for the seeds.
    units: np.ndarray
    targets: np.ndarray


@inline
def _is_close(value: float, expected: float) -> bool:
    return abs(value - expected) <= _TOLERANCE + 1e-13 * abs(expected)


@inline
def _has_integer_row(couplings: SparseRows, seed: int, unit: float) -> bool:
    for entry in range(couplings.indptr[seed], couplings.indptr[seed + 1]):
        coefficient = couplings.values[entry] / unit
        if not _is_close(coefficient, np.rint(coefficient)):
            return False
    return True


@inline
def _has_proportional_row(
    couplings: SparseRows, seed: int, bit: int, ratio: float, unit: float
) -> bool:
    """Return whether the couplings of `bit` are `ratio` times those of `seed`."""
    indptr, indices, values = couplings
    if indptr[bit + 1] - indptr[bit] != indptr[seed + 1] - indptr[seed]:
        return False
    for entry in range(indptr[bit], indptr[bit + 1]):
        if indices[entry] != seed:
            expected = ratio * get_entry(couplings, seed, indices[entry])
            if not _is_close(values[entry] / unit, expected / unit):
                return False
    return True


@inline
def _has_clique_of_neighbors(couplings: SparseRows, seed: int, unit: float) -> bool:
    """Return whether a sample of the neighbors has the couplings that the penalty implies."""
    indptr, indices, values = couplings
    start = np.int64(indptr[seed])
    end = np.int64(indptr[seed + 1])
    stride = 1 + (end - start) // _CLIQUE_SAMPLE_SIZE
    pair_count = 0
    match_count = 0
    for first in range(start, end, stride):
        for second in range(first + stride, end, stride):
            expected = values[first] * values[second] / unit
            pair_count += 1
            coupling = get_entry(couplings, indices[first], indices[second])
            if coupling / expected >= _MIN_COUPLING_FRACTION:
                match_count += 1
    return match_count >= _MIN_CLIQUE_FRACTION * pair_count


@inline
def _assign_other_bits(
    couplings: SparseRows, linear: np.ndarray, table: SlackTable, seed: int, unit: float
) -> bool:
    """Assign the bits that extend the slack's range without gaps. Return whether there are any."""
    target = table.targets[seed]
    max_slack = 1.0
    previous_max_slack = 0.0
    while max_slack > previous_max_slack:
        previous_max_slack = max_slack
        for entry in range(couplings.indptr[seed], couplings.indptr[seed + 1]):
            bit = couplings.indices[entry]
            ratio = np.rint(couplings.values[entry] / unit)
            if (
                table.seeds[bit] == UNASSIGNED
                and 1 <= ratio <= max_slack + 1
                and _is_close(linear[bit] / unit, ratio * (ratio / 2 - target))
                and _has_proportional_row(couplings, seed, bit, ratio, unit)
            ):
                table.seeds[bit] = seed
                table.coefficients[bit] = ratio
                max_slack += ratio
    return max_slack > 1


@kernel
def find_slack_bits(
    couplings: SparseRows, linear: np.ndarray, table: SlackTable, is_single_bit: bool
) -> None:
    """Add the inequalities with one slack bit, or those with several, to `table`."""
    indptr, indices, values = couplings
    for seed in range(linear.size):
        if table.seeds[seed] != UNASSIGNED or indptr[seed + 1] < indptr[seed] + 2:
            continue
        min_coupling = np.inf
        for entry in range(indptr[seed], indptr[seed + 1]):
            min_coupling = min(min_coupling, abs(values[entry]))
        # The smallest other coefficient is 1, or the 2 of the next slack bit.
        for min_coefficient in range(1, 2 if is_single_bit else 3):
            unit = min_coupling / min_coefficient
            target = 0.5 - linear[seed] / unit
            if not (_is_close(target, np.rint(target)) and _has_integer_row(couplings, seed, unit)):
                continue
            table.targets[seed] = np.rint(target)
            if is_single_bit:
                is_found = _has_clique_of_neighbors(couplings, seed, unit)
            else:
                is_found = _assign_other_bits(couplings, linear, table, seed, unit)
            if is_found:
                table.seeds[seed] = seed
                table.coefficients[seed] = 1
                table.units[seed] = unit
                for entry in range(indptr[seed], indptr[seed + 1]):
                    if table.seeds[indices[entry]] == UNASSIGNED:
                        table.seeds[indices[entry]] = CONSTRAINED
                break


@kernel
def cover_with_cliques(
    graph: SparseRows, link_counts: np.ndarray, starts: np.ndarray, members: np.ndarray
) -> int:
    """Greedily split a symmetric multigraph into maximal cliques, and return their number.

    `graph.values` has the edges' multiplicities, and is consumed. Clique c is written to
    `members[starts[c]:starts[c + 1]]`. `link_counts` is scratch space of zeros, one per node.
    """
    indptr, indices, multiplicities = graph
    clique_count = 0
    end = 0
    for root in range(link_counts.size):
        for first_entry in range(np.int64(indptr[root]), np.int64(indptr[root + 1])):
            while multiplicities[first_entry] > 0:
                start = end
                for entry in range(first_entry - 1, np.int64(indptr[root + 1])):
                    node = root if entry < first_entry else indices[entry]
                    if link_counts[node] == end - start:
                        members[end] = node
                        end += 1
                        for link in range(indptr[node], indptr[node + 1]):
                            if multiplicities[link] > 0:
                                link_counts[indices[link]] += 1
                for member in members[start:end]:
                    link_counts[member] = -1
                for member in members[start:end]:
                    for link in range(indptr[member], indptr[member + 1]):
                        if link_counts[indices[link]] < 0:
                            multiplicities[link] -= 1
                        else:
                            link_counts[indices[link]] = 0
                for member in members[start:end]:
                    link_counts[member] = 0
                clique_count += 1
                starts[clique_count] = end
    return clique_count
