"""The keys under which a model file of format version 2 stores a `Pool`."""

from collections.abc import Mapping, Sequence

import numpy as np

from conca.io.model_file import SavedModel
from conca.kernels.tables.mixture import COMPONENT_COUNT, Components
from conca.tables.distribution.boosting import TreeEnsemble
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.gaussian import GaussianTerm
from conca.tables.distribution.linear_regression import LinearModel
from conca.tables.distribution.mixture import MixtureLayout, MixtureTerm
from conca.tables.distribution.pooling import REGIME_COUNT, TERM_COUNT, Pool
from conca.tables.distribution.target_term import TargetTerm, count_outputs, list_feature_owners
from conca.tables.schema.columns import ModeledColumn
from conca.utils.validation import check_positive


def serialize_pool(pool: Pool | None) -> SavedModel:
    """Return the arrays and settings of `pool`. A model of format version 1 has none."""
    if pool is None:
        return SavedModel({}, {})
    arrays = {
        "gaussian_mean": pool.gaussian.mean,
        "gaussian_covariance": pool.gaussian.covariance,
        "gaussian_noise": pool.gaussian.noise,
        "state_counts": np.concatenate(pool.state_counts),
        "pool_weights": pool.weights,
        "residual_limits": pool.residual_limits,
    }
    settings = {
        "axes": pool.coordinates.to_saved(),
        "sample_size": pool.gaussian.sample_size,
        "tail_scale": pool.tail_scale,
    }
    if pool.mixture is not None:
        members = pool.mixture.members
        arrays["mixture_log_scales"] = np.stack([member.log_scales for member in members])
        arrays["mixture_means"] = np.stack([member.means for member in members])
        arrays["mixture_precisions"] = np.stack([member.precisions for member in members])
        arrays["mixture_levels"] = np.stack([member.level_log_probabilities for member in members])
    if (target := pool.target) is not None:
        arrays["tree_splits"] = target.trees.splits
        arrays["tree_leaves"] = target.trees.leaves
        arrays["target_importances"] = target.importances
        settings["residual_std"] = target.residual_std
        arrays["target_coefficients"] = target.linear_model.coefficients
    return SavedModel(arrays, {"pool": settings})


def deserialize_pool(
    saved: SavedModel, columns: Sequence[ModeledColumn], target_index: int | None
) -> Pool | None:
    """Invert `serialize_pool`. Without a pool, the RBM alone predicts, as it did in version 1."""
    if "pool" not in saved.settings:
        return None
    arrays = saved.arrays
    settings = saved.settings["pool"]
    state_offsets = np.cumsum([column.value_state_count for column in columns])
    expected_shapes = {
        "state_counts": (int(state_offsets[-1]),),
        "pool_weights": (len(columns), REGIME_COUNT, TERM_COUNT),
        "residual_limits": (len(columns),),
    }
    _check_shapes(arrays, expected_shapes)
    coordinates = Coordinates.from_saved(settings["axes"], columns)
    gaussian = GaussianTerm(
        coordinates,
        mean=arrays["gaussian_mean"],
        covariance=arrays["gaussian_covariance"],
        noise=arrays["gaussian_noise"],
        sample_size=check_positive("sample_size", settings["sample_size"]),
    )
    target = None
    if target_index is not None and "tree_splits" in arrays:
        target = _deserialize_target_term(saved, coordinates, target_index)
    return Pool(
        gaussian,
        _deserialize_mixture(arrays, coordinates) if "mixture_means" in arrays else None,
        target,
        state_counts=np.split(arrays["state_counts"], state_offsets[:-1]),
        weights=arrays["pool_weights"],
        residual_limits=arrays["residual_limits"],
        tail_scale=check_positive("tail_scale", settings["tail_scale"]),
    )


def _deserialize_mixture(arrays: Mapping[str, np.ndarray], coordinates: Coordinates) -> MixtureTerm:
    layout = MixtureLayout(coordinates)
    member_count = max(1, len(arrays["mixture_means"]))
    dimension = len(layout.number_columns)
    # The keys are in the order of the fields of `Components`.
    expected_shapes = {
        "mixture_log_scales": (member_count, COMPONENT_COUNT),
        "mixture_means": (member_count, dimension, COMPONENT_COUNT),
        "mixture_precisions": (member_count, dimension, dimension, COMPONENT_COUNT),
        "mixture_levels": (member_count, int(layout.level_offsets[-1]), COMPONENT_COUNT),
    }
    _check_shapes(arrays, expected_shapes)
    members = [
        Components(*(np.array(arrays[key][index], float) for key in expected_shapes))
        for index in range(member_count)
    ]
    return MixtureTerm(layout, members)


def _deserialize_target_term(
    saved: SavedModel, coordinates: Coordinates, target_index: int
) -> TargetTerm:
    arrays = saved.arrays
    column_count = len(coordinates.columns)
    output_count = count_outputs(coordinates, target_index)
    feature_count = len(list_feature_owners(coordinates, target_index))
    expected_shapes = {
        "target_coefficients": (feature_count + 1, output_count),
        "target_importances": (column_count,),
    }
    _check_shapes(arrays, expected_shapes)
    trees = TreeEnsemble(arrays["tree_splits"], arrays["tree_leaves"])
    trees.check_arrays(column_count, output_count)
    return TargetTerm(
        target_index,
        trees,
        LinearModel(arrays["target_coefficients"]),
        check_positive("residual_std", saved.settings["pool"]["residual_std"]),
        arrays["target_importances"],
    )


def _check_shapes(
    arrays: Mapping[str, np.ndarray], expected_shapes: Mapping[str, tuple[int, ...]]
) -> None:
    for key, shape in expected_shapes.items():
        if arrays[key].shape != shape:
            raise ValueError(f"{key} has shape {arrays[key].shape}, expected {shape}")
