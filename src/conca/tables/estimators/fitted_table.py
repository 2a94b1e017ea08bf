"""The complete state of a fitted `TableModel`: how it is computed and serialized."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from conca.io.model_file import SavedModel
from conca.tables.distribution.constraints import NumericConstraints
from conca.tables.distribution.joint import JointDistribution
from conca.tables.distribution.pool_serialization import deserialize_pool, serialize_pool
from conca.tables.distribution.rbm import TableRBM, compute_state_offsets
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.estimators.base import TableMetadata, infer_metadata
from conca.tables.estimators.reservoir import SYNTHETIC_POSITION, Reservoir
from conca.tables.estimators.row_annotations import (
    RowAnnotation,
    find_default_groups,
    read_annotations,
    to_group_indices,
)
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.queries.fit_summary import FitSummary, summarize_fit
lazy from conca.tables.distribution.fitting import fit_distribution
lazy from conca.tables.queries.synthesis import compute_unique_row_hashes
lazy from conca.tables.schema.schema_inference import SchemaHints, extend_schema


@dataclass(frozen=True)
class FittedTable:
    """The result of training on one table."""

    metadata: TableMetadata
    joint: JointDistribution
    #: The sorted hashes of the training rows that a synthetic row must not copy.
    unique_row_hashes: np.ndarray
    summary: FitSummary
    #: The column whose rows validation held out together, or None.
    group_name: Hashable | None

    def to_saved(self) -> SavedModel:
        """Serialize the state under the keys of the model file format."""
        rbm = self.joint.rbm
        arrays = {
            "weights": rbm.weights,
            "biases": rbm.visible_biases,
            "clashes": self.joint.structural_zeros,
            "singular": self.unique_row_hashes,
        }
        settings = self.metadata.to_saved() | {
            "softness": rbm.hidden_temperature,
            "arithmetic": self.joint.constraints.to_saved(),
            "findings": self.summary,
        }
        if self.group_name is not None:
            settings["groups"] = self.group_name
        pool = serialize_pool(self.joint.pool)
        return SavedModel(arrays | pool.arrays, settings | pool.settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Deserialize the result of `to_saved`."""
        metadata = TableMetadata.from_saved(saved.settings)
        columns = metadata.schema.modeled_columns
        rbm = TableRBM(
            compute_state_offsets(columns),
            weights=saved.arrays["weights"],
            visible_biases=saved.arrays["biases"],
            hidden_temperature=float(saved.settings["softness"]),
        )
        constraints = NumericConstraints.from_saved(saved.settings["arithmetic"])
        pool = deserialize_pool(saved, columns, metadata.target_index)
        joint = JointDistribution(columns, rbm, saved.arrays["clashes"], constraints, pool)
        return cls(
            metadata,
            joint,
            saved.arrays["singular"],
            saved.settings["findings"],
            saved.settings.get("groups"),
        )


@dataclass(frozen=True)
class RowStream:
    """The input that `partial_fit` has accumulated."""

    reservoir: Reservoir
    target: Hashable | None
    dialect: Dialect


def fit_table(
    table: TableFile,
    hints: SchemaHints,
    target: Hashable | None,
    rng: np.random.Generator,
    thread_count: int,
    sample_weight: RowAnnotation | None = None,
    groups: RowAnnotation | None = None,
) -> FittedTable:
    """Infer the schema of `table`, fit its distribution and summarize the fit."""
    frame = table.frame
    weights, group_labels, implied_roles = read_annotations(frame, target, sample_weight, groups)
    used_rows = np.flatnonzero(weights)
    if len(used_rows) < len(frame):
        table = TableFile(frame.iloc[used_rows], table.dialect)

    metadata = infer_metadata(table, replace(hints, roles={**implied_roles, **hints.roles}), target)
    schema = extend_schema(metadata.schema, table.frame, metadata.target_index)
    metadata = replace(metadata, schema=schema)
    group_cells, group_name = group_labels or find_default_groups(schema, frame)
    group_indices = to_group_indices(group_cells.iloc[used_rows])
    design = SampleDesign.from_groups(weights[used_rows], group_indices, rng)
    rows = schema.parse_training_rows(table.frame)
    joint, codes, validations, dependencies = fit_distribution(
        schema, rows, metadata.target_index, design, rng, thread_count
    )
    summary = summarize_fit(joint, rows.values, codes, validations, dependencies, thread_count)
    for anomaly in summary["oddest"]:
        anomaly["row"] = int(used_rows[anomaly["row"] - 1]) + 1
    unique_row_hashes = compute_unique_row_hashes(joint.columns, rows.values)
    return FittedTable(metadata, joint, unique_row_hashes, summary, group_name)


def fit_stream(
    stream: RowStream, hints: SchemaHints, rng: np.random.Generator, thread_count: int
) -> FittedTable:
    """Fit the sample of `stream`. The row count and row numbers refer to the whole stream."""
    sample = stream.reservoir.get_sample()
    fitted = fit_table(TableFile(sample, stream.dialect), hints, stream.target, rng, thread_count)
    anomalies = []
    for anomaly in fitted.summary["oddest"]:
        stream_position = int(sample.index[anomaly["row"] - 1])
        if stream_position != SYNTHETIC_POSITION:
            anomalies.append(anomaly | {"row": stream_position + 1})
    return replace(
        fitted,
        metadata=replace(fitted.metadata, row_count=stream.reservoir.seen_row_count),
        summary=fitted.summary | {"oddest": anomalies},
    )
