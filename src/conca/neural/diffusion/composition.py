"""Sampling and composition, which a `Diffusion` and a product of them share."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from conca import api
from conca.inference.conditioning import parse_given
from conca.neural.diffusion.conditioned_model import ConditionedDiffusion
from conca.neural.diffusion.sampling import ProductOfExperts
from conca.neural.inference.energy import Energy
from conca.neural.tensors import as_array
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout
from conca.utils.random import Seed, create_rng, create_torch_generator
from conca.utils.validation import check_choice, check_integer

MAX_LEVEL_COUNT = 10**6


class DiffusionMixin:
    """The methods of a model whose density is that of a `ProductOfExperts`."""

    layout_: DataLayout
    random_state: Seed

    def _get_product(self) -> ProductOfExperts:
        raise NotImplementedError

    def energy(self, X: Data, noise: float = 0.0) -> ArrayOrTensor:
        """Return the energy of each row of `X` at the noise level `noise`."""
        raise NotImplementedError

    def _select_sample_labels(
        self, y: Any, sample_count: int, has_fixed_values: bool, seed: Seed
    ) -> Tensor | None:
        """Return the class index of each sample, or None to sample the unconditional model."""
        if y is not None:
            raise ValueError(f"y={y!r} requires a Diffusion that was fitted with labels in y")
        return None

    def _select_class(self, index: int) -> DiffusionMixin:
        """Return the model of the class at `index`."""
        raise NotImplementedError

    def _parse_fixed_values(self, given: Any) -> Tensor:
        """Return `given` as a full state, with NaN for the free variables."""
        reference_state = self._get_product().reference_state
        has_names = isinstance(given, Mapping) and any(isinstance(key, str) for key in given)
        names = self.layout_.columns if has_names else None
        if isinstance(given, Tensor):
            given = as_array(given)
        fixed_values = parse_given(given, tuple(reference_state.shape), names)
        return torch.from_numpy(fixed_values).to(reference_state)

    def condition_on(self, given: Any = None) -> ConditionedDiffusion:
        """Return the model over the variables that `given` leaves free."""
        return ConditionedDiffusion(self._get_product(), self._parse_fixed_values(given))

    def sample(
        self,
        n: int = 1,
        *,
        y: Any = None,
        given: Any = None,
        seed: Seed = None,
        method: str = "auto",
        n_levels: int | None = None,
    ) -> ArrayOrTensor:
        """Draw new examples.

        Parameters
        ----------
        n : int, default 1
            Number of examples.
        y : label or array-like of shape (n,), optional
            For a model that was fitted with labels, the class of all examples or of each one. By
            default, classes occur with their frequencies in the training data.
        given : mapping or array-like, optional
            Fixed variables: a mapping from index or column name to value, or a state with NaN for
            the free variables.
        seed : int or generator, optional
            The default is `random_state`.
        method : {"auto", "ode", "langevin", "chains"}, default "auto"
            "ode" and "langevin" anneal the noise level. "chains" runs the Markov chains of
            `conca.sample` on the energy at zero noise. With `given` or composed models, "auto"
            selects "chains" if the energy is normalized, and otherwise "langevin". Without them,
            it selects "langevin" for images and "ode" for other data.
        n_levels : int, optional
            Number of noise levels of "ode" and "langevin". The default depends on the noise range.

        Returns
        -------
        ndarray or Tensor of shape (n, *example_shape)
            In the container and the floating-point dtype of `X` in `fit`.
        """
        sample_count = check_integer("n", n, maximum=api.MAX_SAMPLE_COUNT)
        check_choice("method", method, ("auto", "ode", "langevin", "chains"))
        if n_levels is not None:
            n_levels = check_integer("n_levels", n_levels, minimum=2, maximum=MAX_LEVEL_COUNT)
        fixed_values = self._parse_fixed_values(given)
        seed = self.random_state if seed is None else seed

        has_fixed_values = not fixed_values.isnan().all()
        labels = self._select_sample_labels(y, sample_count, has_fixed_values, seed)
        if labels is None:
            states = self._draw_states(sample_count, fixed_values, seed, method, n_levels)
            return self.layout_.restore_container(states)
        rng = create_rng(seed)
        states = fixed_values.new_empty(sample_count, *fixed_values.shape)
        for index in labels.unique().tolist():
            rows = (labels == index).nonzero()[:, 0].to(states.device)
            model = self._select_class(index)
            states[rows] = model._draw_states(len(rows), fixed_values, rng, method, n_levels).to(
                states
            )
        return self.layout_.restore_container(states)

    def _draw_states(
        self,
        sample_count: int,
        fixed_values: Tensor,
        seed: Seed,
        method: str,
        level_count: int | None,
    ) -> Tensor:
        product = self._get_product()
        should_use_mcmc = product.should_use_mcmc(fixed_values)
        if method == "chains" or (method == "auto" and should_use_mcmc):
            # In `api.sample`, "auto" permits tempering, but anneals unless `should_use_mcmc`.
            mcmc_method = "auto" if should_use_mcmc else "chains"
            samples = api.sample(
                self, sample_count, given=fixed_values, seed=seed, method=mcmc_method
            )
            return torch.as_tensor(samples.states)
        generator = create_torch_generator(seed, fixed_values.device)
        return product.draw_samples(sample_count, fixed_values, generator, method, level_count)

    def as_energy(self) -> Energy:
        """Return the energy at zero noise, which can be scaled and added to other energies.

        Returns
        -------
        Energy
        """
        product = self._get_product()
        product.require_energy()
        starts = product.draw_starts(self._parse_fixed_values(None))
        return Energy(product, self.layout_.shape, dtype=starts.dtype, start=starts)

    def compose(self, *others: DiffusionMixin) -> Product:
        """Return the product of the densities, whose samples are likely under every model.

        Parameters
        ----------
        *others : Diffusion or Product
            Fitted models with the same shape and columns as this one.

        Returns
        -------
        Product
            A model with `sample`, `energy`, `as_energy` and `compose`.
        """
        return Product(self, *others)


class Product(DiffusionMixin):
    """The product of the densities of fitted `Diffusion` models, as returned by `compose`."""

    def __init__(self, *models: DiffusionMixin) -> None:
        if len(models) < 2 or not all(isinstance(model, DiffusionMixin) for model in models):
            type_names = ", ".join(type(model).__name__ for model in models)
            raise ValueError(
                f"compose requires at least 2 fitted Diffusion models, got {type_names}: "
                "for other models, add the results of as_energy()"
            )
        experts = [expert for model in models for expert in model._get_product().experts]
        _check_equal("shape", {model.layout_.shape for model in models})
        _check_equal("columns", {model.layout_.columns for model in models} - {None})
        self._product = ProductOfExperts(experts)
        self.layout_ = models[0].layout_
        self.random_state = models[0].random_state
        # Shallow copies keep the current modules if the originals are fitted again.
        self._models = [copy.copy(model) for model in models]

    def _get_product(self) -> ProductOfExperts:
        return self._product

    def energy(self, X: Data, noise: float = 0.0) -> ArrayOrTensor:
        """Return the sum of the models' energies, with the parameters of `Diffusion.energy`."""
        energies: list[Any] = [model.energy(X, noise) for model in self._models]
        return sum(energies[1:], energies[0])


def _check_equal(name: str, values: set[Any]) -> None:
    if len(values) > 1:
        raise ValueError(f"cannot compose models that differ in {name}: {sorted(values)}")
