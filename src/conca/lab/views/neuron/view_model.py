"""Training of the neuron, independent of the UI."""

import itertools
from dataclasses import dataclass

import numpy as np

import conca

_BIAS_NAME = "(bias)"


@dataclass(frozen=True)
class TrainingHistory:
    """The weights during one fit. A bias is the weight of an additional input of constant 1.

    Attributes
    ----------
    input_names : list of str
        The names of the features, followed by "(bias)" if the learning rule has one.
    steps : list of int
        The optimizer steps at which the weights were recorded.
    weights : ndarray of shape (len(steps), len(input_names))
        The recorded weights.
    features : ndarray of shape (row_count, feature_count)
        The training features, with missing values imputed.
    targets : ndarray of shape (row_count,)
        The training targets.
    weight_descriptions : list of str
        A sentence on the effect of each feature.
    """

    input_names: list[str]
    steps: list[int]
    weights: np.ndarray
    features: np.ndarray
    targets: np.ndarray
    weight_descriptions: list[str]

    def append_bias_input(self, features: np.ndarray) -> np.ndarray:
        """Return `features` with a last entry of 1 in each row, if the neuron has a bias."""
        if features.shape[-1] == len(self.input_names):
            return features
        return np.concatenate([features, np.ones_like(features[..., :1])], axis=-1)


def train_neuron(
    column_names: list[str], training_data: np.ndarray, rule: str, seed: int | None
) -> TrainingHistory:
    """Fit a `TableNeuron` to `training_data`, whose last column is the target.

    Constant features are excluded from the fit, and have a weight of 0.

    Raises
    ------
    ValueError
        With a message for the lab's users, if the target or all features are constant.
    """
    *feature_names, target_name = column_names
    features = training_data[:, :-1]
    targets = training_data[:, -1]
    if np.ptp(targets) == 0:
        raise ValueError("The neuron needs an evening with a yes and one with a no.")
    is_varying = (features == 0).any(axis=0) & (features == 1).any(axis=0)
    if not is_varying.any():
        raise ValueError("The neuron needs evenings that differ.")

    columns = dict(itertools.compress(zip(feature_names, features.T, strict=True), is_varying))
    columns[target_name] = targets
    neuron = conca.TableNeuron(rule=rule, random_state=seed).fit(columns)

    input_names = feature_names if rule == "classroom" else [*feature_names, _BIAS_NAME]
    history = neuron.history_.reindex(columns=input_names, fill_value=0.0)
    descriptions = neuron.weights_["words"].tolist()
    for name in itertools.compress(feature_names, ~is_varying):
        descriptions.append(f"{name} never varies, so it teaches nothing")
    return TrainingHistory(
        input_names=input_names,
        steps=history.index.tolist(),
        weights=history.to_numpy(),
        features=_impute_means(features),
        targets=targets,
        weight_descriptions=descriptions,
    )


def find_contradictions(training_data: np.ndarray) -> list[list[int]]:
    """Return the groups of row indices that have equal features and different targets."""
    groups: dict[bytes, list[int]] = {}
    for row_index, row in enumerate(training_data):
        groups.setdefault(row[:-1].tobytes(), []).append(row_index)
    return [indices for indices in groups.values() if np.ptp(training_data[indices, -1]) > 0]


def _impute_means(features: np.ndarray) -> np.ndarray:
    """Replace NaN by the column mean, as `TableNeuron` does, or by 0 in an all-NaN column."""
    is_missing = np.isnan(features)
    observed_counts = np.count_nonzero(~is_missing, axis=0)
    means = np.nansum(features, axis=0) / np.maximum(1, observed_counts)
    return np.where(is_missing, means, features)
