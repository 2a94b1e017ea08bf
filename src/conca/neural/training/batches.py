"""The split of the examples into training and validation rows, and mini-batches of both."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

VALIDATION_BATCH_COUNT = 8
MAX_VALIDATION_ROWS = 2048


def _count_validation_rows(row_count: int) -> int:
    """Return a tenth of the rows but at least 200, and never more than a fifth of them."""
    validation_count = min(row_count // 5, max(200, row_count // 10), MAX_VALIDATION_ROWS)
    return validation_count if validation_count >= VALIDATION_BATCH_COUNT else 0


class BatchSampler:
    """Selects the same rows from each tensor in `data`.

    The tensors stay on their own device, and batches are copied to that of `generator`.
    """

    def __init__(
        self,
        data: Sequence[Tensor],
        batch_size: int,
        generator: torch.Generator,
        *,
        use_validation: bool,
    ) -> None:
        self.data = data
        self.batch_size = batch_size
        self.generator = generator
        row_count = len(data[0])
        validation_count = _count_validation_rows(row_count) if use_validation else 0
        # The split depends only on row_count, so that an unseeded run can resume too.
        order = torch.randperm(row_count, generator=torch.Generator().manual_seed(0), device="cpu")
        self._validation_indices = order[:validation_count]
        self._training_indices = order[validation_count:]

    @property
    def has_validation_rows(self) -> bool:
        """Whether any rows are held out."""
        return len(self._validation_indices) > 0

    def _gather_rows(self, indices: Tensor) -> list[Tensor]:
        device = self.generator.device
        return [tensor[indices.to(tensor.device)].to(device) for tensor in self.data]

    def get_training_subset(self, max_row_count: int) -> list[Tensor]:
        """Return a fixed random subset of the training rows, without duplicates."""
        return self._gather_rows(self._training_indices[:max_row_count])

    def get_validation_rows(self) -> list[Tensor]:
        """Return the validation rows, of which there may be none."""
        return self._gather_rows(self._validation_indices)

    def select_training_indices(self, mask: Tensor) -> Tensor:
        """Return the training rows in `mask`, or its validation rows if it has no others."""
        mask = mask.cpu()
        indices = self._training_indices[mask[self._training_indices]]
        return indices if len(indices) > 0 else mask.nonzero()[:, 0]

    def draw_batch(self) -> list[Tensor]:
        """Draw `batch_size` training rows with replacement."""
        positions = torch.randint(
            len(self._training_indices),
            (self.batch_size,),
            generator=self.generator,
            device=self.generator.device,
        )
        return self._gather_rows(self._training_indices[positions.cpu()])

    def create_validation_batches(self) -> list[list[Tensor]]:
        """Return the validation rows, if any, in batches tiled to at least `batch_size` rows."""
        if not self.has_validation_rows:
            return []
        return [
            self._gather_rows(indices.repeat(math.ceil(self.batch_size / len(indices))))
            for indices in self._validation_indices.tensor_split(VALIDATION_BATCH_COUNT)
        ]
