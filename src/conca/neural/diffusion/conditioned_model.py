"""A diffusion model at zero noise, for `minimize`, `sample` and `log_partition`."""

import numpy as np
import torch
from torch import Tensor

from conca.inference.results import Samples
from conca.neural.density.importance import Proposal
from conca.neural.diffusion.sampling import ProductOfExperts
from conca.neural.ebm.importance_inference import ImportanceInference, convert_proposal
from conca.neural.inference.basin_hopping import BasinHopping
from conca.neural.inference.conditioned_model import EnergyChainFactory
from conca.neural.inference.cost_model import EvaluationCost, measure_cost
from conca.neural.inference.potential import Potential
from conca.neural.tensors import ensure_on_device

#: A heuristic cost of the likelihood of a score network. It determines only batch sizes.
LIKELIHOOD_COST = EvaluationCost(per_call=1e-4, per_row=1e-4)


class ConditionedDiffusion(ImportanceInference):
    """The energy of `product`, given the entries of `fixed_values` that are not NaN."""

    has_fixed_thinning = True

    def __init__(self, product: ProductOfExperts, fixed_values: Tensor) -> None:
        self._product = product
        if product.has_energy:
            starts = product.draw_starts(fixed_values)
            cost = measure_cost(product, fixed_values)
        else:
            starts = None
            cost = LIKELIHOOD_COST
        super().__init__(Potential(product, fixed_values, starts, cost))

    def to_device(self, device: torch.device) -> ConditionedDiffusion:
        """Return a copy that computes on `device`."""
        fixed_values = self.potential.fixed_values.to(device)
        return ConditionedDiffusion(ensure_on_device(self._product, device), fixed_values)

    def _create_proposal(self) -> Proposal | None:
        if len(self._product.experts) > 1:
            return None
        (expert,) = self._product.experts
        fixed_values = self.potential.fixed_values
        proposal = expert.create_proposal(expert.to_rows(fixed_values[None])[0])
        if proposal is None:
            return None
        # The energy includes the Jacobian of standardization, also that of the fixed variables.
        log_factor = -float(expert.standardizer.scale[~fixed_values.isnan()].log().sum())
        return convert_proposal(proposal, expert.standardizer, fixed_values, log_factor)

    def sample_directly(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> Samples | None:
        """Return samples by annealing or rejection, or None if only MCMC is accurate."""
        fixed_values = self.potential.fixed_values
        if temperature != 1 or self._product.should_use_mcmc(fixed_values):
            return self._sample_by_rejection(sample_count, temperature, rng)
        states = self._product.draw_samples(sample_count, fixed_values, self.create_generator(rng))
        return self.create_direct_samples(states)

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> EnergyChainFactory:
        """Adapt the Markov chains, which requires an energy."""
        self._product.require_energy()
        return super().run_warmup(temperature, transition, rng)

    def create_optimizer(self, method: str) -> BasinHopping:
        """Return the search for a minimum, which requires an energy."""
        self._product.require_energy()
        return super().create_optimizer(method)
