"""The final comparison of a trained model with a simpler one, on the validation rows."""

import math

from torch import Tensor

from conca.neural.training import distributed

#: Standard errors by which a network must improve the held-out likelihood of its starting point.
DEFAULT_MARGIN = 1.0
#: The margin over a baseline that, if selected, is also fitted to the validation rows.
REFIT_MARGIN = 2.0
#: Training that starts from a mixture ensemble stops after this many steps without improvement.
MAX_STALLED_STEPS = 300


def is_improvement(gains: Tensor, margin: float = DEFAULT_MARGIN) -> bool:
    """Whether the mean of the log-likelihood `gains` of rows exceeds `margin` standard errors."""
    if len(gains) < 2:
        return False
    standard_error = gains.std() / math.sqrt(len(gains))
    return distributed.broadcast_value(bool(gains.mean() > margin * standard_error))
