import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import conca
from conca.kernels.tables.conditionals import GAUSSIAN_COUNT, HIDDEN_COUNT
from conca.kernels.tables.gradient_update import StepSchedule
from conca.tables.distribution import target_term
from conca.tables.distribution.block_trainer import BlockTrainer, TrainingData
from conca.tables.distribution.features import build_features
from conca.tables.distribution.masking import mask_rows
from conca.tables.distribution.sample_design import RowSplit, SampleDesign
from conca.tables.distribution.training import TRAINING
from conca.tables.schema.schema_inference import infer_schema


def create_training_data(table, target_index):
    schema = infer_schema(table)
    codes = schema.encode_rows(schema.parse_rows(table))
    design = SampleDesign(np.ones(len(codes)), splits=[], effective_count=len(codes))
    features = build_features(schema.modeled_columns, codes, design)
    return TrainingData(codes, design.weights, features, target_index)


def create_trainer(data, rng):
    split = RowSplit(validation_rows=np.arange(0), training_rows=np.arange(len(data.codes)))
    return BlockTrainer(data, split, TRAINING, rng)


@pytest.mark.parametrize("parameter_group", ["categorical", "gaussian", "visible_biases"])
def test_gradient_matches_finite_differences(customer_table, parameter_group):
    rng = np.random.default_rng(0)
    data = create_training_data(customer_table[["plan", "age", "income", "leaves"]], target_index=3)
    trainer = create_trainer(data, rng)
    batch = mask_rows(data.codes[:100], data.target_index, rng)
    parameters = trainer.adam_state.parameters
    # After one step without a prior, Adam's first moments are a tenth of the gradient.
    trainer.take_steps(batch, StepSchedule(np.ones(1, int), np.zeros(1), np.zeros(1)))
    gradient = 10 * trainer.adam_state.first_moments

    indices = np.arange(len(parameters))
    is_coefficient = indices < trainer.coefficient_count
    is_gaussian = indices % HIDDEN_COUNT >= HIDDEN_COUNT - GAUSSIAN_COUNT
    masks = {
        "categorical": is_coefficient & ~is_gaussian,
        "gaussian": is_coefficient & is_gaussian,
        "visible_biases": ~is_coefficient,
    }
    direction = np.where(masks[parameter_group], np.sign(gradient) * rng.random(len(indices)), 0)

    def compute_shifted_loss(step_size):
        return trainer.compute_loss((parameters + step_size * direction).astype(np.float32), batch)

    derivative = (compute_shifted_loss(0.01) - compute_shifted_loss(-0.01)) / 0.02
    assert derivative > 0
    assert derivative == pytest.approx(gradient @ direction, rel=0.01)


def test_weights_stay_normalized_for_huge_coefficients(customer_table):
    data = create_training_data(customer_table[["price", "plan"]], target_index=None)
    trainer = create_trainer(data, np.random.default_rng(0))
    batch = mask_rows(data.codes[:1], None, np.random.default_rng(0))
    trainer.compute_loss(500 * trainer.adam_state.parameters, batch)
    basis = data.features.basis
    terms = np.exp(trainer.block.weights[:-1, :-GAUSSIAN_COUNT]) * basis.state_frequencies[:, None]
    np.testing.assert_allclose(np.add.reduceat(terms, basis.state_offsets[:-1]), 1, atol=1e-3)


def test_seven_training_rows_give_moderate_probabilities(evenings_path):
    table = conca.read_table(evenings_path)
    probabilities = conca.TableModel(random_state=0).fit(table).predict_proba(table, "went_out")[1]
    assert probabilities.between(0.03, 0.9).all()
    assert roc_auc_score(table["went_out"], probabilities) > 0.7
    assert np.ptp(probabilities) > 0.15


def test_validation_prevents_overfitting_a_random_target_in_a_small_table(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2200, 8))).assign(coin=rng.choice(["a", "b"], 2200))

    def compute_excess_loss():
        model = conca.TableModel(random_state=0).fit(table[:200], "coin")
        return log_loss(table["coin"][200:], model.predict_proba(table[200:])) - np.log(2)

    def select_overlapping_splits(is_labeled, splits, max_row_count):
        rows = np.arange(len(is_labeled))
        return rows, [RowSplit(split.validation_rows, rows) for split in splits]

    assert compute_excess_loss() < 0.03
    monkeypatch.setattr(target_term, "_select_labeled_rows", select_overlapping_splits)
    assert compute_excess_loss() > 0.03
