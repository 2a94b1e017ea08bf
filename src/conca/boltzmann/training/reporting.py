"""The lines that `verbose` prints."""

import sys
from collections.abc import Mapping

import numpy as np

from conca.boltzmann.parameters import RBMParameters


def print_record(record: Mapping[str, float]) -> None:
    """Print the names and values in `record` as one line on standard error."""
    print(", ".join(f"{name} {value:.5g}" for name, value in record.items()), file=sys.stderr)


def print_reconstruction_error(
    parameters: RBMParameters, rows: np.ndarray, update_count: int
) -> None:
    """Print the mean squared error of the known units of `rows` after one mean-field step.

    Unlike the likelihood it needs no random numbers, so `verbose` does not change a seeded fit.
    """
    reconstruction = parameters.reconstruct_visible(parameters.impute_mean_field(rows))
    error = np.mean(np.nan_to_num(reconstruction - rows) ** 2)
    print_record({"updates": update_count, "reconstruction error": error})
