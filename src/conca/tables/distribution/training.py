"""Training of the table RBM by pseudo-likelihood on randomly masked rows.

Each conditional is exact, so training needs no Markov chain. Because the mask rate varies by row,
the RBM learns to predict any cell from any subset of the other cells.

References
----------
Besag (1975). Statistical analysis of non-lattice data. The Statistician 24.

Uria, Murray and Larochelle (2014). A deep and tractable density estimator. ICML.
"""

from collections.abc import Sequence

import numpy as np

from conca.runtime.executor import Task
from conca.tables.distribution.block_trainer import BlockParameters, BlockTrainer, TrainingData
from conca.tables.distribution.features import build_features
from conca.tables.distribution.rbm import TableRBM, compute_state_offsets
from conca.tables.distribution.sample_design import SampleDesign
from conca.tables.distribution.training_config import TrainingConfig
from conca.tables.schema.columns import ModeledColumn

TRAINING = TrainingConfig()


def create_block_tasks(
    columns: Sequence[ModeledColumn],
    codes: np.ndarray,
    target_index: int | None,
    design: SampleDesign,
    rng: np.random.Generator,
) -> list[Task[BlockParameters]]:
    """Create the tasks that train one block of hidden units on each split of `design`.

    The conditional of the column `target_index`, if any, has the most weight in the loss.
    """
    if design.effective_count < TRAINING.min_target_row_count:
        target_index = None
    data = TrainingData(codes, design.weights, build_features(columns, codes, design), target_index)
    return [
        BlockTrainer(data, split, TRAINING, block_rng).train_block()
        for split, block_rng in zip(design.splits, rng.spawn(len(design.splits)), strict=True)
    ]


def assemble_rbm(columns: Sequence[ModeledColumn], blocks: Sequence[BlockParameters]) -> TableRBM:
    """Stack the parameters of `blocks` into one RBM."""
    weights = np.stack([block.weights for block in blocks])
    visible_biases = np.stack([block.visible_biases for block in blocks])
    state_offsets = compute_state_offsets(columns)
    return TableRBM(state_offsets, weights, visible_biases, TRAINING.hidden_temperature)
