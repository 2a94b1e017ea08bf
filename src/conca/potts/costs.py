"""Constants of the deterministic cost model for the Potts algorithms."""

from dataclasses import dataclass

from conca.potts.coefficients import PottsCoefficients


@dataclass(frozen=True)
class PottsCosts:
    """Estimated seconds on one core, from rough timings. Changing one changes seeded results."""

    #: Enumeration: per call, and per state.
    enumeration_call: float = 2e-4
    enumeration_per_state: float = 1e-8
    #: Python overhead of one call of a search kernel.
    kernel_call: float = 2e-5
    #: A sparse sweep: per variable, per unit, and per coupling of a unit that is visited.
    sparse_per_variable: float = 1e-8
    sparse_per_unit: float = 4e-9
    sparse_per_coupling: float = 1e-9
    #: A dense sweep: per unit, and per vector of couplings.
    dense_per_unit: float = 3e-9
    dense_per_vector: float = 5e-10
    #: The scan for the best tabu move, per unit.
    tabu_per_unit: float = 1.2e-9


COSTS = PottsCosts()


def estimate_sparse_sweep_cost(coefficients: PottsCoefficients) -> float:
    """Return the cost of one heat-bath sweep of one chain on the sparse couplings."""
    couplings_per_unit = len(coefficients.graph.weights) / max(coefficients.unit_count, 1)
    variable_cost = COSTS.sparse_per_variable + COSTS.sparse_per_coupling * couplings_per_unit
    unit_cost = COSTS.sparse_per_unit * coefficients.unit_count
    return variable_cost * (1 + coefficients.variable_count) + unit_cost
