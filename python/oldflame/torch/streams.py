"""The streams and events of `torch.oldflame`."""

from typing import Any

import torch

from oldflame.torch import NAME
from oldflame.torch.initialization import init
from oldflame.torch.places import Place, current_device, device_at, index_of, set_device


class Stream(torch.Stream):
    def __new__(cls, device: Place = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        init()
        return super().__new__(cls, device_at(device), priority=priority)


class _AnyEvent(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Event)


class Event(torch.Event, metaclass=_AnyEvent):
    def __new__(cls, enable_timing: bool = False, blocking: bool = False) -> Any:
        # Some of PyTorch's methods refuse a subclass as their argument.
        return torch.Event(NAME, enable_timing=enable_timing, blocking=blocking)


def _like(other: torch.Stream, stream_id: int) -> Stream:
    stream: Stream = Stream(
        stream_id=stream_id, device_index=other.device_index, device_type=other.device_type
    )
    return stream


def current_stream(device: Place = None) -> Stream:
    current = torch.accelerator.current_stream(index_of(device))
    return _like(current, current.stream_id)


def default_stream(device: Place = None) -> Stream:
    return _like(current_stream(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext:
    """Makes a stream, and its card, the current ones. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._before: list[tuple[Stream | None, int]] = []

    def __enter__(self) -> None:
        replaced = None if self.stream is None else current_stream(self.stream.device)
        self._before.append((replaced, current_device()))
        set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        replaced, card = self._before.pop()
        if replaced is not None:
            set_stream(replaced)
            set_device(card)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def synchronize(device: Place = None) -> None:
    init()
    torch.accelerator.synchronize(index_of(device))
