"""The likelihood-ratio test of independence in a contingency table."""

import math
from typing import NamedTuple

import numpy as np

#: The inverse of the family-wise error rate, with Bonferroni's correction. It is heuristic.
INVERSE_ERROR_RATE = 1000


class GTest(NamedTuple):
    """Twice a log likelihood ratio, which is chi-squared under the null hypothesis."""

    statistic: float
    degrees_of_freedom: int

    def is_significant(self, test_count: int) -> bool:
        """Test the statistic against the chi-squared tail bound of Laurent and Massart (2000)."""
        log_inverse_level = math.log(INVERSE_ERROR_RATE * test_count)
        deviation = 2 * math.sqrt(self.degrees_of_freedom * log_inverse_level)
        return self.statistic > self.degrees_of_freedom + deviation + 2 * log_inverse_level


def run_g_test(table: np.ndarray) -> GTest:
    """Test the rows and columns of the contingency `table` for independence."""
    row_sums = table.sum(axis=1)
    column_sums = table.sum(axis=0)
    is_observed = table > 0
    ratios = table[is_observed] / np.outer(row_sums, column_sums)[is_observed] * row_sums.sum()
    row_degrees = max(0, int(np.count_nonzero(row_sums)) - 1)
    column_degrees = max(0, int(np.count_nonzero(column_sums)) - 1)
    return GTest(2 * float(table[is_observed] @ np.log(ratios)), row_degrees * column_degrees)
