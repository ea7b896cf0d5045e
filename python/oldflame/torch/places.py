"""Which card a caller means."""

from typing import TypeAlias

import torch

from oldflame.torch import NAME

# None is the current card.
Place: TypeAlias = torch.device | str | int | None


def current_device() -> int:
    return int(torch._C._accelerator_getDeviceIndex())


def given_index(place: Place) -> int | None:
    if place is None or isinstance(place, int):
        return place
    device = torch.device(place)
    if device.type != NAME:
        raise ValueError(f"Expected an {NAME} device, but got: {place}")
    return None if device.index is None else int(device.index)


def index_of(place: Place) -> int:
    index = given_index(place)
    return current_device() if index is None else index


def device_at(place: Place) -> torch.device:
    return torch.device(NAME, index_of(place))


def set_device(device: Place) -> None:
    """A negative index changes nothing."""
    if (index := index_of(device)) >= 0:
        torch._C._accelerator_setDeviceIndex(index)
