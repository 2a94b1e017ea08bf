"""Constants of the deterministic cost model for the Ising algorithms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class IsingCosts:
    """Estimated costs on one CPU core, in seconds or, with the suffix `_ns`, nanoseconds.

    The values are heuristic. They determine sweep counts and the choice of algorithm, so changing
    one changes seeded results.
    """

    #: One pass over a graph: per call, and per spin or edge.
    pass_call: float = 5e-6
    pass_per_element: float = 3e-9
    #: Enumeration: per call, and per state.
    enumeration_call: float = 6e-5
    enumeration_per_state: float = 2e-9
    #: Python overhead of one call of an annealing kernel, and of the tabu kernel.
    sweep_call: float = 2e-5
    tabu_call: float = 1e-5
    #: Python overhead of one independent annealing run.
    annealing_setup: float = 1e-4
    #: Random numbers and exponentials of a heat-bath update of one spin in all lanes.
    heat_bath_per_spin: float = 2e-8

    #: A sweep of a replica batch: per sweep, per spin, and two terms per edge endpoint.
    batch_sweep_ns: float = 20
    batch_per_spin_ns: float = 2.2
    batch_per_byte_ns: float = 0.37
    batch_weight_load_ns: float = 0.15

    #: A flip in a single replica: the fixed part, and the throughput of a dense row update.
    flip_ns: float = 15
    dense_row_bytes_per_ns: float = 80
    #: A scan of a single replica for acceptable flips: per scan, and two terms per spin.
    scan_ns: float = 5
    scan_per_spin_ns: float = 0.1
    scan_per_byte_ns: float = 0.02
    #: The fraction of proposals that a typical annealing run accepts.
    acceptance_rate: float = 0.04


COSTS = IsingCosts()
