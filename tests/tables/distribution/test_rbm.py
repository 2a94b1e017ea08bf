"""The compiled free energy and conditionals, against a NumPy implementation of the formula."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from conca.kernels.tables.conditionals import GAUSSIAN_COUNT, GROUP_COUNT
from conca.tables.distribution.rbm import TableRBM

#: Rows of three columns with 2, 19 and 3 states, with every pattern of unknown cells.
CODES = np.array(list(itertools.product([-1, 1], [-1, 0, 18], [-1, 2])))


def compute_reference_free_energy(rbm, row_codes):
    row_codes = np.asarray(row_codes)
    visible_units = (rbm.state_offsets[:-1] + row_codes)[row_codes >= 0]
    block_energies = []
    for weights, biases in zip(rbm.weights.astype(float), rbm.visible_biases, strict=True):
        hidden_inputs = weights[-1] + weights[visible_units].sum(axis=0)
        group_inputs = hidden_inputs[:-GAUSSIAN_COUNT].reshape(-1, GROUP_COUNT)
        categorical_term = rbm.hidden_temperature * logsumexp(group_inputs, axis=0).sum()
        self_interaction = np.sum(weights[visible_units, -GAUSSIAN_COUNT:] ** 2)
        gaussian_term = (np.sum(hidden_inputs[-GAUSSIAN_COUNT:] ** 2) - self_interaction) / 2
        block_energies.append(-biases[visible_units].sum() - categorical_term - gaussian_term)
    return np.mean(block_energies)


@pytest.fixture(params=[4, 6], ids="group_size={}".format)
def rbm(request):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.5, (2, 25, request.param * GROUP_COUNT + GAUSSIAN_COUNT))
    visible_biases = rng.normal(size=(2, 24))
    return TableRBM(np.array([0, 2, 21, 24]), weights, visible_biases, hidden_temperature=0.3)


def test_free_energies_match_the_formula(rbm):
    expected = [compute_reference_free_energy(rbm, row_codes) for row_codes in CODES]
    np.testing.assert_allclose(rbm.compute_free_energies(CODES), expected, atol=1e-4)


def test_conditionals_match_the_formula(rbm):
    for (first, _, last), logits in zip(CODES, rbm.compute_logits(CODES, 1), strict=True):
        energies = [compute_reference_free_energy(rbm, [first, state, last]) for state in range(19)]
        np.testing.assert_allclose(softmax(logits), softmax(-np.array(energies)), atol=1e-5)


@pytest.mark.parametrize("weight", [-12, 12])
def test_product_of_extreme_normalizer_ratios_does_not_overflow(weight):
    weights = np.zeros((4, 3, 4 * GROUP_COUNT + GAUSSIAN_COUNT))
    weights[:, 1, :-GAUSSIAN_COUNT] = weight
    rbm = TableRBM(np.array([0, 2]), weights, np.zeros((4, 2)), hidden_temperature=0.5)
    logits = rbm.compute_logits(np.array([[-1], [0], [1]]), 0)
    np.testing.assert_allclose(logits, [[0, 0.5 * GROUP_COUNT * weight]] * 3, atol=1e-4)


def test_logits_of_all_columns_equal_those_of_each_column_without_its_cell(rbm):
    codes = np.tile(CODES, (4, 1))  # more rows than one tile
    all_logits = np.empty((rbm.visible_count, len(codes)), np.float32)
    rbm.write_logits(rbm.validate_codes(codes), range(3), all_logits)
    for index, logits in enumerate(np.hsplit(all_logits.T, rbm.state_offsets[1:-1])):
        expected = rbm.compute_logits(np.where(np.arange(3) == index, -1, codes), index)
        np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_surprisals_match_the_conditionals_with_structural_zeros(customer_model, customer_table):
    joint = customer_model.condition_on().joint
    codes = customer_model.schema.encode_rows(customer_model.schema.parse_rows(customer_table))
    codes = np.random.default_rng(0).permuted(codes, axis=0)  # violates the constraints
    assert joint.count_structural_zeros(codes).any()
    surprisals = joint.compute_surprisals(codes)
    for index, column in enumerate(joint.columns):
        rows = np.flatnonzero((codes[:, index] >= 0) & (codes[:, index] < column.value_state_count))
        logits = joint.compute_logits(codes[rows], index)[:, : column.value_state_count]
        expected = -np.log(softmax(logits, axis=1)[np.arange(len(rows)), codes[rows, index]])
        np.testing.assert_allclose(surprisals[rows, index], expected, atol=1e-3)


def test_out_of_bounds_state_is_rejected_before_the_kernel_runs(rbm):
    with pytest.raises(ValueError, match=r"codes\[0, 0\] is 2, expected a state below 2"):
        rbm.compute_logits(np.array([[2, 0, 0]]), 1)
