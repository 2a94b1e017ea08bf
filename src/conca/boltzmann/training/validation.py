"""Evaluation of the training and validation log-likelihood during a fit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.costs import estimate_gibbs_step_cost
from conca.boltzmann.inference.likelihood import bracket_log_z, compute_log_marginals
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.training.mode_weights import add_mode_samples
from conca.runtime.cost_model import COST_MODEL
from conca.runtime.executor import Executor


@dataclass(frozen=True)
class EvaluationConfig:
    """Heuristic effort of one evaluation."""

    #: The fraction of the fit's cost for estimating log Z, and again for marginalization.
    cost_fraction: float = 0.02
    log_z_chain_count: int = 32
    min_log_z_step_count: int = 100
    #: AIS over the missing values of each row.
    marginal_step_count: int = 20
    min_marginal_chain_count: int = 4
    max_marginal_chain_count: int = 32


EVALUATION_CONFIG = EvaluationConfig()


class Evaluation(NamedTuple):
    """Conservative mean log-likelihoods, and the Monte Carlo standard error of `validation`."""

    training: float
    validation: float
    stderr: float


def evaluate_parameters(
    parameters: RBMParameters,
    dataset: Dataset,
    fit_cost: float,
    rng: np.random.Generator,
    executor: Executor,
) -> Evaluation:
    """Score the validation rows and the training subsample, at a fraction of `fit_cost`."""
    config = EVALUATION_CONFIG
    cost_limit = config.cost_fraction * fit_cost
    chain_step_cost = estimate_gibbs_step_cost(parameters)
    parameters = add_mode_samples(parameters, dataset, rng, step_count=0)

    ais_step_cost = config.log_z_chain_count * chain_step_cost + COST_MODEL.ais_step_overhead
    step_count = max(config.min_log_z_step_count, int(cost_limit / (2 * ais_step_cost)))
    log_z = bracket_log_z(
        parameters, dataset.validation_rows, config.log_z_chain_count, step_count, rng, executor
    )

    row_count = len(dataset.validation_rows) + len(dataset.training_subsample)
    affordable_count = cost_limit / row_count / chain_step_cost / config.marginal_step_count
    chain_count = int(
        np.clip(affordable_count, config.min_marginal_chain_count, config.max_marginal_chain_count)
    )

    def marginalize_rows(rows: np.ndarray) -> np.ndarray:
        return compute_log_marginals(parameters, rows, chain_count, config.marginal_step_count, rng)

    # Two runs on the validation rows measure the Monte Carlo error of the marginalization.
    first_run = marginalize_rows(dataset.validation_rows)
    second_run = marginalize_rows(dataset.validation_rows)
    marginal_stderr = np.linalg.norm(first_run - second_run) / (2 * len(first_run))
    validation = log_z.to_likelihood(np.mean([first_run, second_run]))
    training = log_z.to_likelihood(marginalize_rows(dataset.training_subsample).mean())
    return Evaluation(
        training=float(training.conservative),
        validation=float(validation.conservative),
        stderr=math.hypot(validation.stderr, marginal_stderr),
    )
