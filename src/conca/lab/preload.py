"""Background loading of the library after the first page is served.

The server starts without pandas and Numba. A single thread imports them, because concurrent
imports of one package can observe it partially initialized. That thread then loads or compiles the
table kernels.
"""

import functools
import importlib
import threading

import conca
from conca.lab import datasets

#: Set once the preloading thread has imported every module that the jobs use.
imports_finished = threading.Event()

_PRELOADED_NAMES = (
    "open_table",
    "write_table",
    "TableModel",
    "TableNeuron",
    "read_problem",
    "minimize",
)


@functools.cache
def start_preloading() -> None:
    """Start the preloading thread. Later calls have no effect."""
    threading.Thread(target=_preload_library, daemon=True).start()


def _preload_library() -> None:
    try:
        for name in _PRELOADED_NAMES:
            getattr(conca, name)  # Resolves the lazy import.
        importlib.import_module("conca.hopfield")
    finally:
        imports_finished.set()
    with conca.watching(lambda stage, fraction: False):  # Suppresses the terminal progress bars.
        model = conca.TableModel(n_jobs=1).fit(datasets.generate_customers(40))
        model.predict_proba({}, "Contract")
