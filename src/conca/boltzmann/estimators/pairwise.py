"""Estimators whose state lists all units, visible first. Inference treats them as Ising models."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from conca.boltzmann.estimators.base import BaseBoltzmannEstimator
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.pseudo_likelihood import PairwiseTerms
from conca.boltzmann.units import BINARY, VisibleUnits
from conca.inference.protocols import ConditionedModel
from conca.ising.model import Ising


class BasePairwiseEstimator(BaseBoltzmannEstimator):
    """A model of 0/1 units x with the energy -biases·x - ½ xᵀ couplings x.

    States are coded as -1 and +1 if the training data was, and otherwise as 0 and 1.
    """

    @abstractmethod
    def _get_pairwise_terms(self) -> PairwiseTerms:
        """Return the couplings and biases of all units."""

    def _append_latent_units(self, latent_count: int) -> VisibleUnits:
        """Return the observed units followed by `latent_count` unscaled binary units."""
        units = self.units_
        return VisibleUnits(
            np.full(len(units) + latent_count, BINARY),
            np.append(units.location, np.zeros(latent_count)),
            np.append(units.scale, np.ones(latent_count)),
        )

    def _convert_to_rbm(self, terms: PairwiseTerms, is_marginalized: np.ndarray) -> RBMParameters:
        """Build the RBM whose hidden layer is the mutually uncoupled units in `is_marginalized`."""
        is_visible = ~is_marginalized
        visible_couplings = terms.couplings[np.ix_(is_visible, is_visible)]
        return RBMParameters(
            self._append_latent_units(is_visible.sum() - len(self.units_)),
            weights=terms.couplings[np.ix_(is_visible, is_marginalized)],
            visible_bias=terms.biases[is_visible],
            hidden_bias=terms.biases[is_marginalized],
            couplings=visible_couplings if visible_couplings.any() else None,
        )

    def to_ising(self) -> Ising:
        """Convert the model to an Ising model with the same energy.

        Returns
        -------
        Ising
            A model over all units, visible first, whose `J` and `h` have dimod's sign.
        """
        check_is_fitted(self)
        couplings, biases = self._get_pairwise_terms()
        model = Ising.from_qubo(-np.triu(couplings, 1) - np.diag(biases))
        has_spin_coding = (self.units_.location == -1).all() and (self.units_.scale == 2).all()
        return Ising(model.J, model.h, model.offset) if has_spin_coding else model

    def energy(self, states: ArrayLike) -> np.ndarray | float:
        """Compute the joint energy.

        Parameters
        ----------
        states : array-like of shape (n_samples, unit_count) or (unit_count,)
            States of all units, visible first.

        Returns
        -------
        ndarray of shape (n_samples,), or float for a single state
        """
        return self.to_ising().energy(states)

    def condition_on(self, given: Any = None) -> ConditionedModel:
        """Return the joint energy over the units that `given` leaves free."""
        return self.to_ising().condition_on(given)


def to_pairwise_terms(parameters: RBMParameters, is_marginalized: np.ndarray) -> PairwiseTerms:
    """Invert `BasePairwiseEstimator._convert_to_rbm`."""
    is_visible = ~is_marginalized
    unit_count = len(is_marginalized)
    biases = np.empty(unit_count)
    biases[is_visible] = parameters.visible_bias
    biases[is_marginalized] = parameters.hidden_bias
    couplings = np.zeros((unit_count, unit_count))
    couplings[np.ix_(is_visible, is_marginalized)] = parameters.weights
    couplings[np.ix_(is_marginalized, is_visible)] = parameters.weights.T
    if parameters.couplings is not None:
        couplings[np.ix_(is_visible, is_visible)] = parameters.couplings
    return PairwiseTerms(couplings, biases)
