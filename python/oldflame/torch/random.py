"""The generator functions of `torch.oldflame`."""

from collections.abc import Iterable

import torch

from oldflame.torch.initialization import init
from oldflame.torch.places import Place, given_index, index_of

_adapter = torch.ops.oldflame


def _get_generator(device: Place) -> torch.Generator:
    init()
    generator: torch.Generator = _adapter.default_generator(index_of(device))
    return generator


def manual_seed(seed: int) -> None:
    """No way of seeding starts the driver, so a forked DataLoader worker may seed too."""
    _adapter.current_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    _adapter.seed_all((int(seed) + 2**63) % 2**64 - 2**63)


def seed() -> None:
    _adapter.current_generator().seed()


def seed_all() -> None:
    manual_seed_all(_adapter.current_generator().seed())


def initial_seed() -> int:
    return int(_get_generator(None).initial_seed())


def get_rng_state(device: Place = None) -> torch.Tensor:
    return _get_generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Place = None) -> None:
    """As with CUDA, restoring a checkpoint's state does not initialise the device."""
    index = given_index(device)
    generator = _adapter.current_generator() if index is None else _adapter.default_generator(index)
    generator.set_state(new_state.cpu().contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(_adapter.device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
