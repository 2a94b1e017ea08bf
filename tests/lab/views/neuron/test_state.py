import numpy as np
import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import get_message_texts, wait_for_jobs

import conca
from conca.lab.datasets import EVENINGS_PATH
from conca.lab.views.neuron.state import NeuronState
from conca.utils.numerics import sigmoid

pytestmark = pytest.mark.anyio

TARGET_INDEX = 5


async def test_neuron_is_trained_on_the_last_of_several_edits(workspace):
    state = NeuronState(workspace)
    state.toggle_cell(6, TARGET_INDEX)
    state.set_rule("log_loss")
    state.toggle_query(0)
    await wait_for_jobs(workspace)

    edited_table = conca.read_table(EVENINGS_PATH)
    edited_table.loc[6, "went_out"] = 0
    query = {"rain": 0, "study": 0, "weekend": 1, "drink": 0, "dinner": 1}
    expected_probability = conca.TableNeuron().fit(edited_table).predict_proba(query)[1].item()
    logit = state.history.append_bias_input(state.query) @ state.history.weights[-1]
    assert sigmoid(logit) == pytest.approx(expected_probability, abs=0.005)


async def test_constant_target_is_reported_until_the_edit_is_undone(workspace):
    state = NeuronState(workspace)
    for row_index in np.flatnonzero(state.training_data[:, TARGET_INDEX]):
        state.toggle_cell(row_index, TARGET_INDEX)
    await wait_for_jobs(workspace)
    assert state.history is None
    assert "needs an evening with a yes" in get_message_texts(state.runner)[0]
    state.undo_change()
    await wait_for_jobs(workspace)
    assert state.history is not None
    assert state.runner.messages == ()
