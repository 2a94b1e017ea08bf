"""Constants of the deterministic cost model for polynomials."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PolynomialCosts:
    """Estimated seconds on one core. They are heuristic, and determine seeded results."""

    #: Python overhead of one kernel call, and of starting one walk.
    kernel_call: float = 3e-5
    walk_setup: float = 1e-4
    #: One literal in a pass over all terms, for one state or one batch of states.
    per_literal: float = 4e-9
    #: A flip: the fixed part, one term of the variable, and one delta that a spin term updates.
    flip: float = 2e-8
    per_binary_occurrence: float = 1e-8
    per_spin_occurrence: float = 4e-9
    per_delta_update: float = 1e-9
    #: One vector of one word of packed terms.
    per_packed_vector: float = 5e-9
    #: One variable in a sweep, and in the scan of a tabu move.
    per_proposal: float = 3e-9
    per_scanned_variable: float = 4e-9
    #: The fraction of proposals that a typical annealing run accepts.
    acceptance_rate: float = 0.1
    #: The choice of one flip by clause weighting.
    weighting_step: float = 3e-7
    #: The random numbers of a heat-bath update of one variable in one batch.
    heat_bath_per_variable: float = 3e-8
    #: Enumeration: per state, and per term in each block of states.
    enumeration_per_state: float = 2e-8
    enumeration_per_term: float = 3e-7


COSTS = PolynomialCosts()
