"""Runs of adabmDCA and pydca on one core. Each returns its CPU seconds and quality over time."""

import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np
from potts_data import compute_precision, encode_sequences, get_alignment_path

import conca
from conca.sequences.parameters import PottsParameters


class TimeLimitError(Exception):
    """Raised in a peer's callback to end its run."""


def run_adabmdca_pseudo_likelihood(family, time_limit):
    """Return [seconds, precision] after each gradient of a default fit, its weights included."""
    import torch
    from adabmDCA.dca import get_contact_map
    from adabmDCA.fasta import compute_weights
    from adabmDCA.plm import fit_plm
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    torch.set_num_threads(1)
    alignment = conca.read_alignment(get_alignment_path(family))
    states = torch.from_numpy(encode_sequences(alignment, alignment.alphabet)).unique(dim=0)
    optimizers = []
    trace = []

    def record_precision(evaluation_index, objective):
        nonlocal start_time
        pause_time = time.process_time()
        fields, couplings = (tensor.detach() for tensor in optimizers[0].param_groups[0]["params"])
        parameters = {"bias": fields, "coupling_matrix": couplings}
        with np.errstate(invalid="ignore"):
            scores = get_contact_map(parameters, alignment.alphabet)
        trace.append([pause_time - start_time, compute_precision(scores, family)])
        start_time += time.process_time() - pause_time
        if trace[-1][0] > time_limit:
            raise TimeLimitError

    with register_optimizer_step_pre_hook(lambda optimizer, *_: optimizers.append(optimizer)):
        start_time = time.process_time()
        weights = compute_weights(states).flatten()
        try:
            fit_plm(states, weights, len(alignment.alphabet), progress=record_precision)
        except TimeLimitError:
            return {"trace": trace, "is_complete": False}
    return {"trace": trace, "is_complete": True}


def run_pydca(family, max_iterations):
    """Return the seconds and precision of the C++ fit. Its default is 100 iterations."""
    from pydca.plmdca.plmdca import PlmDCA

    alignment = conca.read_alignment(get_alignment_path(family))
    column_count = len(alignment[0])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "alignment.fasta"
        path.write_text("".join(f">{index}\n{row}\n" for index, row in enumerate(alignment)))
        model = PlmDCA(str(path), "protein", max_iterations=max_iterations)
        start_time = time.process_time()
        values = model.get_fields_and_couplings_from_backend()
        seconds = time.process_time() - start_time
    blocks = np.zeros((column_count, column_count, 21, 21), np.float32)
    blocks[np.triu_indices(column_count, 1)] = values[21 * column_count :].reshape(-1, 21, 21)
    pair_blocks = blocks.swapaxes(0, 1)[np.tril_indices(column_count, -1)]
    parameters = PottsParameters(np.zeros((column_count, 21)), pair_blocks)
    scores = parameters.compute_contact_scores(np.arange(20))  # its gap is the last state
    return {"seconds": seconds, "precision": compute_precision(scores, family)}


def run_adabmdca_boltzmann_learning(family, learning_rate, chain_count, time_limit):
    """Return [seconds, Pearson] of its persistent chains, after each update."""
    # adabmDCA imports this logging service's client even when its logging is off.
    sys.modules.setdefault("wandb", types.ModuleType("wandb"))
    import torch
    from adabmDCA.training.api import train_model

    torch.set_num_threads(1)
    path = get_alignment_path(family)
    options = {"alphabet": conca.read_alignment(path).molecule, "device": "cpu"}
    train_model(path, n_chains=16, max_epochs=1, no_reweighting=True, **options)  # compiles
    trace = []

    def record_pearson(event):
        trace.append([time.process_time() - start_time, event.metrics["Pearson"]])
        if trace[-1][0] > time_limit:
            raise TimeLimitError

    start_time = time.process_time()
    try:
        train_model(
            path,
            learning_rate=learning_rate,
            n_chains=chain_count,
            progress=record_pearson,
            **options,
        )
    except TimeLimitError:
        return {"trace": trace, "is_complete": False}
    return {"trace": trace, "is_complete": True}
