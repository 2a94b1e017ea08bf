"""The logits of a classifier as energies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conca.neural.networks.signature_probe import format_output
from conca.neural.tensors import EVALUATION_CHUNK_SIZE, as_tensor, use_eval_mode
from conca.neural.training.labels import encode_labels
from conca.neural.training.layout import ArrayOrTensor, Data, match_container
from conca.neural.training.standardization import validate_examples


class ClassifierEnergy(nn.Module):
    """The energies E(x, y) = −logit(y) and E(x) = −log Σ exp(logits) of a classifier.

    With a torch classifier, this module is an energy function for `Energy` and for any loss.

    Parameters
    ----------
    classifier : torch.nn.Module, callable or scikit-learn estimator
        Maps a batch to its logits, or is a fitted model with `decision_function`. A single logit
        per example is the log odds of two classes.

    References
    ----------
    Grathwohl et al. (2020). Your classifier is secretly an energy based model and you should
    treat it like one.
    Liu et al. (2020). Energy-based out-of-distribution detection.
    """

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        if not (callable(classifier) or hasattr(classifier, "decision_function")):
            raise ValueError(
                f"classifier is a {type(classifier).__name__}, which has no logits, and "
                "probabilities do not determine the energy: pass a torch module, or a model with "
                "decision_function"
            )
        self.classifier = classifier

    def logits(self, states: Tensor) -> Tensor:
        """Return the differentiable logits of a torch classifier.

        Parameters
        ----------
        states : Tensor of shape (n, ...)

        Returns
        -------
        Tensor of shape (n, class_count)
        """
        if not callable(self.classifier):
            raise ValueError(
                f"classifier is a {type(self.classifier).__name__}, which has no gradient: "
                "only energy(X) supports scikit-learn models"
            )
        return to_class_logits(self.classifier(states), len(states))

    def forward(self, states: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the differentiable E(x), or E(x, y) for the class indices `labels`."""
        return _compute_energies(self.logits(states), labels)

    def energy(self, X: Data, y: Data | None = None) -> ArrayOrTensor:
        """Return E(x), which is higher for examples unlike the training data, or E(x, y).

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, ...)
        y : array-like of shape (n_samples,), optional
            Labels from the classifier's `classes_`, or class indices if it has none.

        Returns
        -------
        ndarray or Tensor of shape (n_samples,)
            A tensor if `X` is one.
        """
        logits = self._predict_logits(X)
        if y is None:
            return match_container(X, _compute_energies(logits, None))
        classes = getattr(self.classifier, "classes_", np.arange(logits.shape[1]))
        labels = encode_labels("y", y, classes).to(logits.device)
        if labels.shape != logits.shape[:1]:
            raise ValueError(f"y has shape {tuple(labels.shape)}, but X has {len(logits)} rows")
        return match_container(X, _compute_energies(logits, labels))

    def _predict_logits(self, X: Data) -> Tensor:
        """Return the logits of either kind of classifier, without gradients."""
        if not callable(self.classifier):
            scores = as_tensor("the logits", self.classifier.decision_function(X))
            return to_class_logits(scores, len(scores))
        data = validate_examples("X", X)
        default_tensor = data if data.is_floating_point() else torch.zeros(())
        reference_tensor = next(self.parameters(), default_tensor)
        chunks = data.split(max(1, EVALUATION_CHUNK_SIZE // data.shape[1:].numel()))
        with torch.no_grad(), use_eval_mode(self):
            logits = [self.logits(chunk.to(reference_tensor)).to(data.device) for chunk in chunks]
        return torch.cat(logits)


def to_class_logits(output: object, row_count: int) -> Tensor:
    """Return a classifier's `output` with one column per class, expanding log odds to two."""
    if not isinstance(output, Tensor) or output.dim() not in (1, 2) or len(output) != row_count:
        raise ValueError(
            f"classifier must return one row of logits for each of {row_count} examples, "
            f"got {format_output(output)}"
        )
    logits = output if output.dim() == 2 else output[:, None]
    if logits.shape[1] > 1:
        return logits
    return torch.cat([-logits, logits], 1) / 2


def _compute_energies(logits: Tensor, labels: Tensor | None) -> Tensor:
    if labels is None:
        return -logits.logsumexp(1)
    return -logits.gather(1, labels[:, None])[:, 0]
