import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import conca


def create_subjects(subject_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(subject_count, 4)).round(2), columns=list("abcy"))


def test_groups_keep_intervals_honest_for_new_subjects():
    labels = np.repeat(np.arange(60), 6)
    visits = create_subjects(60, seed=0).loc[labels]
    new_subjects = create_subjects(500, seed=1)

    def compute_coverage(table, **options):
        model = conca.TableModel(random_state=0).fit(table, "y", **options)
        return new_subjects["y"].between(*model.predict_interval(new_subjects).to_numpy().T).mean()

    assert compute_coverage(visits.assign(site=labels), groups="site") > 0.8
    assert compute_coverage(visits.assign(patient_id=[f"P{label:03}" for label in labels])) > 0.8
    assert compute_coverage(visits, groups=np.arange(len(visits))) < 0.7


def test_weights_correct_an_oversampled_outcome():
    rng = np.random.default_rng(0)
    is_case = np.arange(800) % 2 == 0
    is_exposed = rng.random(800) < np.where(is_case, 0.8, 0.3)
    weights = np.where(is_case, 1, 4)
    table = pd.DataFrame(
        {"case": is_case, "exposed": is_exposed, "dose": is_case + rng.normal(size=800)}
    )
    model = conca.TableModel(random_state=0).fit(table.assign(weight=weights), "case", "weight")
    assert model.columns_.loc["weight", "role"] == "ignore"
    assert model.sample(3000)["case"].mean() == pytest.approx(0.2, abs=0.04)
    expected = np.average(is_case[is_exposed], weights=weights[is_exposed])
    assert model.predict_proba({"exposed": True})[True].item() == pytest.approx(expected, abs=0.05)
    assert np.average(model.predict_proba(table)[True], weights=weights) == pytest.approx(
        0.2, abs=0.03
    )


def test_rows_with_zero_weight_have_no_effect(short_training):
    table = create_subjects(80, seed=0)
    weights = np.arange(80) % 2 * 7.0
    weighted = conca.TableModel(random_state=0).fit(table, sample_weight=weights)
    filtered = conca.TableModel(random_state=0).fit(table[1::2])
    assert_frame_equal(weighted.predict_proba(table, "y"), filtered.predict_proba(table, "y"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 2]}, r"sample_weight has shape \(2,\)"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight is -1 at row index 1"),
        ({"sample_weight": [1, 1, np.nan]}, "sample_weight is nan at row index 2"),
        ({"sample_weight": [0, 0, 1]}, "sample_weight is positive in 1 rows"),
        ({"groups": "subject"}, "no column 'subject'"),
        ({"groups": "y", "target": "y"}, "groups is 'y', which is the target"),
    ],
)
def test_fit_rejects_invalid_annotations(options, message):
    with pytest.raises(ValueError, match=message):
        conca.TableModel().fit(create_subjects(3, seed=0), **options)
