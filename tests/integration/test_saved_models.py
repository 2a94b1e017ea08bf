"""Files of each released format load, and give their recorded answers."""

import numpy as np
from support.saved_models import (
    MODEL_PATHS,
    compute_answers,
    parametrize_model_paths,
    read_recorded_answers,
    skip_if_unavailable,
)

import conca
from conca import persistence


def test_every_savable_class_has_a_fixture():
    assert {path.stem for path in MODEL_PATHS} == set(persistence._MODULES)


@parametrize_model_paths
def test_released_file_gives_recorded_answers_and_round_trips(path, tmp_path):
    skip_if_unavailable(path)
    answers = compute_answers(conca.load(path))
    np.testing.assert_allclose(answers, read_recorded_answers(path), rtol=1e-4, atol=1e-5)
    conca.save(conca.load(path), tmp_path / "copy")
    np.testing.assert_array_equal(compute_answers(conca.load(tmp_path / "copy")), answers)
