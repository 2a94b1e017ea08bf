"""Forward stepwise least squares for many targets at once, each with its own row weights."""

import torch
from torch import Tensor

#: A column is collinear if the selected ones leave less than this fraction of its squared norm.
MIN_RELATIVE_NORM = 1e-11


def fit_sparse_regressions(
    design: Tensor,
    targets: Tensor,
    weights: Tensor,
    preferences: Tensor,
    *,
    max_term_count: int,
    min_t_statistic: float,
) -> Tensor:
    """Regress each target on the first column of `design`, and on the most useful other columns.

    Parameters
    ----------
    design : Tensor of shape (rows, columns)
    targets, weights : Tensor of shape (targets, rows)
    preferences : Tensor of shape (targets, columns)
        Multipliers of each column's gain when columns compete. 0 excludes a column.
    max_term_count : int
        The maximum number of columns per target, besides the first.
    min_t_statistic : float
        The significance that a column needs, at the effective sample size of the weights.

    Returns
    -------
    Tensor of shape (columns, targets)
        The coefficients.
    """
    target_count = len(targets)
    min_gains = min_t_statistic**2 * weights.square().sum(1) / weights.sum(1).square()
    min_gains = min_gains / (1 + min_gains)
    root_weights = weights.sqrt()
    residuals = targets * root_weights
    total_norms = weights @ design.square()
    remaining_norms = total_norms.clone()
    indices = torch.zeros(target_count, dtype=torch.long, device=design.device)
    is_selected = torch.ones_like(indices, dtype=torch.bool)
    identity = torch.eye(design.shape[1], dtype=design.dtype, device=design.device)
    # Orthonormal vectors by Gram-Schmidt, each with its coefficients in the columns of `design`.
    basis: list[tuple[Tensor, Tensor]] = []
    coefficients = torch.zeros_like(total_norms)
    while True:
        vectors = design.T[indices] * root_weights
        combinations = identity[indices]
        for previous_vectors, previous_combinations in basis:
            overlaps = torch.linalg.vecdot(vectors, previous_vectors)[:, None]
            vectors = vectors - overlaps * previous_vectors
            combinations = combinations - overlaps * previous_combinations
        normalizers = (1 / vectors.norm(dim=1)).where(is_selected, 0.0)[:, None]
        vectors = vectors * normalizers
        combinations = combinations * normalizers
        basis.append((vectors, combinations))

        projections = torch.linalg.vecdot(residuals, vectors)[:, None]
        residuals = residuals - projections * vectors
        coefficients += projections * combinations
        if len(basis) > max_term_count:
            return coefficients.T

        remaining_norms -= ((vectors * root_weights) @ design).square()
        reductions = ((residuals * root_weights) @ design).square() / remaining_norms
        is_significant = reductions > (min_gains * residuals.square().sum(1))[:, None]
        is_candidate = is_significant & (remaining_norms > MIN_RELATIVE_NORM * total_norms)
        best_scores, indices = (reductions * preferences).where(is_candidate, 0.0).max(1)
        is_selected = best_scores > 0
        if not is_selected.any():
            return coefficients.T
