import numpy as np
import pandas as pd
import pytest

from conca.tables.formats.cell_formatting import format_column
from conca.tables.formats.dialect import Dialect
from conca.tables.schema.value_format import FLOAT64_DIGITS, ValueFormat


@pytest.mark.parametrize("decimal", [".", ","])
def test_floats_of_any_magnitude_have_the_text_of_their_value_format(decimal):
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** np.arange(-12, 20)
    fractions = np.outer(magnitudes, rng.normal(size=20)).ravel()
    special_values = [0, -0.0, np.nan, np.inf, -np.inf]
    values = np.concatenate([magnitudes, fractions, fractions.round(), special_values])
    expected = ValueFormat(decimal=decimal).format_values(values, FLOAT64_DIGITS)
    assert format_column(pd.Series(values), Dialect(decimal=decimal)).to_pylist() == expected


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float64", "Sparse[float]", "category"])
def test_float_has_its_shortest_text_in_each_dtype(dtype):
    cells = pd.Series([0.1, np.nan, 2], dtype=dtype)
    assert format_column(cells, Dialect()).to_pylist() == ["0.1", "", "2"]
