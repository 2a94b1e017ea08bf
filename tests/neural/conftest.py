import dataclasses

import pytest


@pytest.fixture(scope="module", autouse=True)
def single_torch_thread():
    """Small tensors gain nothing from threads, which would compete with parallel test workers."""
    torch = pytest.importorskip("torch")
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(previous_thread_count)


@pytest.fixture(scope="module", autouse=True)
def small_mixture_ensembles():
    """Further EM restarts run the same code, and would dominate the time of short fits."""
    ensemble = pytest.importorskip("conca.neural.density.ensemble")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ensemble, "CONFIG", dataclasses.replace(ensemble.CONFIG, max_restart_count=1))
        yield
