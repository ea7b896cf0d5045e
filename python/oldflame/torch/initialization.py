"""Lazy initialisation, with the rules of `torch.cuda`, on which PyTorch and scripts depend.

Counting the cards, asking whether there is one, seeding and reading memory statistics leave the
device uninitialised, so DeviceMesh still picks each rank's card. Any other use initialises it:
PyTorch itself calls `_lazy_init` before it makes a tensor or a stream, or reads the current card.
"""

import threading
from collections.abc import Callable
from types import ModuleType

import torch

_adapter = torch.ops.oldflame
# Queued calls use the card, and so come back to `init`.
_lock = threading.RLock()
_has_begun = threading.Event()
_queued: list[Callable[[], object]] = []


def is_in_bad_fork() -> bool:
    return bool(_adapter.in_bad_fork())


def is_initialized() -> bool:
    return _has_begun.is_set() and not is_in_bad_fork()


def init() -> None:
    with _lock:
        if is_initialized():
            return
        _adapter.initialize()
        _has_begun.set()
        while _queued:
            _queued.pop(0)()


def lazy_call(function: Callable[[], object], **options: bool) -> None:
    """Calls it now if the device is initialised, or else once it is."""
    with _lock:
        if is_initialized():
            function()
        else:
            _queued.append(function)


def publish_state(module: ModuleType) -> None:
    """Keeps two variables in a device module.

    Checkpointing replays the card's random numbers only if it finds `_initialized` true.
    """

    def publish() -> None:
        cards = range(_adapter.device_count())
        generators = tuple(_adapter.default_generator(index) for index in cards)
        vars(module).update(_initialized=True, default_generators=generators)

    vars(module).update(_initialized=False, default_generators=())
    lazy_call(publish)
