"""`ConditionalEBM` and `ClassifierEnergy` on two Gaussian classes with a known posterior."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

pytest.importorskip("torch")

import torch
from torch import nn

import conca
from conca.neural import ClassifierEnergy, ConditionalEBM, Energy

CLASS_MEANS = np.array([[0.0, 0], [2, 0]])
CLASS_WEIGHTS = np.array([0.8, 0.2])
#: The log odds of "yes" are 2 * x[0] plus this.
LOG_ODDS_INTERCEPT = -2 + np.log(0.25)


class LabeledData(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    #: The true probability of the label "yes".
    probabilities: np.ndarray


def draw_labeled_data(count, seed):
    rng = np.random.default_rng(seed)
    is_positive = rng.random(count) < CLASS_WEIGHTS[1]
    inputs = rng.normal(size=(count, 2)) + CLASS_MEANS[is_positive.astype(int)]
    probabilities = special.expit(2 * inputs[:, 0] + LOG_ODDS_INTERCEPT)
    return LabeledData(inputs, np.where(is_positive, "yes", "no"), probabilities)


def compute_joint_densities(inputs):
    """Return p(x, y), with one column per class."""
    return stats.norm.pdf(inputs[:, None], CLASS_MEANS).prod(2) * CLASS_WEIGHTS


@pytest.mark.parametrize("loss", ["nll", "infonce", "hinge", "perceptron"])
def test_every_loss_classifies_and_only_likelihood_losses_are_calibrated(loss):
    train = draw_labeled_data(3000, 0)
    test = draw_labeled_data(1000, 1)
    model = ConditionalEBM(loss, n_steps=100, random_state=0)
    model.fit(train.inputs, pd.Series(train.labels))
    assert model.classes_.tolist() == ["no", "yes"]

    bayes_accuracy = np.mean((test.probabilities > 0.5) == (test.labels == "yes"))
    assert model.score(test.inputs, test.labels) > bayes_accuracy - 0.03
    calibration_error = np.abs(model.predict_proba(test.inputs)[:, 1] - test.probabilities).mean()
    assert (calibration_error < 0.03) == (loss in ("nll", "infonce"))
    assert set(model.predict(test.inputs, candidates=["yes"])) == {"yes"}
    assert (np.sort(model.answers(test.inputs).y) == ["no", "yes"]).all()


def test_joint_training_learns_the_input_density():
    train = draw_labeled_data(3000, 0)
    test = draw_labeled_data(500, 1)
    log_densities = np.log(compute_joint_densities(test.inputs).sum(1))
    joint = ConditionalEBM(joint=True, n_steps=150, random_state=0)
    discriminative = clone(joint).set_params(joint=False).fit(train.inputs, train.labels)
    joint.fit(train.inputs, train.labels)

    assert np.std(joint.energy(test.inputs) + log_densities) < 0.3
    assert np.std(discriminative.energy(test.inputs) + log_densities) > 0.7
    discriminative_accuracy = discriminative.score(test.inputs, test.labels)
    assert joint.score(test.inputs, test.labels) > discriminative_accuracy - 0.02
    states = conca.sample(joint, 1000, seed=0).states.numpy()
    np.testing.assert_allclose(states.mean(0), train.inputs.mean(0), atol=0.2)
    np.testing.assert_allclose(states.std(0), train.inputs.std(0), atol=0.2)


def test_classifier_energy_of_the_true_logits_is_the_negative_log_density():
    def compute_logits(states):
        squared_distances = torch.cdist(states, torch.tensor(CLASS_MEANS).float()) ** 2
        log_weights = torch.tensor(CLASS_WEIGHTS).float().log()
        return log_weights - squared_distances / 2 - np.log(2 * np.pi)

    model = ClassifierEnergy(compute_logits)
    inputs = draw_labeled_data(200, 0).inputs.astype(np.float32)
    densities = compute_joint_densities(inputs)
    np.testing.assert_allclose(model.energy(inputs), -np.log(densities.sum(1)), atol=1e-4)
    np.testing.assert_allclose(model.energy(inputs, [1] * 200), -np.log(densities[:, 1]), atol=1e-4)
    is_shifted = np.arange(400) >= 200
    assert roc_auc_score(is_shifted, model.energy(np.vstack([inputs, inputs + 4]))) > 0.95
    assert conca.log_partition(Energy(model, 2), seed=0).value == pytest.approx(0, abs=0.02)


def test_classifier_energy_reproduces_scikit_learn_probabilities():
    inputs, labels, _ = draw_labeled_data(200, 0)
    classifier = LogisticRegression().fit(inputs, labels)
    model = ClassifierEnergy(classifier)
    probabilities = np.exp(model.energy(inputs) - model.energy(inputs, ["yes"] * 200))
    np.testing.assert_allclose(probabilities, classifier.predict_proba(inputs)[:, 1], atol=1e-5)


def test_classifier_energy_rejects_a_model_without_logits():
    with pytest.raises(ValueError, match="DecisionTreeClassifier, which has no logits"):
        ClassifierEnergy(DecisionTreeClassifier())


def test_pretrained_classifier_keeps_receiving_unstandardized_inputs():
    inputs, labels, probabilities = draw_labeled_data(300, 0)
    classifier = nn.Linear(2, 1)
    classifier.load_state_dict(
        {"weight": torch.tensor([[0.02, 0]]), "bias": torch.tensor([LOG_ODDS_INTERCEPT])}
    )
    model = ConditionalEBM(
        net=ClassifierEnergy(classifier), joint="pcd", n_steps=1, learning_rate=1e-6
    )
    model.fit(100 * inputs, labels)
    np.testing.assert_allclose(model.predict_proba(100 * inputs)[:, 1], probabilities, atol=0.01)
