"""Rare operators that Python rules, PyTorch's or ours, compose from the ones that have kernels."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table

from oldflame.torch import sync_batch_norm
from oldflame.torch.decompositions import hashing, histograms, matrix_exp, segments, sparse

# Each name stands for all of its overloads that have a rule and no kernel.
NAMES = ("_fused_dropout", "linalg_cross")

_library = torch.library.Library("aten", "IMPL")


def _overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name)
    return [getattr(packet, each) for each in packet.overloads()]


def _kernel(rule: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(rule)
    def call(*arguments: Any, **options: Any) -> Any:
        # The operator as a whole has its own rules for gradients and for autocast.
        with torch.no_grad(), torch._C._DisableAutocast():
            return rule(*arguments, **options)

    return call


def _assert(condition: torch.Tensor, message: str = "") -> None:
    """On the host, since a failed assertion on the card would end the context."""
    message = message or "Expected Tensor with single nonzero value, but got zero"
    if torch.ops.oldflame.is_capturing():
        torch.ops.oldflame.check_later(condition.reshape(()), message)
    elif not condition:
        raise RuntimeError(message)


def _add_rules(rules: Mapping[str, Callable[..., Any]], key: str) -> None:
    """An operator that this release of PyTorch lacks is skipped."""
    for name, rule in rules.items():
        if torch._C._dispatch_has_kernel(f"aten::{name}"):
            _library.impl(name, _kernel(rule), key)


def register() -> None:
    for module in (hashing, histograms, matrix_exp, segments, sparse):
        _add_rules(module.RULES, "PrivateUse1")
    _add_rules(sparse.COO_RULES, "SparsePrivateUse1")
    _add_rules(sparse.COMPRESSED_RULES, "SparseCsrPrivateUse1")
    for op in _overloads("_assert_async"):
        _library.impl(op, _assert, "PrivateUse1")
    for rule in sync_batch_norm.RULES:
        _library.impl(rule.__name__, _kernel(rule), "PrivateUse1")
    for name in NAMES:
        for op in _overloads(name):
            if op not in decomposition_table or not torch._C._dispatch_has_kernel(op.name()):
                continue
            keys = ("PrivateUse1", "CompositeImplicitAutograd")
            if not any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), k) for k in keys):
                _library.impl(op, _kernel(decomposition_table[op]), "PrivateUse1")
