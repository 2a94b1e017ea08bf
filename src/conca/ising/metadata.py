"""The record of how a problem file was interpreted."""

from dataclasses import dataclass
from typing import Any

from conca.inference.results import Solution

_MAX_EXACT_INTEGER = 2**53  # in float64

FORMAT_DESCRIPTIONS = {
    "gset": "a G-set edge list",
    "dimacs": "a DIMACS graph",
    "biqmac": "a Biq Mac sparse matrix",
    "qs": "a QOBLIB QUBO",
    "qbsolv": "a qbsolv QUBO",
    "mtx": "a Matrix Market matrix",
    "csv": "a square matrix",
    "dimod": "a dimod model",
    "cqm": "a constrained dimod model",
    "lp": "an LP file",
    "mps": "an MPS file",
    "opb": "an OPB file",
    "cnf": "a CNF formula",
    "wcnf": "a weighted CNF formula",
}


@dataclass(frozen=True)
class ProblemMetadata:
    """The format and the objective of a problem file, available as a model's `source`.

    Attributes
    ----------
    format : str
        The file format, such as "gset".
    objective : str
        The name of the file's objective function, such as "cut weight".
    maximize : bool
        Whether the objective is maximized. The model's energy is then its negative.
    """

    format: str
    objective: str
    maximize: bool

    @property
    def description(self) -> str:
        """The format as a noun phrase, such as "a G-set edge list"."""
        return FORMAT_DESCRIPTIONS[self.format]

    def value(self, energy: float) -> float:
        """Convert an energy to the objective value, or an objective value to the energy.

        Parameters
        ----------
        energy : float
            The number to convert. The conversion is its own inverse.

        Returns
        -------
        float
            `-energy` if the objective is maximized, otherwise `energy`.
        """
        return 0.0 - energy if self.maximize else energy  # subtraction avoids a negative zero

    def describe_solution(self, solution: Solution) -> dict[str, Any]:
        """Return `solution` as JSON-serializable data, in the terms of the problem file."""
        value = float(self.value(solution.energy))
        is_integer = value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
        labels = {} if solution.variables is None else {"variables": solution.variables}
        return {
            "value": int(value) if is_integer else value,
            "state": solution.states[0].tolist(),
            **labels,
            "feasible": solution.feasible,
            "violations": {str(label): amount for label, amount in solution.violations.items()},
            "seconds": solution.seconds,
            "format": self.format or None,
            "objective": self.objective,
            "sense": "maximize" if self.maximize else "minimize",
            "optimal": solution.optimal,
            "hits": solution.hits,
            "restarts": solution.restarts,
        }
