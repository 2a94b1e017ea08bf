"""scikit-learn's parameter interface, without the second that its import takes."""

import inspect
from typing import Any, Self


class ParamsMixin:
    """`get_params` and `set_params` for a class that stores each constructor argument unchanged."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name.

        Parameters
        ----------
        deep : bool, default True
            Accepted for scikit-learn. It has no effect, since no parameter is an estimator.

        Returns
        -------
        dict
            The current value of each parameter.
        """
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Replace constructor arguments. If a name is unknown, nothing changes.

        Parameters
        ----------
        **params
            New values by parameter name.

        Returns
        -------
        self
        """
        valid_names = self.get_params().keys()
        unknown_names = sorted(params.keys() - valid_names)
        if unknown_names:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown_names[0]!r}: "
                f"expected one of {', '.join(valid_names)}"
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self
