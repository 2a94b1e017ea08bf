"""The values of the query form, with their prediction and recommendations."""

from collections.abc import Hashable
from functools import partial

from conca.lab.state.job_runner import JobRunner
from conca.lab.state.workspace import ObservableState, Workspace
from conca.lab.views.table.view_model import (
    FormValues,
    Prediction,
    Recommendations,
    TableViewModel,
)

#: The fields of any further columns are added on request.
INITIAL_FIELD_COUNT = 24


class QueryState(ObservableState):
    """Queries `view_model` after each change, starting from what still applies of `previous`.

    Attributes
    ----------
    form_names : tuple of hashable
        The columns that have a control in the form.
    values : dict of hashable to str
        The text of those controls.
    target : hashable
        The predicted column.
    outcome_label : str or None
        The desired outcome. It has no default, as the data cannot tell which outcome is good.
    variable_names : list of hashable
        The columns that the user can change. If it is empty, each column is tried alone.
    prediction : Prediction or None
    recommendations : Recommendations or None
    """

    def __init__(
        self, workspace: Workspace, view_model: TableViewModel, previous: QueryState | None
    ) -> None:
        super().__init__(workspace)
        self.view_model = view_model
        self.form_names = tuple(view_model.fields)[:INITIAL_FIELD_COUNT]
        self.values: FormValues = {}
        self.target = view_model.default_target
        self.outcome_label: str | None = None
        self.variable_names: list[Hashable] = []
        self.prediction: Prediction | None = None
        self.prediction_runner = JobRunner(workspace)
        self.recommendations: Recommendations | None = None
        self.recommendation_runner = JobRunner(workspace)
        if previous is not None:
            self._copy_choices(previous)
        self._start_prediction()

    @property
    def given(self) -> FormValues:
        """The non-empty values of the form, excluding the target column."""
        return {name: text for name, text in self.values.items() if text and name != self.target}

    @property
    def changeable_names(self) -> list[Hashable]:
        """The columns that a recommendation can change: neither the target nor multi-select."""
        fields = self.view_model.fields
        return [name for name in fields if name != self.target and not fields[name].is_multi_select]

    def add_field(self, name: Hashable | None) -> None:
        """Add column `name` to the form, unless it is there already."""
        if name in self.view_model.fields and name not in self.form_names:
            self.form_names = (*self.form_names, name)

    def set_value(self, name: Hashable, text: str) -> None:
        """Set the form's value for column `name`."""
        self.values = {**self.values, name: text}
        self._start_prediction()

    def set_target(self, name: Hashable) -> None:
        """Predict column `name`, and reset the choices that depend on the target."""
        self.target = name
        self.prediction = None
        self.recommendations = None
        self.outcome_label = None
        self.variable_names = [other for other in self.variable_names if other != name]
        self._start_prediction()

    def set_outcome(self, label: str | None) -> None:
        """Set `outcome_label`."""
        self.outcome_label = label
        self._start_recommendation()

    def set_variable_names(self, names: list[Hashable]) -> None:
        """Set `variable_names`."""
        self.variable_names = names
        self._start_recommendation()

    def discard_jobs(self) -> None:
        """Cancel the running queries."""
        self.prediction_runner.discard_job()
        self.recommendation_runner.discard_job()

    def _copy_choices(self, previous: QueryState) -> None:
        fields = self.view_model.fields
        for name in previous.form_names:
            self.add_field(name)
        self.values = {
            name: text
            for name, text in previous.values.items()
            if name in fields and text and fields[name].can_display(text)
        }
        if previous.target in fields:
            self.target = previous.target
            if previous.outcome_label in fields[self.target].outcomes:
                self.outcome_label = previous.outcome_label
        changeable_names = self.changeable_names
        self.variable_names = [name for name in previous.variable_names if name in changeable_names]

    def _start_prediction(self) -> None:
        self.recommendation_runner.discard_job()
        self.prediction_runner.start_job(
            "Answering",
            partial(self.view_model.predict_target, self.given, self.target),
            self._store_prediction,
            on_failure=lambda error: self._clear_answers(),
        )

    def _store_prediction(self, prediction: Prediction) -> None:
        self.prediction = prediction
        self._start_recommendation()

    def _clear_answers(self) -> None:
        """Remove answers that belong to earlier values of the form."""
        self.prediction = None
        self.recommendations = None

    def _start_recommendation(self) -> None:
        if self.outcome_label is None:
            self.recommendation_runner.discard_job()
            self.recommendations = None
            return
        if self.variable_names:
            column_groups = [list(self.variable_names)]
        else:
            column_groups = [[name] for name in self.changeable_names if name in self.form_names]
        recommend_changes = partial(
            self.view_model.recommend_changes,
            self.given,
            self.target,
            self.outcome_label,
            column_groups,
        )
        self.recommendation_runner.start_job(
            "Weighing the choices",
            recommend_changes,
            self._store_recommendations,
            on_failure=lambda error: self._store_recommendations(None),
        )

    def _store_recommendations(self, recommendations: Recommendations | None) -> None:
        self.recommendations = recommendations
