"""The conversion of row probabilities to frequencies, which set the weight of a fit's prior."""

import numpy as np

_MAX_TOTAL_PROBABILITY = 1.01  # allows for rounded probabilities
#: Heuristic: the default priors barely bias a fit to this many observations.
_SUFFICIENT_OBSERVATION_COUNT = 1000
#: Ratios to the smallest probability that are this close to integers are a histogram's counts.
_COUNT_TOLERANCE = 1e-3
_MAX_TOTAL_COUNT = 1e9  # float64 rounding errors stay far below `_COUNT_TOLERANCE`


def convert_probabilities(weights: np.ndarray) -> np.ndarray:
    """Return `weights`, scaled to frequencies if they sum to at most 1.

    The rarest row of a histogram was observed at least once, so it gets the frequency 1. Importance
    weights can be arbitrarily small, so unless that gives integers, the total is limited to the
    number of positive weights or `_SUFFICIENT_OBSERVATION_COUNT`, whichever is larger. Kish's
    effective sample size does not suit a histogram: it is near 1 if one state dominates.
    """
    if weights.sum() > _MAX_TOTAL_PROBABILITY:
        return weights
    probabilities = weights / weights.sum()
    positive_probabilities = probabilities[probabilities > 0]
    min_probability = positive_probabilities.min()
    if min_probability * _MAX_TOTAL_COUNT >= 1:
        ratios = probabilities / min_probability
        counts = np.round(ratios)
        if np.abs(ratios - counts).max() <= _COUNT_TOLERANCE:
            return counts
    max_total = max(len(positive_probabilities), _SUFFICIENT_OBSERVATION_COUNT)
    return probabilities / max(min_probability, 1 / max_total)
