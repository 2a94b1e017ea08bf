"""Exact sums of coefficients whose magnitudes differ by more than float64 resolves."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class PrecisionConfig:
    """When plain float64 sums suffice. The bounds keep their error near 1e-7 or below."""

    #: The largest magnitude relative to the small ones.
    max_dynamic_range: float = 2.0**26
    #: Larger sums may hide small differences between large coefficients, such as 1e15 + 3.
    max_total: float = 2.0**30
    #: Integer sums up to this stay exact under the repeated halving of graph reduction.
    max_integer_total: float = 2.0**44
    #: The bits of a sum within one part, which leaves room for a division by 4.
    exact_bit_count: int = 50
    #: The small magnitude is the minimum of about this many coefficients.
    sample_size: int = 1000


PRECISION = PrecisionConfig()


class Magnitudes(NamedTuple):
    """Statistics of the absolute values of nonzero coefficients."""

    #: The minimum of a regular sample, so that a few tiny values among very many do not count.
    small: float
    maximum: float
    total: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> Magnitudes:
        magnitudes = np.abs(values)
        sample = magnitudes[:: 1 + len(values) // PRECISION.sample_size]
        small = float(sample[sample > 0].min(initial=math.inf))
        return cls(small, float(magnitudes.max(initial=0)), float(magnitudes.sum()))


def is_well_conditioned(values: np.ndarray) -> bool:
    """Return whether rounding in a signed sum of `values` is negligible beside each of them."""
    small, maximum, total = Magnitudes.from_values(values)
    if total < PRECISION.max_total and maximum < PRECISION.max_dynamic_range * small:
        return True
    return total < PRECISION.max_integer_total and np.array_equal(values, np.rint(values))


def split_values(values: np.ndarray) -> list[np.ndarray]:
    """Return parts that sum exactly to `values`, from the leading bits to the trailing ones.

    Every signed sum within one part is exact, except in the last part, which is well-conditioned.
    """
    bit_count = PRECISION.exact_bit_count - len(values).bit_length()
    parts = []
    while not is_well_conditioned(values):
        _, exponent = math.frexp(np.abs(values).max())
        step = max(math.ldexp(1, exponent - bit_count), math.ulp(0))
        parts.append(np.rint(values / step) * step)
        values = values - parts[-1]
    return [*parts, values]
