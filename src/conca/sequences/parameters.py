"""The fields and couplings of a fully connected Potts model, and the scores derived from them."""

from dataclasses import dataclass

import numpy as np

from conca.kernels.potts.pairs import add_block_products
from conca.potts.coefficients import PottsCoefficients
from conca.utils.validation import check_integer


def get_pair_columns(column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns i and j < i of each pair, in the order of pair blocks."""
    return np.tril_indices(column_count, -1)


def get_pair_slice(column: int) -> slice:
    """Return the pair blocks of `column` with each earlier column."""
    return slice(column * (column - 1) // 2, column * (column + 1) // 2)


def rank_contacts(
    scores: np.ndarray, pair_count: int | None, min_separation: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns i and j >= i + `min_separation` of the best pairs, or of all, in order."""
    if pair_count is not None:
        check_integer("n", pair_count)
    first, second = np.triu_indices(len(scores), check_integer("min_separation", min_separation))
    order = np.argsort(-scores[first, second], kind="stable")[:pair_count]
    return first[order], second[order]


def multiply_blocks(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix of pair `blocks` times `vectors`, of shape (L, q), as float64."""
    products = np.zeros(vectors.shape)
    add_block_products(blocks, np.asarray(vectors, np.float64), products)
    return products


@dataclass(frozen=True, eq=False)
class PottsParameters:
    """The energy Σ fields[i, x_i] + Σ_{i>j} couplings[pair(i, j), x_i, x_j]."""

    #: float64 of shape (column_count, state_count).
    fields: np.ndarray
    #: float32 pair blocks, as defined in `conca.kernels.potts.pairs`.
    couplings: np.ndarray

    @classmethod
    def from_centered(
        cls, centered_fields: np.ndarray, couplings: np.ndarray, frequencies: np.ndarray
    ) -> PottsParameters:
        """Convert from an energy whose `couplings` act on one-hot states minus `frequencies`."""
        return cls(centered_fields - multiply_blocks(couplings, frequencies), couplings)

    def to_coefficients(self) -> PottsCoefficients:
        """Return the same energy with a symmetric matrix of couplings."""
        column_count, state_count = self.fields.shape
        matrix = np.zeros((column_count, state_count, column_count, state_count), np.float32)
        later_columns, earlier_columns = get_pair_columns(column_count)
        matrix[later_columns, :, earlier_columns] = self.couplings
        matrix[earlier_columns, :, later_columns] = self.couplings.swapaxes(1, 2)
        return PottsCoefficients(
            np.full(column_count, state_count),
            self.fields.flatten(),
            matrix.reshape(self.fields.size, self.fields.size),
        )

    def compute_contact_scores(self, residue_states: np.ndarray) -> np.ndarray:
        """Return the Frobenius norms in the zero-sum gauge, with the average product correction."""
        column_count = len(self.fields)
        norms = np.zeros((column_count, column_count))
        if len(residue_states) < 2:
            return norms
        for column in range(1, column_count):
            blocks = self.couplings[get_pair_slice(column)]
            blocks = blocks[:, residue_states][:, :, residue_states].astype(np.float64)
            blocks -= blocks.mean(axis=1, keepdims=True)
            blocks -= blocks.mean(axis=2, keepdims=True)
            norms[column, :column] = np.linalg.norm(blocks, axis=(1, 2))
        norms += norms.T.copy()
        if not norms.any():
            return norms
        sums = norms.sum(axis=0)
        scores = norms - np.outer(sums, sums) / sums.sum() * column_count / (column_count - 1)
        np.fill_diagonal(scores, 0)
        return scores

    def compute_mutation_scores(self, wild_type: np.ndarray) -> np.ndarray:
        """Return the energy of `wild_type` minus that of each single mutant, of shape (L, q)."""
        one_hot = np.eye(self.fields.shape[1])[wild_type]
        local_energies = self.fields + multiply_blocks(self.couplings, one_hot)
        return np.take_along_axis(local_energies, wild_type[:, None], axis=1) - local_energies
