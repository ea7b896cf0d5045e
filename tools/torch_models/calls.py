"""Counts a step's calls of operators, and runs each distinct one once on every emulated card.

The emulator prints a profile of each launch. After those of a call comes a line of ours that names
the call and the card. The step itself goes on with results that nothing has been written to.
"""

import ctypes
import functools
import json
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from oldflame import libraries
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tools.torch_models.steps import CARD, WORKLOADS, Step

# Calls on so few elements are also run in earnest, since a model may branch on their results.
_SMALL = 1024
_ALIGNMENT = 64  # in elements; more than any kernel asks about
_INTEGERS = (torch.int32, torch.int64)

_emulator = ctypes.CDLL(str(libraries.folder() / "liboldflame-emulator.so"))
_libc = ctypes.CDLL(None)
# Otherwise it would run before a dispatch mode could see it.
_library = torch.library.Library("oldflame", "IMPL")
if hasattr(torch.ops.oldflame, "fuser_run"):
    _library.impl("fuser_run", torch.library.fallthrough_kernel, "AutogradPrivateUse1")


def tell(**line: Any) -> None:
    """Through the buffer that the emulator writes to."""
    _libc.puts(json.dumps(line).encode())


def profiled(work: Callable[[], Any]) -> tuple[Any, int]:
    """Its result and its launches."""
    counts = (ctypes.c_int64 * 16)()
    _emulator.oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))
    result = work()
    _emulator.oldflameEmulatorStopCounting(counts)
    return result, counts[0]


@functools.cache
def _side_stream(card: int) -> Any:
    """A launch that is only sampled leaves its stream's counters unfit for a check of indices."""
    return torch.oldflame.Stream(card)


def _is_on_card(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.device.type == CARD.type


def _described(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        offset = value.storage_offset() % _ALIGNMENT
        return value.device.type, value.dtype, value.shape, value.stride(), offset
    return type(value), value


def _stand_ins(values: list[Any], card: torch.device) -> list[Any]:
    """The same layouts on another card. Any table has a place for index 0, and no mask hides."""
    storages: dict[int, torch.UntypedStorage] = {}

    def stand_in(value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == card.type:
            return card
        if not _is_on_card(value):
            return value
        own = value.untyped_storage()
        if own.data_ptr() not in storages:
            if value.dtype in _INTEGERS or value.numel() <= _SMALL:
                memory = torch.full([own.nbytes()], value.dtype == torch.bool, dtype=torch.uint8)
            else:
                memory = torch.empty(own.nbytes(), dtype=torch.uint8, device=card)
            storages[own.data_ptr()] = memory.to(card).untyped_storage()
        layout = value.storage_offset(), value.shape, value.stride()
        return torch.empty(0, dtype=value.dtype, device=card).set_(
            storages[own.data_ptr()], *layout
        )

    return [stand_in(value) for value in values]


class _Blank(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype


class _Argument(NamedTuple):
    position: int


class _Call:
    def __init__(self, number: int, op: Any, values: list[Any], structure: Any) -> None:
        self.number = number
        self.launches = 0
        has_indices = any(_is_on_card(value) and value.dtype in _INTEGERS for value in values)
        for index in range(torch.oldflame.device_count()):
            stand_ins = _stand_ins(values, torch.device(CARD.type, index))
            arguments, options = tree_unflatten(stand_ins, structure)
            with torch.oldflame.stream(None if has_indices else _side_stream(index)):
                result, launches = profiled(functools.partial(op, *arguments, **options))
            results, self._structure = tree_flatten(result)
            tell(call=number, card=index, operator=str(op))
            self.launches += launches
            if not self.launches:
                break
        tensors = [each for each in (*stand_ins, *results) if _is_on_card(each)]
        self.is_small = all(each.numel() <= _SMALL for each in tensors)
        places = {id(value): _Argument(at) for at, value in enumerate(stand_ins)}
        self._results = [
            places.get(id(each), _Blank(each.shape, each.stride(), each.dtype))
            if _is_on_card(each)
            else each
            for each in results
        ]

    def pretend(self, values: list[Any]) -> Any:
        def result(kept: Any) -> Any:
            if isinstance(kept, _Blank):
                return torch.empty_strided(kept.shape, kept.stride, dtype=kept.dtype, device=CARD)
            return values[kept.position] if isinstance(kept, _Argument) else kept

        return tree_unflatten([result(kept) for kept in self._results], self._structure)


class Calls(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Hashable, _Call] = {}
        self._counts: Counter[int] = Counter()
        self._launches = 0  # of the calls that came through here

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any, options: Any = None) -> Any:
        options = options or {}
        names_card = options.get("device", torch.device("cpu")) in (CARD, torch.device(CARD.type))
        if op.is_view or not (names_card or any(map(_is_on_card, tree_leaves(arguments)))):
            return op(*arguments, **options)
        before = torch.oldflame.launches()
        values, structure = tree_flatten((arguments, options))
        key = op, *options, *map(_described, values)
        if key not in self._known:
            self._known[key] = _Call(len(self._known), op, values, structure)
        call = self._known[key]
        self._counts[call.number] += 1
        in_earnest = call.is_small or not call.launches
        results = op(*arguments, **options) if in_earnest else call.pretend(values)
        self._launches += torch.oldflame.launches() - before
        return results

    def count(self, step: Step) -> Counter[int]:
        """How often its second run makes each call. The first compiles, and makes any state."""
        with self:
            step()
            self._counts, self._launches = Counter(), 0
            before = torch.oldflame.launches()
            step()
        if missed := torch.oldflame.launches() - before - self._launches:
            raise RuntimeError(f"{missed} launches came from operators that cannot be watched")
        return self._counts


def main() -> None:
    calls = Calls()
    for mode, compiler in (("eager", lambda model: model), ("compiled", torch.compile)):
        for step, times in WORKLOADS[sys.argv[1]](compiler):
            counts = calls.count(step)
            tell(mode=mode, calls={number: times * count for number, count in counts.items()})


if __name__ == "__main__":
    main()
