"""Energy-based models: learn an energy function from data, then minimize it or sample from it."""

# Names load on first use, so that a command pays only for the libraries it needs.
lazy from conca.api import log_partition as log_partition
lazy from conca.api import minimize as minimize
lazy from conca.api import sample as sample
lazy from conca.boltzmann.estimators.deep import DeepBoltzmannMachine as DeepBoltzmannMachine
lazy from conca.boltzmann.estimators.general import BoltzmannMachine as BoltzmannMachine
lazy from conca.boltzmann.estimators.rbm import RBM as RBM
lazy from conca.dimod_sampler import DimodSampler as DimodSampler
lazy from conca.formats.reader import read_problem as read_problem
lazy from conca.hopfield.classical import Hopfield as Hopfield
lazy from conca.hopfield.dense import DenseHopfield as DenseHopfield
lazy from conca.hopfield.modern import ModernHopfield as ModernHopfield
lazy from conca.inference.results import ConvergenceWarning as ConvergenceWarning
lazy from conca.inference.results import Interrupted as Interrupted
lazy from conca.inference.results import LogZ as LogZ
lazy from conca.inference.results import Samples as Samples
lazy from conca.inference.results import Solution as Solution
lazy from conca.ising.model import Ising as Ising
lazy from conca.neuron.estimator import Neuron as Neuron
lazy from conca.persistence import load as load
lazy from conca.persistence import save as save
lazy from conca.polynomial.maxsat import MaxSat as MaxSat
lazy from conca.potts.model import Potts as Potts
lazy from conca.runtime.progress import watching as watching
lazy from conca.sequences.alignment import Alignment as Alignment
lazy from conca.sequences.alignment import read_alignment as read_alignment
lazy from conca.sequences.estimator import PottsMachine as PottsMachine
lazy from conca.tables.estimators.sklearn_wrappers import TableClassifier as TableClassifier
lazy from conca.tables.estimators.sklearn_wrappers import TableImputer as TableImputer
lazy from conca.tables.estimators.sklearn_wrappers import TableRegressor as TableRegressor
lazy from conca.tables.estimators.table_model import TableModel as TableModel
lazy from conca.tables.estimators.table_neuron import TableNeuron as TableNeuron
lazy from conca.tables.formats.dialect import TableFile as TableFile
lazy from conca.tables.formats.reader import open_table as open_table
lazy from conca.tables.formats.reader import read_table as read_table
lazy from conca.tables.formats.writer import rewrite_table as rewrite_table
lazy from conca.tables.formats.writer import write_table as write_table

__all__ = [name for name in dir() if not name.startswith("_")]

# Public too, but not for `import *`: one needs torch.
lazy from conca import hopfield, neural, plots  # noqa: F401


def __dir__() -> list[str]:
    """Without the subpackages, or `help(conca)` would need torch."""
    return __all__
