"""The trainable modern Hopfield layer (Ramsauer et al., 2021), on `scaled_dot_product_attention`.

In each head, a query q minimizes the energy ½|q|² - log Σ exp(beta q·k) / beta over the keys k.
One update is an attention step. The last update returns a mean of the values instead of the keys.

The attribute names of the layers are keys in users' state dicts, and must not change.
"""

import math
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from conca.utils.validation import check_integer, check_non_negative, check_positive


class AssociationOptions(TypedDict, total=False):
    """The options that `HopfieldPooling` and `HopfieldLookup` pass on."""

    heads: int
    beta: float | None
    steps: int
    project: bool
    hidden_dim: int | None
    output_dim: int | None
    normalize: bool
    dropout: float
    learn_beta: bool


class _AttentionInputs(NamedTuple):
    """Projected inputs of shape (batch, heads, rows, head_dim), with batch axes flattened."""

    queries: Tensor
    keys: Tensor
    values: Tensor | None
    mask: Tensor | None
    batch_shape: torch.Size


def _create_projection(input_dim: int, output_dim: int, project: bool) -> nn.Module:
    return nn.Linear(input_dim, output_dim) if project else nn.Identity()


def _create_normalization(dim: int, normalize: bool) -> nn.Module | None:
    # Unlike `nn.Identity`, None is not in the printed architecture, which checkpoints hash.
    return nn.LayerNorm(dim) if normalize else None


def _normalize_rows(normalization: nn.Module | None, rows: Tensor) -> Tensor:
    return rows if normalization is None else normalization(rows)


def _resolve_dim(name: str, value: int | None, default: int) -> int:
    return default if value is None else check_integer(name, value)


def _check_head_count(name: str, size: int, heads: int) -> None:
    if size % heads != 0:
        raise ValueError(f"{name} must be a multiple of heads, got {name}={size} and heads={heads}")


def _check_rows(name: str, rows: Tensor, dim: int, remedy: str = "") -> None:
    if rows.ndim < 2 or rows.shape[-1] != dim:
        raise ValueError(f"{name} has shape {tuple(rows.shape)}, expected (..., n, {dim}){remedy}")


def _broadcast_mask(
    mask: Tensor, batch_shape: torch.Size, query_count: int, memory_count: int
) -> Tensor:
    """Return `mask` with shape (*batch_shape, 1 or query_count, memory_count)."""
    if mask.dtype != torch.bool:
        raise ValueError(f"mask must be boolean, True where a memory is used, got {mask.dtype}")
    has_query_axis = mask.ndim > len(batch_shape) + 1
    query_mask = mask if has_query_axis else mask.unsqueeze(-2)
    full_shape = (*batch_shape, query_count, memory_count)
    size_pairs = zip(reversed(query_mask.shape), reversed(full_shape), strict=False)
    is_broadcastable = all(size in (1, full_size) for size, full_size in size_pairs)
    if query_mask.ndim > len(full_shape) or not is_broadcastable:
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, "
            f"expected {(*batch_shape, memory_count)} or {full_shape}"
        )
    return query_mask.expand(*batch_shape, -1, memory_count)


class HopfieldAssociation(nn.Module):
    """A layer in which queries retrieve from memories, by default from the queries themselves.

    Parameters
    ----------
    dim : int
        Size of a query, and the default of the other sizes.
    heads : int, default 1
        Number of attention heads. It must divide `hidden_dim`.
    beta : float, optional
        Inverse temperature. The default is 1 / sqrt(hidden_dim / heads).
    steps : int, default 1
        Number of updates. One update is multi-head attention.
    project : bool, default True
        Whether to learn linear projections of the queries, keys, values and output. Without them,
        the layer returns weighted means of the values, which may have any size.
    memory_dim, value_dim : int, optional
        Size of a memory, by default `dim`, and of a value, by default `memory_dim`.
    hidden_dim : int, optional
        Size of the projected queries, keys and values, summed over the heads.
    output_dim : int, optional
        Size of a result. The default is `value_dim` if that is set, and otherwise `dim`.
    normalize : bool, default False
        Whether to apply layer normalization to the inputs of the projections.
    dropout : float, default 0.0
        Probability of dropping an association in the last update, in training mode.
    learn_beta : bool, default False
        Whether each head learns its own `beta`, as the parameter `log_beta`.

    References
    ----------
    Ramsauer et al. (2021), "Hopfield Networks is All You Need".
    """

    def __init__(
        self,
        dim: int,
        *,
        heads: int = 1,
        beta: float | None = None,
        steps: int = 1,
        project: bool = True,
        memory_dim: int | None = None,
        value_dim: int | None = None,
        hidden_dim: int | None = None,
        output_dim: int | None = None,
        normalize: bool = False,
        dropout: float = 0.0,
        learn_beta: bool = False,
    ) -> None:
        super().__init__()
        self.dim = check_integer("dim", dim)
        self.heads = check_integer("heads", heads)
        self.steps = check_integer("steps", steps)
        self.dropout = check_non_negative("dropout", dropout)
        if self.dropout >= 1:
            raise ValueError(f"dropout must be below 1, got {dropout}")
        self.memory_dim = _resolve_dim("memory_dim", memory_dim, dim)
        self.value_dim = _resolve_dim("value_dim", value_dim, self.memory_dim)
        self.hidden_dim = _resolve_dim("hidden_dim", hidden_dim, dim)
        self.output_dim = _resolve_dim("output_dim", output_dim, value_dim or dim)
        _check_head_count("dim" if hidden_dim is None else "hidden_dim", self.hidden_dim, heads)
        if not project:
            self._check_unprojected_dims()
        self._accepts_any_value_dim = value_dim is None and not (project or normalize)

        default_beta = math.sqrt(heads / self.hidden_dim)
        self.log_beta = nn.Parameter(torch.empty(heads)) if learn_beta else None
        self.beta = default_beta if beta is None else beta
        self.query = _create_projection(dim, self.hidden_dim, project)
        self.key = _create_projection(self.memory_dim, self.hidden_dim, project)
        self.value = _create_projection(self.value_dim, self.hidden_dim, project)
        self.output = _create_projection(self.hidden_dim, self.output_dim, project)
        self.query_norm = _create_normalization(dim, normalize)
        self.key_norm = _create_normalization(self.memory_dim, normalize)
        self.value_norm = _create_normalization(self.value_dim, normalize)

    def _check_unprojected_dims(self) -> None:
        for name, size, expected_size in [
            ("memory_dim", self.memory_dim, self.dim),
            ("hidden_dim", self.hidden_dim, self.dim),
            ("output_dim", self.output_dim, self.value_dim),
        ]:
            if size != expected_size:
                raise ValueError(
                    f"{name}={size} requires project=True, and is otherwise {expected_size}"
                )

    @property
    def beta(self) -> float | Tensor:
        """The inverse temperature, or with `learn_beta` a tensor of one per head."""
        return self._initial_beta if self.log_beta is None else self.log_beta.exp()

    @beta.setter
    def beta(self, value: float) -> None:
        self._initial_beta = check_positive("beta", value)
        if self.log_beta is not None:
            nn.init.constant_(self.log_beta, math.log(value))

    def extra_repr(self) -> str:
        """Return the hyperparameters, for `repr`."""
        beta = f"{self._initial_beta:.3g}" if self.log_beta is None else "learned"
        return f"dim={self.dim}, heads={self.heads}, beta={beta}, steps={self.steps}"

    def forward(
        self,
        queries: Tensor,
        memories: Tensor | None = None,
        values: Tensor | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return what each query retrieves.

        Parameters
        ----------
        queries : Tensor of shape (..., n, dim)
        memories : Tensor of shape (..., m, memory_dim), optional
            The default is `queries`.
        values : Tensor of shape (..., m, value_dim), optional
            The default is `memories`.
        mask : boolean Tensor of shape (..., m) or (..., n, m), optional
            True where a memory may be used. A batch axis may have size 1, but may not be omitted.
            A query whose memories are all masked retrieves zeros, before the output projection.
            Masked memories may contain NaN.

        Returns
        -------
        Tensor of shape (..., n, output_dim)
        """
        memories = queries if memories is None else memories
        values = memories if values is None else values
        inputs = self._project_inputs(queries, memories, values, mask)
        assert inputs.values is not None
        states = self._run_updates(inputs, self.steps - 1)
        dropout = self.dropout if self.training else 0.0
        retrieved = self._compute_attention(states, inputs, inputs.values, dropout)
        rows = retrieved.transpose(1, 2).flatten(2)
        return self.output(rows.reshape(*inputs.batch_shape, *rows.shape[1:]))

    def get_association_matrix(
        self, queries: Tensor, memories: Tensor | None = None, *, mask: Tensor | None = None
    ) -> Tensor:
        """Return the weight of each memory in the last update, before dropout.

        Parameters
        ----------
        queries, memories, mask
            As in `forward`.

        Returns
        -------
        Tensor of shape (..., heads, n, m)
            Each row sums to 1, or to 0 for a query whose memories are all masked.
        """
        inputs = self._project_inputs(queries, memories, None, mask)
        scores = self._compute_scores(self._run_updates(inputs, self.steps - 1), inputs)
        weights = scores.softmax(-1)
        if inputs.mask is not None:
            weights = weights.where(inputs.mask, 0)
        return weights.reshape(*inputs.batch_shape, *weights.shape[1:])

    def energy(
        self,
        queries: Tensor,
        memories: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        steps: int = 0,
    ) -> Tensor:
        """Return the energy of each query, summed over the heads.

        Parameters
        ----------
        queries, memories, mask
            As in `forward`.
        steps : int, default 0
            Number of updates before the energy is evaluated.

        Returns
        -------
        Tensor of shape (..., n)
            It is infinite for a query whose memories are all masked.
        """
        inputs = self._project_inputs(queries, memories, None, mask)
        states = self._run_updates(inputs, check_integer("steps", steps, minimum=0))
        scores = self._compute_scores(states, inputs)
        log_normalizers = scores.logsumexp(dim=-1, keepdim=True)
        half_squared_norms = states.square().sum(dim=-1, keepdim=True) / 2
        energies = half_squared_norms - log_normalizers / self._get_head_betas()
        if inputs.mask is not None:
            energies = energies.where(inputs.mask.any(-1, keepdim=True), math.inf)
        return energies.sum(dim=1).reshape(*inputs.batch_shape, states.shape[2])

    def _validate_shapes(self, queries: Tensor, memories: Tensor, values: Tensor | None) -> None:
        _check_rows("queries", queries, self.dim)
        _check_rows("memories", memories, self.memory_dim)
        if values is None:
            return
        is_any_dim_valid = self._accepts_any_value_dim and values.ndim >= 2
        value_dim = values.shape[-1] if is_any_dim_valid else self.value_dim
        _check_rows("values", values, value_dim, ": set value_dim for values of another size")
        if isinstance(self.value, nn.Identity):
            _check_head_count("value_dim", value_dim, self.heads)
        if values.shape[-2] != memories.shape[-2]:
            raise ValueError(
                f"values has {values.shape[-2]} rows, expected {memories.shape[-2]} as in memories"
            )

    def _project_inputs(
        self, queries: Tensor, memories: Tensor | None, values: Tensor | None, mask: Tensor | None
    ) -> _AttentionInputs:
        memories = queries if memories is None else memories
        self._validate_shapes(queries, memories, values)
        batch_shape = torch.broadcast_shapes(
            *(rows.shape[:-2] for rows in (queries, memories, values) if rows is not None)
        )
        if mask is not None:
            mask = _broadcast_mask(mask, batch_shape, queries.shape[-2], memories.shape[-2])
            # Padding may contain NaN, which a zero attention weight does not cancel.
            is_used = mask.any(dim=-2).unsqueeze(-1)
            if queries is memories:
                queries = queries.where(is_used | queries.isfinite(), 0)
            memories = memories.where(is_used, 0)
            values = None if values is None else values.where(is_used, 0)
            mask = mask.reshape(batch_shape.numel(), 1, *mask.shape[-2:])
        if values is not None:
            values = self._split_heads(
                self.value(_normalize_rows(self.value_norm, values)), batch_shape
            )
        return _AttentionInputs(
            queries=self._split_heads(
                self.query(_normalize_rows(self.query_norm, queries)), batch_shape
            ),
            keys=self._split_heads(self.key(_normalize_rows(self.key_norm, memories)), batch_shape),
            values=values,
            mask=mask,
            batch_shape=batch_shape,
        )

    def _split_heads(self, rows: Tensor, batch_shape: torch.Size) -> Tensor:
        """Reshape to (batch, heads, rows, head_dim), which torch's fused kernels require."""
        rows = rows.expand(*batch_shape, -1, -1).reshape(batch_shape.numel(), *rows.shape[-2:])
        return rows.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _run_updates(self, inputs: _AttentionInputs, step_count: int) -> Tensor:
        """Return the queries after `step_count` Hopfield updates."""
        states = inputs.queries
        for _ in range(step_count):
            states = self._compute_attention(states, inputs, inputs.keys)
        return states

    def _get_head_betas(self) -> float | Tensor:
        """Return the inverse temperature in a form that broadcasts against the heads' rows."""
        return self._initial_beta if self.log_beta is None else self.log_beta.exp()[:, None, None]

    def _compute_scores(self, states: Tensor, inputs: _AttentionInputs) -> Tensor:
        """Return beta q·k, which is -inf for a masked memory unless the query has no other."""
        scores = self._get_head_betas() * states @ inputs.keys.mT
        if inputs.mask is None:
            return scores
        # A row of only -inf would make the gradients of the entire batch NaN.
        has_memories = inputs.mask.any(-1, keepdim=True)
        return scores.masked_fill(has_memories & ~inputs.mask, -math.inf)

    def _compute_attention(
        self, states: Tensor, inputs: _AttentionInputs, values: Tensor, dropout: float = 0.0
    ) -> Tensor:
        scale = self._get_head_betas()
        if isinstance(scale, Tensor):  # The fused kernels take only a constant scale.
            states = scale * states
            scale = 1.0
        return scaled_dot_product_attention(
            states, inputs.keys, values, inputs.mask, dropout, scale=scale
        )
