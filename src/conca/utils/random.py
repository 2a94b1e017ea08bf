"""Random number generators from the `seed` and `random_state` arguments."""

import sys

import numpy as np
lazy import torch

from conca.utils.validation import check_integer

type Seed = int | np.integer | np.random.Generator | np.random.RandomState | torch.Generator | None


def create_rng(seed: Seed) -> np.random.Generator:
    """Return a NumPy generator for `seed`. A NumPy `Generator` is returned as it is."""
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(int(seed.randint(2**62, dtype=np.int64)))
    # A caller who has a torch generator has imported torch; others must not pay for the import.
    if sys.modules.get("torch") and isinstance(seed, torch.Generator):
        integer_seed = int(torch.randint(2**62, (), generator=seed, device=seed.device))
        return np.random.default_rng(integer_seed)
    return np.random.default_rng(check_integer("seed", seed, minimum=0))


def create_torch_generator(seed: Seed, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a new torch generator on `device`, seeded with one draw from `seed`."""
    return torch.Generator(device).manual_seed(int(create_rng(seed).integers(2**63)))
