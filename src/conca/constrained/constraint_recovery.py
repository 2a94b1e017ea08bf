"""The recovery of slack inequalities and of equalities from a penalty QUBO.

Recovery subtracts squared penalties, which is an identity whether or not the QUBO was written that
way: on the states that satisfy the recovered constraints, the objective is the QUBO's energy.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.optimizer import ProgramOptimizer
from conca.constrained.program import NO_PRODUCTS, Constraints, IntegerProgram
from conca.constrained.qubo import Qubo
from conca.constrained.searches.layout import convert_rows
from conca.kernels.constrained.recovery import (
    UNASSIGNED,
    SlackTable,
    cover_with_cliques,
    find_slack_bits,
)
from conca.kernels.jit import compile_group


@dataclass(frozen=True)
class RecoveryConfig:
    """Heuristic thresholds. A wrong recovery costs time, but cannot make a result wrong."""

    #: A coupling below this fraction of the largest one is a rounding error of the subtraction.
    relative_noise: float = 1e-13
    #: The unit of the clique penalties is sought above this fraction of the largest coupling.
    unit_range: float = 0.28
    #: The most frequent coupling in that range is the unit if it has this share, else the median.
    min_mode_share: float = 0.2
    #: If the objective's couplings are all below this fraction of the unit, they may overlap.
    separation: float = 0.25
    #: Constraint families with different penalty weights are recovered one after another.
    max_level_count: int = 3
    #: Fewer variables in a level's equalities, as a fraction of those in its cliques, are chance.
    min_equality_coverage: float = 0.8
    #: The products of a subtraction, relative to the QUBO's couplings.
    max_work_ratio: int = 200
    #: Constraints with at least this fraction of nonzeros are multiplied as dense arrays.
    min_dense_fraction: float = 0.25
    #: An equality with unequal coefficients has at least this many, and the smallest is at most
    #: `max_smallest_coefficient` times their greatest common divisor.
    min_equality_size: int = 5
    max_smallest_coefficient: int = 10**6
    #: The relative error up to which a coupling equals that of such an equality.
    equality_tolerance: float = 1e-9


RECOVERY = RecoveryConfig()


class _Rows(NamedTuple):
    """The constraints `lower` <= `matrix` x <= `upper`."""

    matrix: sparse.csr_array
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False)
class RecoveredProblem:
    """A program over the QUBO's variables other than its slack bits."""

    program: IntegerProgram
    #: The QUBO's index of each variable of `program`.
    variables: np.ndarray
    #: The slack bits, with the row in `program` and the coefficient of each.
    slack_bits: np.ndarray
    slack_rows: np.ndarray
    slack_coefficients: np.ndarray
    #: A bit's rank among those of its row, by decreasing coefficient.
    slack_ranks: np.ndarray

    def create_optimizer(self) -> ProgramOptimizer:
        return ProgramOptimizer(self.program, np.int8)

    def expand_states(self, states: np.ndarray) -> np.ndarray:
        """Return the spin graph's states, with the slack that minimizes each penalty."""
        constraints = self.program.constraints
        spins = np.ones((len(states), len(self.variables) + len(self.slack_bits) + 1), np.int8)
        spins[:, self.variables] = 2 * states - 1
        slacks = constraints.upper - states @ constraints.matrix.T
        for rank in range(self.slack_ranks.max(initial=-1) + 1):
            is_selected = self.slack_ranks == rank
            rows = self.slack_rows[is_selected]
            coefficients = self.slack_coefficients[is_selected]
            is_set = slacks[:, rows] >= coefficients
            slacks[:, rows] -= np.where(is_set, coefficients, 0)
            spins[:, self.slack_bits[is_selected]] = np.where(is_set, 1, -1)
        return spins


def recover_constraints(qubo: Qubo) -> RecoveredProblem | None:
    """Return the constrained problem that `qubo` encodes, or None if none is found."""
    compile_group("constrained", "recovery", _call_recovery_kernels)
    table = _find_slack_table(qubo)
    variables = np.flatnonzero(table.seeds < 0)
    slack_bits = np.flatnonzero(table.seeds >= 0)
    seeds, slack_rows = np.unique(table.seeds[slack_bits], return_inverse=True)
    coefficients = table.coefficients[slack_bits]
    blocks = []
    if len(seeds):
        matrix = qubo.couplings[seeds][:, variables]
        matrix.data = np.rint(matrix.data / np.repeat(table.units[seeds], np.diff(matrix.indptr)))
        product_count = np.square(np.diff(matrix.indptr), dtype=float).sum()
        if product_count > RECOVERY.max_work_ratio * qubo.couplings.nnz:
            return None
        targets = table.targets[seeds]
        blocks.append(_Rows(matrix, targets - np.bincount(slack_rows, coefficients), targets))
        # At zero slack, the other variables carry each penalty with its target unchanged.
        qubo = Qubo(qubo.offset, qubo.linear[variables], qubo.couplings[variables][:, variables])
        qubo = _subtract_penalties(qubo, matrix, table.units[seeds], targets)
    for _ in range(RECOVERY.max_level_count):
        level = _recover_weighted_equality(qubo) or _recover_cardinalities(qubo)
        if level is None:
            break
        qubo, rows = level
        blocks.append(rows)
    if not blocks or not len(variables):
        return None

    order = np.lexsort((-coefficients, slack_rows))
    slack_rows = slack_rows[order]
    ranks = np.arange(len(order)) - np.searchsorted(slack_rows, slack_rows)
    program = _create_program(qubo, blocks)
    return RecoveredProblem(
        program, variables, slack_bits[order], slack_rows, coefficients[order], ranks
    )


def _call_recovery_kernels() -> None:
    """Call both kernels, since only some QUBOs reach the search for cliques."""
    couplings = sparse.csr_array(1 - np.eye(3))
    _find_slack_table(Qubo(0.0, np.zeros(3), couplings))
    _find_cliques(couplings, unit=1.0)


def _find_slack_table(qubo: Qubo) -> SlackTable:
    size = len(qubo.linear)
    table = SlackTable(np.full(size, UNASSIGNED), np.zeros(size), np.zeros(size), np.zeros(size))
    couplings = convert_rows(qubo.couplings)
    for is_single_bit in (False, True):  # several proportional rows are the stronger evidence
        find_slack_bits(couplings, qubo.linear, table, is_single_bit)
    return table


def _subtract_penalties(
    qubo: Qubo, matrix: sparse.csr_array, units: np.ndarray, targets: np.ndarray
) -> Qubo:
    """Subtract units[r] / 2 (matrix[r] x - targets[r])² for each row r."""
    scaled = sparse.diags_array(units) @ matrix
    if matrix.nnz >= RECOVERY.min_dense_fraction * matrix.shape[0] * matrix.shape[1]:
        products = sparse.csr_array(matrix.toarray().T @ scaled.toarray())
    else:
        products = matrix.T.tocsr() @ scaled
    diagonal = products.diagonal()
    couplings = (qubo.couplings + sparse.diags_array(diagonal, format="csr")) - products
    noise = RECOVERY.relative_noise * np.abs(products.data).max(initial=0)
    couplings.data[np.abs(couplings.data) <= noise] = 0
    couplings.eliminate_zeros()
    linear = qubo.linear - diagonal / 2 + targets @ scaled
    return Qubo(qubo.offset - float(units @ targets**2) / 2, linear, couplings)


def _recover_weighted_equality(qubo: Qubo) -> tuple[Qubo, _Rows] | None:
    """Subtract the largest neighborhood, if its couplings are 2 P a_i a_j for unequal integers."""
    degrees = np.diff(qubo.couplings.indptr)
    if degrees.max(initial=0) + 1 < RECOVERY.min_equality_size:
        return None
    seed = int(degrees.argmax())
    row = qubo.couplings[[seed]]
    first, second = row.indices[:2]
    if (degrees[row.indices] != degrees[seed]).any() or not qubo.couplings[first, second]:
        return None
    # The seed's row is proportional to a, and its missing diagonal entry follows from a triangle.
    diagonal = row.data[0] * row.data[1] / qubo.couplings[first, second]
    members = np.append(row.indices, seed)
    values = np.append(row.data, diagonal)
    if diagonal <= 0 or np.allclose(values, diagonal, RECOVERY.equality_tolerance, 0):
        return None
    for member, value in zip(members.tolist(), values.tolist(), strict=True):
        couplings = qubo.couplings[[member]].toarray()[0, members]
        expected = np.where(members == member, 0, value / diagonal * values)
        if not np.allclose(couplings, expected, RECOVERY.equality_tolerance, 0):
            return None
    coefficients = _scale_to_integers(values)
    if coefficients is None:
        return None

    unit = diagonal / coefficients[-1] ** 2
    # The penalty's share, unit * a_i (a_i / 2 - b), dominates each linear term.
    residuals = coefficients**2 / 2 - qubo.linear[members] / unit
    targets = np.rint([residuals @ coefficients / (coefficients @ coefficients)])
    matrix = sparse.csr_array((coefficients, members, [0, len(members)]), (1, len(degrees)))
    reduced = _subtract_penalties(qubo, matrix, np.array([unit]), targets)
    return reduced, _Rows(matrix, targets, targets)


def _scale_to_integers(values: np.ndarray) -> np.ndarray | None:
    """Return the smallest positive multiple of `values` that is all integers, if it is small."""
    ratios = values / np.abs(values).min()
    multiplier = 1
    for ratio in np.unique(ratios).tolist():
        fraction = Fraction(ratio).limit_denominator(RECOVERY.max_smallest_coefficient)
        multiplier = math.lcm(multiplier, fraction.denominator)
        if multiplier > RECOVERY.max_smallest_coefficient:
            return None
    return np.rint(multiplier * ratios)


def _recover_cardinalities(qubo: Qubo) -> tuple[Qubo, _Rows] | None:
    """Subtract the cliques of the largest couplings, if they are mostly equality constraints."""
    values = qubo.couplings.data
    if not len(values) or values.max() <= 0:
        return None
    unit = _estimate_unit(values)
    if qubo.linear.min() > -unit / 4:
        return None
    cliques = _find_cliques(qubo.couplings, unit)
    targets = _estimate_targets(cliques, qubo.linear / unit)
    sizes = np.diff(cliques.indptr)
    is_equality = (targets % 1 == 0) & (targets < sizes)
    covered_count = np.count_nonzero((is_equality & (sizes > 2)) @ cliques)  # any edge is a clique
    min_count = RECOVERY.min_equality_coverage * np.count_nonzero(cliques.sum(axis=0))
    if not covered_count or covered_count < min_count:
        return None
    # A target of 1/2 means at most one. Such pairs stay in the objective, where they cost less.
    is_kept = is_equality | ((targets == 0.5) & (sizes > 2))
    matrix = cliques[is_kept]
    targets = targets[is_kept]
    reduced = _subtract_penalties(qubo, matrix, np.full(len(targets), unit), targets)
    offset = reduced.offset + unit / 8 * np.count_nonzero(targets == 0.5)
    return reduced._replace(offset=offset), _Rows(matrix, np.floor(targets), np.ceil(targets))


def _estimate_unit(couplings: np.ndarray) -> float:
    """Return 2 P: the coupling that a cardinality penalty adds to each pair."""
    large_couplings = couplings[couplings >= RECOVERY.unit_range * couplings.max()]
    values, counts = np.unique(large_couplings, return_counts=True)
    if counts.max() >= RECOVERY.min_mode_share * len(large_couplings):
        return float(values[counts.argmax()])
    return float(np.median(large_couplings))


def _find_cliques(couplings: sparse.csr_array, unit: float) -> sparse.csr_array:
    """Return the incidence matrix of cliques of the couplings that are multiples of `unit`."""
    graph = couplings / unit
    multiplicities = np.rint(graph.data)
    errors = np.abs(graph.data - multiplicities)
    tolerance = RECOVERY.separation if errors.max() <= RECOVERY.separation else 1e-9
    graph.data = np.where((errors <= tolerance) & (multiplicities > 0), multiplicities, 0)
    graph.eliminate_zeros()
    size = graph.shape[0]
    members = np.empty(int(graph.data.sum()), np.int32)
    starts = np.zeros(len(members) // 2 + 1, np.int32)
    count = cover_with_cliques(convert_rows(graph), np.zeros(size, int), starts, members)
    members = members[: starts[count]]
    return sparse.csr_array((np.ones(len(members)), members, starts[: count + 1]), (count, size))


def _estimate_targets(cliques: sparse.csr_array, linear: np.ndarray) -> np.ndarray:
    """Return the multiples of 1/2 that best explain `linear`, which is in units of 2 P.

    A clique with target b adds 1/2 - b to each member. The cliques take 1/2 each in turn, largest
    first, so that overlapping families share the linear terms evenly.
    """
    sizes = np.diff(cliques.indptr)
    targets = np.full(len(sizes), 0.5)
    residuals = linear.copy()
    active_rows = np.argsort(-sizes, kind="stable")
    while len(active_rows):
        raised_rows = []
        for row in active_rows.tolist():
            members = cliques.indices[cliques.indptr[row] : cliques.indptr[row + 1]]
            if residuals[members[0]] >= 0 or targets[row] >= len(members):
                continue
            if residuals[members].max() < 0 and residuals[members].mean() < -0.25:
                residuals[members] += 0.5
                targets[row] += 0.5
                raised_rows.append(row)
        active_rows = np.array(raised_rows)
    return targets


def _create_program(qubo: Qubo, blocks: list[_Rows]) -> IntegerProgram:
    matrix = sparse.vstack([block.matrix for block in blocks], "csr")
    matrix.sort_indices()
    row_count, size = matrix.shape
    constraints = Constraints(
        matrix,
        NO_PRODUCTS,
        lower=np.concatenate([block.lower for block in blocks]),
        upper=np.concatenate([block.upper for block in blocks]),
        tolerances=np.zeros(row_count),
        weights=np.full(row_count, np.inf),
        is_squared=np.zeros(row_count, bool),
    )
    return IntegerProgram(
        lower=np.zeros(size),
        upper=np.ones(size),
        is_spin=np.zeros(size, bool),
        offset=qubo.offset,
        linear=qubo.linear,
        quadratic=sparse.triu(qubo.couplings, 1, "csr"),
        constraints=constraints,
    )
