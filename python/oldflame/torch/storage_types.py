"""`torch.oldflame.FloatStorage` and its kin, in which PyTorch looks up a storage's type."""

from types import ModuleType

import torch

from oldflame.torch import NAME


def add_to(module: ModuleType) -> None:
    for dtype, name in torch.storage._dtype_to_storage_type_map().items():
        if hasattr(torch.cuda, name):
            members = {"dtype": dtype, "_dtype": dtype, "__module__": f"torch.{NAME}"}
            setattr(module, name, type(name, (torch.storage._LegacyStorage,), members))
