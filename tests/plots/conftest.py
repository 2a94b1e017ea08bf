import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def figure_cleanup():
    yield
    plt.close("all")
