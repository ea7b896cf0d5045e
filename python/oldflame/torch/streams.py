"""The streams and events of `torch.oldflame`."""

import ctypes
from typing import Any, NoReturn

import torch

from oldflame.torch import NAME
from oldflame.torch.initialization import init
from oldflame.torch.places import Place, current_device, device_at, index_of, set_device

_adapter = torch.ops.oldflame
NO_SHARED_EVENTS = (
    "events cannot pass between processes on this card. Call synchronize(), and then tell the "
    "other process through a multiprocessing.Event or a queue."
)


class Event(torch.Event):
    _is_timed: bool

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        if interprocess:
            raise NotImplementedError(NO_SHARED_EVENTS)
        kind = _ExternalEvent if external and cls is Event else cls
        event = super().__new__(kind, NAME, enable_timing=enable_timing, blocking=blocking)
        event._is_timed = enable_timing
        return event

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds. PyTorch's own refuses a subclass as its argument."""
        if not isinstance(end_event, Event):
            return float(super().elapsed_time(end_event))
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.event_id and end_event.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if not (self.query() and end_event.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return float(_adapter.milliseconds_between(self.event_id, end_event.event_id))

    @classmethod
    def from_ipc_handle(cls, device: Place, handle: bytes) -> NoReturn:
        raise NotImplementedError(NO_SHARED_EVENTS)

    def ipc_handle(self) -> NoReturn:
        raise NotImplementedError(NO_SHARED_EVENTS)

    @property
    def cuda_event(self) -> int:
        """The driver's handle, or 0 until it is first recorded."""
        return int(self.event_id and _adapter.event_handle(self.event_id))

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_event)


class _ExternalEvent(Event):
    """CUDA would make it a node of the graph. Outside a capture it is like any other."""

    def record(self, stream: torch.Stream | None = None) -> None:
        self._refuse_if_capturing()
        super().record(current_stream() if stream is None else stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._refuse_if_capturing()
        super().wait(current_stream() if stream is None else stream)

    @staticmethod
    def _refuse_if_capturing() -> None:
        if _adapter.is_capturing():
            raise NotImplementedError(
                "an external event cannot be captured on this card. Record it, or wait for it, "
                "before or after replay()."
            )


class Stream(torch.Stream):
    # As on a card with one level of priority, any other is taken for the nearest.
    priority = 0

    def __new__(cls, device: Place = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        init()
        return super().__new__(cls, device_at(device), priority=priority)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    @property
    def cuda_stream(self) -> int:
        """The driver's handle. The default stream has one too, since it is not the driver's."""
        return int(_adapter.stream_handle(self.device_index, self.stream_id))

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Place = None) -> Any:
        known = get_stream_from_external(stream_ptr, device)
        return _like(known, known.stream_id, cls)


def _like(other: torch.Stream, stream_id: int, kind: type[Stream] = Stream) -> Stream:
    stream: Stream = Stream.__new__(
        kind, stream_id=stream_id, device_index=other.device_index, device_type=other.device_type
    )
    return stream


def current_stream(device: Place = None) -> Stream:
    current = torch.accelerator.current_stream(index_of(device))
    return _like(current, current.stream_id)


def default_stream(device: Place = None) -> Stream:
    return _like(current_stream(device), 0)


def replay_stream(device: Place = None) -> Stream:
    """The one that torch.compile captures on."""
    return _like(current_stream(device), _adapter.replay_stream())


def find_stream(handle: int, device: Place = None) -> Stream | None:
    stream_id = _adapter.find_stream(index_of(device), handle)
    return None if stream_id is None else _like(current_stream(device), stream_id)


def get_stream_from_external(data_ptr: int, device: Place = None) -> Stream:
    found = find_stream(data_ptr, device) if data_ptr else default_stream(device)
    if found is None:
        raise NotImplementedError(
            "PyTorch cannot work on another library's stream on this card. Give that library the "
            "cuda_stream of a torch.cuda.Stream() instead."
        )
    return found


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
