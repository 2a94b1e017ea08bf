import numpy as np
import pandas as pd
import pytest

from conca.tables.schema.format_inference import infer_formats
from conca.tables.schema.value_format import ValueFormat


@pytest.mark.parametrize(
    "value_format",
    [
        ValueFormat(),
        ValueFormat(decimal=",", thousands="."),
        ValueFormat(thousands=",", prefix="$"),
        ValueFormat(decimal=",", thousands=" ", suffix=" kg"),
    ],
)
def test_formatted_numbers_determine_their_format_and_values(value_format):
    values = np.random.default_rng(0).normal(scale=1e5, size=100).round(2)
    texts = pd.Series(value_format.format_values(values), dtype="str")
    (candidate,) = infer_formats(texts)
    assert candidate.value_format == value_format
    np.testing.assert_array_equal(candidate.values, values)


def test_ambiguous_number_gives_the_decimal_point_candidate_first():
    candidates = infer_formats(pd.Series(["1.234"], dtype="str"))
    assert [candidate.values.item() for candidate in candidates] == [1.234, 1234]


def test_format_values_omits_nan_and_the_sign_of_zero():
    values = np.array([np.nan, -0.0, 2.0, 2.5])
    assert ValueFormat(decimal=",").format_values(values) == ["", "0", "2", "2,5"]
