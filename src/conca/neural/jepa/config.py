"""The choices that, with the weights, define a `JEPA`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from conca.neural.training.layout import DataLayout


@dataclass(frozen=True)
class ActionConfig:
    """The form of the actions of a world model."""

    layout: DataLayout
    is_integer: bool
    #: The number of distinct actions if they are discrete, and otherwise 0.
    discrete_count: int


@dataclass(frozen=True)
class JEPAConfig:
    """The size of the embeddings, and the actions if the model was fitted to transitions."""

    embedding_size: int
    actions: ActionConfig | None

    def to_json(self) -> dict[str, Any]:
        """Return the entries for the "layout" of the model file."""
        if self.actions is None:
            return {"actions": None, "embedding_size": self.embedding_size}
        stored_actions = self.actions.layout.to_json()
        dtype_name = stored_actions.pop("dtype")
        stored_actions["whole"] = self.actions.is_integer
        stored_actions["n_choices"] = self.actions.discrete_count
        return {
            "actions": stored_actions,
            "embedding_size": self.embedding_size,
            "action_dtype": dtype_name,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration in the "layout" of a model file."""
        stored_actions = stored["actions"]
        if stored_actions is None:
            return cls(stored["embedding_size"], None)
        actions = ActionConfig(
            layout=DataLayout.from_json(stored_actions | {"dtype": stored["action_dtype"]}),
            is_integer=stored_actions["whole"],
            discrete_count=stored_actions["n_choices"],
        )
        return cls(stored["embedding_size"], actions)
