"""`Energy`: any batched PyTorch function as a model."""

import contextlib
import functools
import itertools
import math
import numbers
import warnings
from collections.abc import Sequence
from types import MethodType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from conca.inference.conditioning import parse_given
from conca.neural.inference.bounds import Bounds, BoundsLike
from conca.neural.inference.conditioned_model import ConditionedPotential
from conca.neural.inference.cost_model import PROBE_ROW_COUNT, measure_cost
from conca.neural.inference.potential import Potential
from conca.neural.inference.precision import is_float64_forced
from conca.neural.inference.support import evaluate_within_support, is_validation_error
from conca.neural.tensors import (
    EnergyFunction,
    as_array,
    as_tensor,
    ensure_on_device,
    use_eval_mode,
)
from conca.runtime.devices import resolve_device
from conca.utils.validation import check_finite, check_integer, check_limit

MAX_VARIABLE_COUNT = 2**20

#: The value of each variable in a trial call. It avoids the common singularities at 0 and 1.
PROBE_VALUE = 0.5


class Energy:
    """A model whose energy is a differentiable PyTorch function.

    Energies can be added and scaled: `a + b` is a product of experts, and `2 * a` is `a` at half
    the temperature.

    Parameters
    ----------
    fn : callable
        Maps a tensor of shape (n, *shape) to n energies. A module runs in evaluation mode. A state
        that a `torch.distributions` object rejects, as a value or a parameter, has infinite energy.
    shape : int or tuple of int
        The shape of one state, with at most 1,048,576 elements.
    bounds : tuple of (lower, upper), optional
        The limits of the variables, each a number, an array that broadcasts to `shape`, or None.
        Inference runs in unconstrained variables, and reports states and log Z in those of `fn`.
    dtype : torch.dtype, optional
        The floating-point type of the states. By default it is inferred from `fn`. `sample` and
        `log_partition` compute in float64 if float32 cannot resolve the energy differences.
    device : torch.device or str, optional
        The device of the states. By default it is inferred from `fn`.
    start : array-like or Tensor of shape `shape` or (k, *shape), optional
        States around which the search for modes begins. Pass it if the energy is finite only in
        some region, or has modes farther than about 1,000 from the origin.
    compile : bool, default=False
        Whether to pass `fn` through `torch.compile`. If that fails, `fn` runs uncompiled.
    """

    def __init__(
        self,
        fn: EnergyFunction,
        shape: int | Sequence[int],
        bounds: BoundsLike | None = None,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        start: ArrayLike | Tensor | None = None,
        compile: bool = False,
    ) -> None:
        if not callable(fn):
            raise ValueError(f"fn must be a function of a batch of states, got {fn!r}")
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise ValueError(f"dtype must be a floating type such as torch.float64, got {dtype!r}")
        self.fn = fn
        self.shape = _validate_shape(shape)
        self.bounds = None if bounds is None else Bounds.from_argument(bounds, self.shape)
        self.dtype = dtype
        self.device = device
        self.start = None if start is None else self._validate_start(start)
        self._compiled_fn = _CompiledFunction(fn) if compile else None
        self._has_rejected_states = False

    def __repr__(self) -> str:
        return f"Energy({getattr(self.fn, '__name__', type(self.fn).__name__)}, {self.shape})"

    def __call__(self, states: Tensor) -> Tensor:
        """Evaluate a batch that already has the shape, dtype and device of this energy."""
        if self._compiled_fn is not None and not is_float64_forced():
            try:
                return self._evaluate_function(self._compiled_fn, states)
            except torch._dynamo.exc.TorchDynamoException as error:
                warnings.warn(f"torch.compile failed, so fn runs uncompiled: {error}", stacklevel=2)
                self._compiled_fn = None
            except ValueError as error:
                if not is_validation_error(error):
                    raise
        return self._evaluate_uncompiled(states)

    def energy(self, states: ArrayLike | Tensor) -> np.ndarray | Tensor:
        """Compute the energy of each state.

        Parameters
        ----------
        states : array-like or Tensor of shape `shape` or (n, *shape)

        Returns
        -------
        ndarray or Tensor of shape (n,)
            A differentiable tensor if `states` is a tensor, and otherwise an array. It is infinite
            outside `bounds`.
        """
        batch = self._as_batch("states", states)
        batch = batch.to(self._infer_reference_tensor(batch))
        if isinstance(states, Tensor):
            return self._evaluate_within_bounds(batch)
        with torch.no_grad():
            return as_array(self._evaluate_within_bounds(batch))

    def condition_on(self, given: Any = None) -> ConditionedEnergy:
        """Return the model over the variables that `given` leaves free."""
        if torch.is_inference_mode_enabled():
            raise ValueError(
                "minimize, sample and log_partition require gradients: "
                "call them outside torch.inference_mode()"
            )
        reference_tensor = self._infer_reference_tensor(given)
        fixed_array = parse_given(
            as_array(given) if isinstance(given, Tensor) else given, self.shape
        )
        precise_values = torch.from_numpy(fixed_array)
        fixed_values = precise_values.to(reference_tensor)
        if self.bounds is not None:
            self.bounds.check_states("given", fixed_values)
        probe_state = self._get_probe_state().to(fixed_values)
        cost = measure_cost(self._evaluate_uncompiled, fixed_values, probe_state)
        potential = Potential(self, fixed_values, self.start, cost, self.bounds, precise_values)
        return ConditionedEnergy(self, potential)

    def to(self, device: torch.device | str) -> Energy:
        """Return this energy on a device, leaving the original unchanged.

        Parameters
        ----------
        device : torch.device or str
            A module is copied to it. A plain function receives its states there, so any tensors
            that it captures must be there already.

        Returns
        -------
        Energy
        """
        target_device = resolve_device(device) or torch.device("cpu")
        return Energy(
            _move_function(self.fn, target_device),
            self.shape,
            self.bounds,
            dtype=self.dtype,
            device=target_device,
            start=self.start,
            compile=self._compiled_fn is not None,
        )

    def __add__(self, other: Energy | float) -> Energy:
        if isinstance(other, numbers.Real):  # The built-in sum() starts from 0.
            offset = check_finite("the offset of an energy", other)
            return _combine_energies([_Term(1, self)], offset)
        if not isinstance(other, Energy):
            return NotImplemented
        if other.shape != self.shape:
            raise ValueError(f"cannot add energies of shapes {self.shape} and {other.shape}")
        return _combine_energies([_Term(1, self), _Term(1, other)])

    def __mul__(self, factor: float) -> Energy:
        return _combine_energies([_Term(check_finite("the factor of an energy", factor), self)])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Energy:
        return self * -1

    def __sub__(self, other: Energy | float) -> Energy:
        return self + -other

    def __truediv__(self, divisor: float) -> Energy:
        if check_finite("the divisor of an energy", divisor) == 0:
            raise ValueError(f"the divisor of an energy must not be zero, got {divisor!r}")
        return self * (1 / divisor)

    def _as_batch(self, name: str, states: ArrayLike | Tensor) -> Tensor:
        tensor = as_tensor(name, states)
        if tensor.shape == self.shape:
            return tensor[None]
        if tensor.shape[1:] != self.shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, "
                f"expected one state of shape {self.shape} or a batch of such states"
            )
        return tensor

    def _validate_start(self, start: ArrayLike | Tensor) -> Tensor:
        states = self._as_batch("start", start).detach().clone()
        if len(states) == 0:
            raise ValueError(f"start has shape {tuple(states.shape)}, expected at least one state")
        is_finite = states.isfinite()
        if not is_finite.all():
            raise ValueError(f"start must be finite, but contains {states[~is_finite][0].item()}")
        if self.bounds is not None:
            self.bounds.check_states("start", states)
        return states

    def _get_probe_state(self) -> Tensor:
        """Return a state within the bounds, for trial calls."""
        if self.start is not None:
            return self.start[0]
        state = torch.full(self.shape, PROBE_VALUE)
        if self.bounds is None:
            return state
        is_bounded = self.bounds.lower.isfinite() | self.bounds.upper.isfinite()
        return self.bounds.get_interior_state().where(is_bounded, PROBE_VALUE)

    def _evaluate_within_bounds(self, states: Tensor) -> Tensor:
        if self.bounds is None:
            return self(states)
        is_outside = self.bounds.is_outside(states)
        energies = self(torch.where(is_outside, self._get_probe_state().to(states), states))
        return energies.masked_fill(is_outside.flatten(1).any(1), math.inf)

    def _evaluate_uncompiled(self, states: Tensor) -> Tensor:
        if not self._has_rejected_states:
            try:
                return self._evaluate_function(self.fn, states)
            except ValueError as error:
                if not is_validation_error(error):
                    raise
                # Intercepting the checks slows every operation, so it begins at the first failure.
                self._has_rejected_states = True
        return evaluate_within_support(functools.partial(self._evaluate_function, self.fn), states)

    def _evaluate_function(self, function: EnergyFunction, states: Tensor) -> Tensor:
        """Call `fn` or its compiled form in evaluation mode, and return a vector of energies."""
        with use_eval_mode(self.fn) if isinstance(self.fn, nn.Module) else contextlib.nullcontext():
            energies = function(states)
        if not isinstance(energies, Tensor) or energies.numel() != len(states):
            actual = tuple(energies.shape) if isinstance(energies, Tensor) else type(energies)
            raise ValueError(
                "fn must return a tensor of one energy per state, but returned "
                f"{actual} for a batch of shape {tuple(states.shape)}: "
                "sum over every axis except the first"
            )
        return energies if energies.dim() == 1 else energies.reshape(-1)

    def _infer_reference_tensor(self, user_input: object = None) -> Tensor:
        """Return an empty tensor with the first dtype and device in which a trial call succeeds."""
        state = self._get_probe_state()
        errors = []
        for device, dtype in self._list_candidate_formats(user_input):
            states = torch.stack([state] * PROBE_ROW_COUNT).to(device, dtype).requires_grad_()
            try:
                with torch.enable_grad():
                    energies = self._evaluate_uncompiled(states)
            except (RuntimeError, IndexError, TypeError) as error:
                errors.append(error)
                continue
            if not energies.requires_grad:
                raise ValueError(
                    "the result of fn has no gradient: compute it from the argument with torch "
                    "operations, without detach(), no_grad() or NumPy; for a uniform density, "
                    "return 0 * x.sum(1) and pass bounds=(lower, upper)"
                )
            is_promoted = self.dtype is None and energies.dtype == torch.float64
            return states.new_empty(0, dtype=torch.float64 if is_promoted else dtype)
        location = f" on {self.device}, where all its tensors must be" if self.device else ""
        raise ValueError(
            f"fn fails on a batch of shape {(PROBE_ROW_COUNT, *self.shape)}{location}: {errors[0]}"
        )

    def _list_candidate_formats(
        self, user_input: object
    ) -> list[tuple[torch.device | str, torch.dtype]]:
        """List the pairs of device and dtype to try, unless the constructor has fixed them.

        The order is: the tensors of the module, `user_input`, `start`, and PyTorch's defaults.
        """
        owner = getattr(self.fn, "__self__", self.fn)
        sources = [user_input, self.start]
        if isinstance(owner, nn.Module):
            sources = [*owner.parameters(), *owner.buffers(), *sources]
        tensors = [
            source
            for source in sources
            if isinstance(source, Tensor) and source.is_floating_point()
        ]
        dtypes = [tensor.dtype for tensor in tensors] + [torch.get_default_dtype(), torch.float64]
        devices = [tensor.device for tensor in tensors] + [torch.get_default_device()]
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None:
            devices.append(accelerator)
        unique_devices = [self.device] if self.device else list(dict.fromkeys(devices))
        unique_dtypes = [self.dtype] if self.dtype else list(dict.fromkeys(dtypes))
        return list(itertools.product(unique_devices, unique_dtypes))


class ConditionedEnergy(ConditionedPotential):
    """An `Energy` with fixed values applied. `potential` evaluates `energy`."""

    def __init__(self, energy: Energy, potential: Potential) -> None:
        super().__init__(potential)
        self.energy = energy

    def to_device(self, device: torch.device) -> Self:
        """Return a copy on `device`, with the same estimated cost."""
        energy = self.energy.to(device)
        fixed_values = self.potential.fixed_values
        # A trial call raises a descriptive error if fn captures tensors on another device.
        energy.energy(fixed_values.nan_to_num(PROBE_VALUE))
        potential = Potential(
            energy,
            fixed_values.to(device),
            energy.start,
            self.potential.cost,
            energy.bounds,
            self.potential.precise_values,
        )
        return type(self)(energy, potential)


class _CompiledFunction:
    """`torch.compile(fn)`, which is pickled as `fn` and compiled again on loading."""

    def __init__(self, fn: EnergyFunction) -> None:
        self._fn = fn
        self._compiled_fn = torch.compile(fn, dynamic=True)

    def __call__(self, states: Tensor) -> Tensor:
        return self._compiled_fn(states)

    def __reduce__(self) -> tuple[type[Self], tuple[EnergyFunction]]:
        return type(self), (self._fn,)


class _Term(NamedTuple):
    coefficient: float
    energy: Energy


class _LinearCombination:
    """`offset` plus a weighted sum of energies, each evaluated in its own dtype and device."""

    def __init__(self, terms: Sequence[_Term], offset: float) -> None:
        self.terms = terms
        self.offset = offset
        self.reference_tensors = [term.energy._infer_reference_tensor() for term in terms]

    def __call__(self, states: Tensor) -> Tensor:
        summands = []
        for term, reference_tensor in zip(self.terms, self.reference_tensors, strict=True):
            energies = term.energy(states.to(reference_tensor)).to(states.device)
            summands.append(energies if term.coefficient == 1 else term.coefficient * energies)
        total = sum(summands[1:], start=summands[0])
        return total + self.offset if self.offset else total


def _combine_energies(terms: Sequence[_Term], offset: float = 0.0) -> Energy:
    """Create the `Energy` of one or two `terms`, in their common dtype and on the first device."""
    combination = _LinearCombination(terms, offset)
    first_reference = combination.reference_tensors[0]
    last_reference = combination.reference_tensors[-1]
    starts = [term.energy.start.cpu().double() for term in terms if term.energy.start is not None]
    start = torch.cat(starts) if starts else None
    bounds = _intersect_bounds([term.energy for term in terms])
    if bounds is not None and start is not None:
        start = start.clamp(bounds.lower, bounds.upper)
    return Energy(
        combination,
        terms[0].energy.shape,
        bounds,
        dtype=torch.promote_types(first_reference.dtype, last_reference.dtype),
        device=first_reference.device,
        start=start,
    )


def _intersect_bounds(energies: Sequence[Energy]) -> Bounds | None:
    boxes = [energy.bounds for energy in energies if energy.bounds is not None]
    if not boxes:
        return None
    lower_limits, upper_limits = zip(*boxes, strict=True)
    return Bounds(torch.stack(lower_limits).amax(0), torch.stack(upper_limits).amin(0))


def _move_function(fn: EnergyFunction, device: torch.device) -> EnergyFunction:
    """Return `fn` with the modules that it is known to use on `device`."""
    if isinstance(fn, nn.Module):
        return ensure_on_device(fn, device)
    if isinstance(fn, MethodType) and isinstance(fn.__self__, nn.Module):
        return MethodType(fn.__func__, ensure_on_device(fn.__self__, device))
    if isinstance(fn, _LinearCombination):
        terms = [_Term(term.coefficient, term.energy.to(device)) for term in fn.terms]
        return _LinearCombination(terms, fn.offset)
    return fn


def _validate_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    valid_shape = tuple(check_integer("each size in shape", size) for size in sizes)
    check_limit("the number of variables in shape", math.prod(valid_shape), MAX_VARIABLE_COUNT)
    return valid_shape
