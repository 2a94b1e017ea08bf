"""A fitted table model and the queries that the form sends to it, independent of the UI."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

import conca
from conca.lab.components.markup import truncate_text
from conca.lab.jobs import raise_if_cancelled
from conca.lab.views.table.fields import Field, create_field
from conca.lab.views.table.fit_settings import FitSettings
from conca.lab.views.table.observed_values import ObservedValues

#: The values of `TableModel.columns_["role"]` whose columns have a field in the form.
MODELED_ROLES = ("category", "ordinal", "number", "date", "time", "multi_select")

_MAX_BAR_COUNT = 8
_MAX_RECOMMENDATION_COUNT = 6
# A smaller increase in probability would be less than half of a displayed percentage point.
_MIN_PROBABILITY_GAIN = 0.005

#: The text that the user entered, by column name.
type FormValues = dict[Hashable, str]


class LabeledProbability(NamedTuple):
    """The content of one bar."""

    label: str
    probability: float


class Prediction(NamedTuple):
    """A formatted point estimate, its interval (empty if categorical) and its distribution."""

    headline: str
    interval_description: str
    distribution: list[LabeledProbability]
    #: Sentences on the given values that the training table does not support.
    extrapolation_notes: list[str]


class Recommendations(NamedTuple):
    """An outcome's current probability, and the changes that increase it, best first."""

    current_probability: float
    changes: list[LabeledProbability]


class TableViewModel:
    """Fits a `TableModel` to `table` on construction.

    Attributes
    ----------
    table : TableFile
        The training table.
    model : TableModel
        The fitted model.
    fields : dict of hashable to Field
        The modeled columns, by name.
    settings : FitSettings
        The settings of the fit.
    observed_values : ObservedValues
        The parsed cells of the columns in `fields`.
    """

    def __init__(self, table: conca.TableFile, settings: FitSettings, seed: int | None) -> None:
        self.table = table
        self.settings = settings
        self.model = settings.fit_model(table, seed)
        self.fields: dict[Hashable, Field] = {}
        for name, role in self.model.columns_["role"].items():
            if role in MODELED_ROLES:
                raise_if_cancelled()
                self.fields[name] = create_field(self.model, table.frame[name], role)
        if not self.fields:
            raise ValueError("No column holds categories, numbers or dates: change a role.")
        self.observed_values = ObservedValues(self.model, table.frame, self.fields)

    @property
    def default_target(self) -> Hashable:
        """The last modeled column, unless only the first is binary, as targets usually are."""
        fields = list(self.fields.values())
        for field in fields[-1], fields[0]:
            if len(field.group_labels) == 2 and not field.is_multi_select:
                return field.name
        return fields[-1].name

    def predict_target(self, given: FormValues, target: Hashable) -> Prediction:
        """Predict the column `target` conditioned on `given`."""
        field = self.fields[target]
        probabilities = self._compute_group_probabilities(given, target).tolist()
        distribution = list(map(LabeledProbability, field.group_labels, probabilities, strict=True))
        notes = self.observed_values.describe_extrapolation(given)
        if field.is_multi_select:
            selection = self.model.spell(target, self.model.predict(given, target).iloc[0])
            # The options are not exclusive, so the sum of the omitted ones is no probability.
            distribution = _sort_by_probability(distribution)[:_MAX_BAR_COUNT]
            return Prediction(selection, "", distribution, notes)
        if field.is_categorical:
            distribution = _merge_unlikely_levels(_sort_by_probability(distribution))
            return Prediction(distribution[0].label, "", distribution, notes)
        mean = self.model.predict(given, target).iloc[0]
        if isinstance(mean, float):
            mean = _round_estimate(mean)
        interval = self.model.predict_interval(given, target).iloc[0]
        lower, upper = (self.model.spell(target, bound) for bound in interval)
        return Prediction(
            headline=f"about {self.model.spell(target, mean)}",
            interval_description=f"Nine times in ten it is from {lower} to {upper}.",
            distribution=distribution,
            extrapolation_notes=notes,
        )

    def recommend_changes(
        self,
        given: FormValues,
        target: Hashable,
        outcome_label: str,
        column_groups: list[list[Hashable]],
    ) -> Recommendations:
        """Find changes to `given` that increase the probability of an outcome of `target`.

        Parameters
        ----------
        given : dict of hashable to str
            The current values.
        target : hashable
            The name of the predicted column.
        outcome_label : str
            A key of `fields[target].outcomes`.
        column_groups : list of list of hashable
            The columns of each group change jointly. With several groups, each contributes only
            its best change.

        Returns
        -------
        Recommendations
        """
        outcome = self.fields[target].outcomes[outcome_label]
        group_probabilities = self._compute_group_probabilities(given, target)
        current_probability = float(group_probabilities[outcome.groups].sum())
        candidate_count = _MAX_RECOMMENDATION_COUNT if len(column_groups) == 1 else 1
        probability_by_label: dict[str, float] = {}
        for columns in column_groups:
            raise_if_cancelled()
            candidates = self._generate_changes(
                given, columns, {target: outcome.condition}, candidate_count
            )
            for label, probability in candidates:
                if probability > current_probability + _MIN_PROBABILITY_GAIN:
                    probability_by_label[label] = probability
        changes = [LabeledProbability(*item) for item in probability_by_label.items()]
        best_changes = _sort_by_probability(changes)[:_MAX_RECOMMENDATION_COUNT]
        return Recommendations(current_probability, best_changes)

    def _generate_changes(
        self,
        given: FormValues,
        columns: list[Hashable],
        desired_outcome: FormValues,
        candidate_count: int,
    ) -> Iterator[LabeledProbability]:
        """Yield the best `candidate_count` assignments to `columns` that differ from `given`."""
        candidates = self.model.advise(given, columns, desired_outcome)[:candidate_count]
        for *values, probability, _ in candidates.itertuples(index=False, name=None):
            differences = []
            for name, value in zip(columns, values, strict=True):
                formatted_value = self.model.spell(name, value)
                if formatted_value != given.get(name):
                    differences.append(": ".join(map(truncate_text, (str(name), formatted_value))))
            if differences:
                yield LabeledProbability(", ".join(differences), probability)

    def _compute_group_probabilities(self, given: FormValues, target: Hashable) -> np.ndarray:
        probabilities = self.model.predict_proba(given, target).to_numpy()[0]
        return np.add.reduceat(probabilities, self.fields[target].group_starts)


def _sort_by_probability(items: list[LabeledProbability]) -> list[LabeledProbability]:
    return sorted(items, key=lambda item: item.probability, reverse=True)


def _merge_unlikely_levels(distribution: list[LabeledProbability]) -> list[LabeledProbability]:
    """Limit a descending `distribution` to `_MAX_BAR_COUNT` items by summing its tail."""
    if len(distribution) <= _MAX_BAR_COUNT:
        return distribution
    retained_count = _MAX_BAR_COUNT - 1
    tail_probability = sum(item.probability for item in distribution[retained_count:])
    return [*distribution[:retained_count], LabeledProbability("all others", tail_probability)]


def _round_estimate(value: float) -> float:
    """Round to 4 significant digits, or to an integer if that has more."""
    return float(f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}")
