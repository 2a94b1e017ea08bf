"""Evaluation of a fitted `PairEnergy` on many inputs, in chunks of bounded memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from conca.neural.conditional import mode_search
from conca.neural.conditional.pair_energy import LabelEnergy, NumericEnergy
from conca.runtime.progress import track_progress

#: Estimated number of tensor elements that one chunk may use.
MAX_CHUNK_ELEMENTS = 2**19


class ChunkedEvaluator:
    """Runs `module` without gradients, on its own device, and returns results on that of `inputs`.

    `repeats_inputs` says whether the network receives a copy of the input with every target.
    """

    def __init__(self, module: LabelEnergy | NumericEnergy, *, repeats_inputs: bool) -> None:
        self._module = module
        self._input_size = module.standardizer.mean.numel()
        #: A heuristic count of the elements that the network needs for one pair.
        self._pair_size = 32
        if isinstance(module, NumericEnergy):
            self._pair_size += 8 * module.target_size
        if repeats_inputs:
            self._pair_size += self._input_size

    def compute_energies(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of encoded `targets` (n, m, ...)."""
        module = self._module
        pair_count = module.class_count if isinstance(module, LabelEnergy) else targets.shape[1]
        (energies,) = self._map_chunks(
            lambda *chunk: [module.compute_energies(*chunk)], pair_count, inputs, targets
        )
        return energies

    def rank_candidates(self, inputs: Tensor, candidates: Tensor, count: int) -> mode_search.Minima:
        """Return the `count` lowest-energy of the encoded `candidates` (n, m, ...)."""
        energies, indices = self.compute_energies(inputs, candidates).topk(count, largest=False)
        input_indices = torch.arange(len(candidates), device=indices.device)
        return mode_search.Minima(candidates[input_indices[:, None], indices], energies)

    def find_minima(self, inputs: Tensor, count: int) -> mode_search.Minima:
        """Return the `count` lowest distinct minima of a numeric target."""
        module = self._module
        assert isinstance(module, NumericEnergy)
        targets, energies = self._map_chunks(
            lambda chunk: mode_search.find_minima(module, chunk, count),
            mode_search.START_COUNT,
            inputs,
        )
        return mode_search.Minima(targets, energies)

    def _map_chunks(
        self, function: Callable[..., Sequence[Tensor]], pairs_per_row: int, *data: Tensor
    ) -> list[Tensor]:
        """Apply `function` to chunks of the rows of `data`, and concatenate each of its results."""
        row_size = pairs_per_row * self._pair_size + self._input_size
        chunk_row_count = max(1, MAX_CHUNK_ELEMENTS // row_size)
        model_device = self._module.reference_tensor.device
        inputs = data[0]
        chunk_results = []
        with torch.no_grad(), track_progress("answering") as report_progress:
            for chunk in zip(*(tensor.split(chunk_row_count) for tensor in data), strict=True):
                results = function(*(tensor.to(model_device) for tensor in chunk))
                chunk_results.append([result.to(inputs.device) for result in results])
                report_progress(len(chunk_results) * chunk_row_count / max(1, len(inputs)))
        return [torch.cat(results) for results in zip(*chunk_results, strict=True)]
