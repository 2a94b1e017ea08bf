"""Estimation of a table's joint distribution from its parsed training rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.tables.distribution.constraint_search import find_constraints
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.contingency import ContingencyTables, Dependency
from conca.tables.distribution.gaussian_fitting import choose_coordinates, fit_gaussian
from conca.tables.distribution.joint import JointDistribution, use_one_blas_thread
from conca.tables.distribution.mixture_fitting import fit_mixture
from conca.tables.distribution.pool_fitting import ColumnValidation, create_prior_pool, fit_pool
from conca.tables.distribution.pooling import Pool
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.distribution.target_term import fit_target_term
from conca.tables.distribution.training import assemble_rbm, create_block_tasks
from conca.tables.schema.columns import ModeledColumn
from conca.tables.schema.table_schema import ParsedRows, TableSchema

_MAX_DEPENDENCY_COUNT = 12


class DistributionFit(NamedTuple):
    """The fitted distribution, and the intermediate results that its summary needs."""

    joint: JointDistribution
    #: The encoded training rows, including missing states.
    codes: np.ndarray
    validations: dict[int, ColumnValidation]
    dependencies: list[Dependency]


class _PoolMembers(NamedTuple):
    """A pool with prior weights, and for each split a pool of the terms on its training rows."""

    pool: Pool
    members: list[Pool]


def fit_distribution(
    schema: TableSchema,
    rows: ParsedRows,
    target_index: int | None,
    design: SampleDesign,
    rng: np.random.Generator,
    thread_count: int,
) -> DistributionFit:
    """Find the constraints of `rows`, train all terms, and fit their weights.

    This also adds a missing state to each column of `schema` whose missingness is informative.
    """
    columns = schema.modeled_columns
    contingency_tables = ContingencyTables(columns, schema.encode_rows(rows))
    for column_index, column in enumerate(columns):
        if contingency_tables.has_informative_missingness(column_index):
            column.add_missing_state()
    structural_zeros = contingency_tables.find_structural_zeros()
    dependencies = contingency_tables.find_dependencies(_MAX_DEPENDENCY_COUNT)

    codes = schema.encode_rows(rows)
    constraints = find_constraints(columns, to_numeric_values(columns, rows.values), rng)
    pool_task = _fit_pooled_terms(columns, rows.values, codes, target_index, design, *rng.spawn(1))
    tasks = [pool_task, *create_block_tasks(columns, codes, target_index, design, rng)]
    with use_one_blas_thread():
        with track_progress("learning") as report_progress:
            executor = ThreadExecutor(thread_count)
            (pool, member_pools), *blocks = executor.run_tasks(iter, tasks, report_progress)
        joint = JointDistribution(
            columns, assemble_rbm(columns, blocks), structural_zeros, constraints
        )
        members = [
            joint.replace_terms(joint.rbm.select_blocks(slice(index, index + 1)), member_pool)
            for index, member_pool in enumerate(member_pools)
        ]
        pool, validations = fit_pool(pool, members, rows.values, codes, design, rng)
    return DistributionFit(joint.replace_terms(joint.rbm, pool), codes, validations, dependencies)


def _fit_pooled_terms(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    codes: np.ndarray,
    target_index: int | None,
    design: SampleDesign,
    rng: np.random.Generator,
) -> Task[_PoolMembers]:
    """Fit the Gaussian and the mixture term, and the target term if there is a target."""
    coordinates = choose_coordinates(columns, values, codes, design)
    gaussian, gaussian_members = yield from fit_gaussian(coordinates, values, codes, design, rng)
    mixture = yield from fit_mixture(coordinates, values, codes, design, *rng.spawn(1))
    target_fit = None
    if target_index is not None:
        target_fit = yield from fit_target_term(gaussian, values, codes, target_index, design, rng)
    target = None if target_fit is None else target_fit.term
    pool = create_prior_pool(gaussian, mixture, target, codes, design)
    members = [
        replace(
            pool,
            gaussian=gaussian_member,
            mixture=None if mixture is None else mixture.select_member(index),
            target=None if target_fit is None else target_fit.members[index],
        )
        for index, gaussian_member in enumerate(gaussian_members)
    ]
    return _PoolMembers(pool, members)
