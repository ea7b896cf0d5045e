"""Replays a compiled function as a graph, for `torch.compile(mode="reduce-overhead")`.

A graph has fixed addresses. So inputs that move are copied in, and results are copied out. What a
forward pass saves for its backward pass is only lent, and moves if it outlives the next replay.
"""

import functools
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from oldflame import settings
from oldflame.torch import device, graphs, streams
from oldflame.torch.places import is_ours

# It takes its arguments as one list, which it may clear.
Boxed = Callable[[list[Any]], Sequence[Any]]
Kind = Literal["inference", "forward", "backward"]

# A function's first recording is always made. Others are while the card's recordings hold less than
# this share of its memory, and while the function has fewer than so many.
MEMORY_SHARE = 0.25
MOST_RECORDINGS = 128
# A recording that so many calls of its function have passed over gives up its place.
STALE_CALLS = 256

_adapter = torch.ops.oldflame


class _Card:
    """What the recordings of one card share. They run one at a time, and so can share a pool."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.lock = threading.RLock()
        self.pool = graphs.graph_pool_handle()
        self.recordings: weakref.WeakSet[_Recording] = weakref.WeakSet()
        # The addresses of what forward recordings save, which their backward passes read in place.
        self.settled: Counter[int] = Counter()
        self._last_stream = torch.accelerator.current_stream(index)

    def follow_last_replay(self) -> None:
        stream = torch.accelerator.current_stream(self.index)
        if stream.stream_id != self._last_stream.stream_id:
            stream.wait_stream(self._last_stream)
            self._last_stream = stream

    def held_bytes(self) -> int:
        recordings = list(self.recordings)
        pools = {each.pool: _adapter.graph_pool_bytes(each.capture.number) for each in recordings}
        return sum(pools.values()) + sum(each.input_bytes for each in recordings)

    def has_room(self) -> bool:
        return (
            self.held_bytes() < MEMORY_SHARE * device.get_device_properties(self.index).total_memory
        )

    def unsettle(self, addresses: Counter[int]) -> None:
        for address, count in addresses.items():
            self.settled[address] -= count
            if self.settled[address] <= 0:
                del self.settled[address]


_card_at = functools.cache(_Card)


@dataclass(frozen=True)
class _ViewOfInput:
    position: int
    size: torch.Size
    stride: tuple[int, ...]
    offset: int  # from the input's first element

    def of(self, arguments: list[Any]) -> torch.Tensor:
        base: torch.Tensor = arguments[self.position]
        return base.as_strided(self.size, self.stride, base.storage_offset() + self.offset)


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """An expanded tensor cannot be written to."""
    if 0 not in (strides := tensor.stride()):
        return tensor
    sizes = [min(n, 1) if step == 0 else n for n, step in zip(tensor.shape, strides, strict=True)]
    return tensor.as_strided(sizes, strides)


def _exactly(value: Any) -> str | tuple[type, Any]:
    """Tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for itself."""
    return repr(value) if isinstance(value, float | complex) else (type(value), value)


def _identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Recording:
    """The graph for one set of shapes and of the addresses that are read in place."""

    def __init__(
        self, owner: "_Replayed", card: _Card, arguments: list[Any], copied: list[int]
    ) -> None:
        self.last_call = owner.calls
        inputs = list(arguments)
        with torch.inference_mode(False):
            for i in copied:
                x = arguments[i]
                inputs[i] = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
                if x.is_cpu:
                    inputs[i].copy_(x.detach())
        self.input_bytes = sum(inputs[i].untyped_storage().nbytes() for i in copied)
        # Another graph of a shared pool could overwrite what is saved for the backward pass.
        self.pool = graphs.graph_pool_handle() if owner.kind == "forward" else card.pool
        self._results = self._capture_results(owner.function, card, list(inputs))

        self._buffers: dict[Hashable, list[tuple[int, torch.Tensor]]] = defaultdict(list)
        self.constants: set[int] = set()  # the host's scalars whose values are in the graph
        for i in copied:
            x = inputs[i]
            if x.is_cpu and not _adapter.graph_reads(self.capture.number, x):
                self.constants.add(i)
            else:
                self._buffers[x.dtype, x.is_cpu].append((i, _without_repeats(x)))
        self._sort_results(inputs, owner.visible)
        if owner.kind == "forward":
            self._settle(card, arguments, set(copied))
        card.recordings.add(self)

    def _capture_results(self, function: Boxed, card: _Card, inputs: list[Any]) -> list[Any]:
        host_state = torch.get_rng_state()
        with streams.stream(streams.replay_stream(card.index)):
            self.capture = graphs.Capture(self.pool, freezes_uploads=True)
            try:
                results = list(function(inputs))
            except BaseException:
                self.capture.release()
                raise
            self.capture.end()
        # Released before the buffers are, since that waits for the replays which read them.
        weakref.finalize(self, self.capture.release).atexit = False
        if not torch.equal(host_state, torch.get_rng_state()):
            raise RuntimeError("it draws random numbers on the CPU")
        return results

    def _sort_results(self, inputs: list[Any], visible: int | None) -> None:
        places = {_identity(x): i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        self._views: dict[int, _ViewOfInput] = {}
        self._on_host: list[int] = []
        self._copied: list[int] = []
        self._lent: list[int] = []
        for i, result in enumerate(self._results):
            if not isinstance(result, torch.Tensor):
                continue
            if (position := places.get(_identity(result))) is not None:
                base = inputs[position]
                if (base.dtype, base.is_conj()) != (result.dtype, result.is_conj()):
                    raise RuntimeError("it returns an input's memory as another type")
                offset = result.storage_offset() - base.storage_offset()
                self._views[i] = _ViewOfInput(position, result.shape, result.stride(), offset)
                self._results[i] = None
            elif result.is_cpu:
                if result.dim() > 0:
                    raise RuntimeError("it returns a tensor on the CPU")
                self._on_host.append(i)
            else:
                (self._copied if visible is None or i < visible else self._lent).append(i)

    def _settle(self, card: _Card, arguments: list[Any], copied: set[int]) -> None:
        saved = [self._results[i] for i in self._lent]
        saved += [x for i, x in enumerate(arguments) if torch.is_tensor(x) and i not in copied]
        saved += [
            view.of(arguments) for view in self._views.values() if view.position not in copied
        ]
        addresses = Counter(x.data_ptr() for x in saved)
        card.settled.update(addresses)
        weakref.finalize(self, card.unsettle, addresses).atexit = False

    def run(self, arguments: list[Any]) -> list[Any]:
        for group in self._buffers.values():
            sources = [_without_repeats(arguments[i]) for i, _ in group]
            torch._foreach_copy_([buffer for _, buffer in group], sources)
        _adapter.graph_replay(self.capture.number)
        results = list(self._results)
        lend = functools.partial(_adapter.graph_lend, self.capture.number)
        for places, hand_out in ((self._copied, _adapter.copy_results), (self._lent, lend)):
            if places:
                for i, result in zip(places, hand_out([results[i] for i in places]), strict=True):
                    results[i] = result
        for i in self._on_host:
            results[i] = results[i].clone()
        for i, view in self._views.items():
            results[i] = view.of(arguments)
        return results


class _Replayed:
    def __init__(
        self,
        function: Boxed,
        static: Collection[int],
        written: Collection[int],
        kind: Kind,
        visible: int | None,
    ) -> None:
        self.function, self.kind, self.visible = function, kind, visible
        self._boxed_call = True  # not the class's, which PyTorch's wrappers would not copy
        self.calls = 0
        self._written = frozenset(written)
        self._in_place = frozenset(static) | self._written
        self._constants: set[int] = set()  # of any recording
        self._recordings: dict[Hashable, _Recording] = {}
        self._seen: OrderedDict[Hashable, None] = OrderedDict()
        self._card: _Card | None = None
        self._is_refused = False

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        card = None if self._is_refused else self._card_of(arguments)
        if card is None or graphs.is_current_stream_capturing():
            return self.function(arguments)
        with card.lock, torch.no_grad():
            recording = self._recording_for(card, arguments)
            if recording is not None:
                recording.last_call = self.calls
                card.follow_last_replay()
                results = recording.run(arguments)
                arguments.clear()
                return results
        return self.function(arguments)

    def _card_of(self, arguments: list[Any]) -> _Card | None:
        """Dynamo's guards keep a function to the devices and ranks of its first call."""
        if self._card is not None:
            return self._card
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        cards = {x.device.index for x in tensors.values() if is_ours(x.device)}
        others = {i: x for i, x in tensors.items() if not is_ours(x.device)}
        if len(cards) != 1:
            self._refuse("its inputs are not on one card")
        elif any(not x.is_cpu or x.dim() > 0 or i in self._written for i, x in others.items()):
            self._refuse("it has an input that is not on the card")
        elif any(x.layout != torch.strided for x in tensors.values()):
            self._refuse("it has a sparse input")
        else:
            self._card = _card_at(cards.pop())
        return self._card

    def _refuse(self, reason: str) -> None:
        self._is_refused = True
        self._recordings.clear()
        _warn_once(reason)

    def _describe(self, card: _Card, arguments: list[Any]) -> tuple[Hashable, list[int]]:
        """What a recording must have been made with, and the inputs that it would copy."""
        key: list[Any] = []
        copied = []
        for i, x in enumerate(arguments):
            if not isinstance(x, torch.Tensor):
                key.append(_exactly(x))
                continue
            if i in self._constants:
                key.append(_exactly(x.item()))
            address = x.data_ptr()
            if x.is_cpu or not (i in self._in_place or address in card.settled):
                copied.append(i)
                address = None
            key.append((address, x.dtype, x.shape, x.stride()))
        return tuple(key), copied

    def _recording_for(self, card: _Card, arguments: list[Any]) -> _Recording | None:
        """The first call with a key runs as usual, which compiles and loads what it needs."""
        self.calls += 1
        key, copied = self._describe(card, arguments)
        if (known := self._recordings.get(key)) is not None:
            return known
        if key not in self._seen:
            self._seen[key] = None
            if len(self._seen) > MOST_RECORDINGS:
                self._seen.popitem(last=False)
            return None
        # After a forward pass that was not replayed, all that it saved would have to be copied.
        if self.kind == "backward" and not card.settled:
            return None
        if not self._make_room(card):
            return None
        try:
            recording = _Recording(self, card, arguments, copied)
        except torch.OutOfMemoryError:
            self._refuse("the card has no memory for its graph")
            return None
        except Exception as error:  # if it is the function's own, it comes again
            self._refuse(str(error).partition("\n")[0])
            return None
        self._constants |= recording.constants
        self._recordings[self._describe(card, arguments)[0]] = recording
        return recording

    def _make_room(self, card: _Card) -> bool:
        for key, recording in list(self._recordings.items()):
            if self.calls - recording.last_call > STALE_CALLS:
                del self._recordings[key]
                card.pool = graphs.graph_pool_handle()  # so that the old one can end
        if not self._recordings or (len(self._recordings) < MOST_RECORDINGS and card.has_room()):
            return True
        _warn_once("it has met more shapes than its share of the card's memory has room for")
        return False


@functools.cache
def _warn_once(reason: str) -> None:
    settings.warn(f"a compiled function runs without graph replay: {reason}")


def replayed(
    function: Boxed,
    static: Collection[int],
    written: Collection[int],
    kind: Kind,
    visible: int | None = None,
) -> Boxed:
    """`static` inputs seldom move, and `written` ones are updated in place.

    Of a forward pass, only the first `visible` results reach the caller.
    """
    return _Replayed(function, static, written, kind, visible if kind == "forward" else None)
