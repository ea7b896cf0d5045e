"""Runs a script, and then prints the calls and launches of each operator that is not ATen's."""

import collections
import json
import runpy
import sys
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

launches = collections.defaultdict(list)


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "aten" or not any(map(torch.is_tensor, arguments)):
            return operator(*arguments, **(options or {}))
        before = torch.oldflame.launches()
        result = operator(*arguments, **(options or {}))
        launches[operator.name()].append(torch.oldflame.launches() - before)
        return result


del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)
with Watching():
    runpy.run_path(sys.argv[0], run_name="__main__")
print(json.dumps(launches))
