"""The constants and arrays of the centered RMSprop optimizer, shared by Numba and torch."""

from typing import NamedTuple

import numpy as np

from conca.kernels.boltzmann.arrays import SparseBuffer

RMSPROP_DECAY = 0.995
RMSPROP_EPSILON = 5e-4
#: Added to squared gradients, so that the second moments of idle entries never become denormal.
SECOND_MOMENT_FLOOR = 1e-20
#: Rate of the moving average of unit means that centers the gradient.
CENTERING_RATE = 0.05
#: Upper bound on a standardized Gaussian unit's precision. Chains stop mixing at higher values.
MAX_PRECISION = 400.0

#: Row and column indices of `OptimizerState.penalties`.
WEIGHT_PENALTIES = 0
COUPLING_PENALTIES = 1
L2_PENALTY = 0
SPARSITY_PENALTY = 1


class LayerOptimizerState(NamedTuple):
    """Optimizer state with one entry per unit of a layer."""

    center: np.ndarray  # moving average of the positive-phase means
    center_error: np.ndarray  # the current positive-phase mean minus `center`
    bias_gradient: np.ndarray
    second_moments: np.ndarray  # moving average of the squared bias gradient
    centered_rows: np.ndarray  # positive rows, then negative rows, minus `center`; packed


class MatrixOptimizerState(NamedTuple):
    """Optimizer state with one entry per weight or coupling."""

    values: np.ndarray  # the parameters in float32, never packed
    gradient: np.ndarray
    second_moments: np.ndarray
    trainable_mask: np.ndarray  # uint8; zero rows if all entries are trainable


class OptimizerState(NamedTuple):
    """All arrays that a gradient update reads or writes, apart from the network and the chains."""

    visible: LayerOptimizerState
    hidden: LayerOptimizerState
    weights: MatrixOptimizerState
    couplings: MatrixOptimizerState
    precision_gradient: np.ndarray
    precision_second_moments: np.ndarray
    scratch: np.ndarray  # `LANES // 2` rows as wide as the wider layer
    #: The transposed visible states of both phases, scaled by ±1 / batch size.
    visible_columns: SparseBuffer
    #: Shape (2, 2): for weights and couplings, the coefficients of ½ w² and of ½ log(1 + 2|w|).
    #: The log penalty zeroes small entries as L1 does, but hardly shrinks large ones.
    penalties: np.ndarray
