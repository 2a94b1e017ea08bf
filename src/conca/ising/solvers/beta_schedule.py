"""The schedule arguments of dwave-samplers: their validation, and their temperatures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_choice, check_integer

SCHEDULE_TYPES = ("linear", "geometric", "custom")
_DEFAULT_SWEEP_COUNT = 1000
_TIMED_STEP_COUNT = 10**6  # approximates a continuous schedule when a time limit sets the length
_MIN_SCALED_BETA = 1e-25  # replaces beta = 0, in units of 1 / maximum absolute weight


@dataclass(frozen=True)
class ScheduleOptions:
    """The validated schedule arguments of `DimodSampler.sample`."""

    beta_range: Sequence[float] | None
    schedule_type: str | None
    custom_betas: np.ndarray | None
    sweeps_per_beta: int
    #: None if a time limit sets the length of a read.
    sweep_count: int | None

    @classmethod
    def from_arguments(
        cls,
        beta_range: Any,
        beta_schedule: Any,
        beta_schedule_type: Any,
        num_sweeps: Any,
        num_sweeps_per_beta: Any,
        *,
        has_time_limit: bool,
    ) -> ScheduleOptions:
        """Validate the arguments of the same names, and their consistency."""
        sweeps_per_beta = check_integer("num_sweeps_per_beta", num_sweeps_per_beta)
        if beta_schedule_type is not None:
            check_choice("beta_schedule_type", beta_schedule_type, SCHEDULE_TYPES)
        if beta_range is not None and len(_parse_betas("beta_range", beta_range)) != 2:
            raise ParameterError(
                "beta_range", f"must be a pair (first beta, last beta), got {beta_range!r:.60}"
            )
        custom_betas = None
        if beta_schedule is None:
            _check_interpolation(beta_range, beta_schedule_type)
        else:
            custom_betas = _parse_custom_betas(beta_schedule, beta_schedule_type, beta_range)
        sweep_count = _resolve_sweep_count(
            num_sweeps, custom_betas, sweeps_per_beta, has_time_limit=has_time_limit
        )
        return cls(beta_range, beta_schedule_type, custom_betas, sweeps_per_beta, sweep_count)

    @property
    def has_explicit_betas(self) -> bool:
        """Whether the caller chose the temperatures. Otherwise they are estimated."""
        return self.beta_range is not None or self.custom_betas is not None

    def compute_temperatures(self, fractions: np.ndarray, weight_scale: float) -> np.ndarray:
        """Return the piecewise constant temperatures at `fractions` of a read, from 0 to 1."""
        step_count = _TIMED_STEP_COUNT
        if self.sweep_count:
            step_count = self.sweep_count // self.sweeps_per_beta
        steps = np.ceil(fractions * step_count - 1e-6).astype(np.int64).clip(1, step_count) - 1
        if self.custom_betas is not None:
            betas = self.custom_betas[steps]
        else:
            assert self.beta_range is not None
            first_beta, last_beta = self.beta_range
            progress = steps / (step_count - 1) if step_count > 1 else np.ones(len(steps))
            if self.schedule_type == "linear":
                betas = first_beta + (last_beta - first_beta) * progress
            else:
                betas = first_beta * (last_beta / first_beta) ** progress
        return 1 / np.maximum(betas, _MIN_SCALED_BETA / weight_scale)


def _parse_betas(name: str, values: Any) -> np.ndarray:
    try:
        betas = np.array(values, np.float64)
    except TypeError, ValueError:
        betas = np.array(math.nan)
    if betas.ndim != 1 or not (betas >= 0).all():
        raise ParameterError(
            name, f"must be a sequence of non-negative numbers, got {values!r:.60}"
        )
    return betas


def _check_interpolation(beta_range: Sequence[float] | None, schedule_type: str | None) -> None:
    if schedule_type == "custom":
        raise ParameterError("beta_schedule_type", "is 'custom', which requires a beta_schedule")
    if beta_range is None:
        return
    if not np.isfinite(beta_range).all() or (schedule_type != "linear" and min(beta_range) <= 0):
        raise ParameterError(
            "beta_range",
            f"must be finite, and positive for a geometric schedule, got {beta_range!r}",
        )


def _parse_custom_betas(
    beta_schedule: Any, schedule_type: str | None, beta_range: Sequence[float] | None
) -> np.ndarray:
    betas = _parse_betas("beta_schedule", beta_schedule)
    if schedule_type not in (None, "custom"):
        raise ParameterError(
            "beta_schedule_type", f"must be 'custom' with a beta_schedule, got {schedule_type!r}"
        )
    endpoints = [*betas[:1].tolist(), *betas[-1:].tolist()]
    if beta_range is not None and list(beta_range) != endpoints:
        raise ParameterError(
            "beta_range",
            f"is {beta_range!r}, but beta_schedule has the endpoints {endpoints}: omit beta_range",
        )
    return betas


def _resolve_sweep_count(
    num_sweeps: Any, custom_betas: np.ndarray | None, sweeps_per_beta: int, *, has_time_limit: bool
) -> int | None:
    sweep_count = None if num_sweeps is None else check_integer("num_sweeps", num_sweeps, minimum=0)
    if custom_betas is not None:
        expected_count = len(custom_betas) * sweeps_per_beta
        if sweep_count not in (None, expected_count):
            raise ParameterError(
                "num_sweeps",
                f"is {sweep_count}, but beta_schedule implies {expected_count}: omit num_sweeps",
            )
        return expected_count
    if sweep_count is None:
        if has_time_limit:
            return None
        return max(1, _DEFAULT_SWEEP_COUNT // sweeps_per_beta) * sweeps_per_beta
    if sweep_count % sweeps_per_beta:
        raise ParameterError(
            "num_sweeps",
            f"must be a multiple of num_sweeps_per_beta={sweeps_per_beta}, got {sweep_count}",
        )
    return sweep_count
