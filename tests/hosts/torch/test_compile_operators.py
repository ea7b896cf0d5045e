"""PyTorch's own samples of the operators that torch.compile fuses, against the CPU."""

import opinfo
import pytest
import torch
from torch.utils._pytree import tree_leaves

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("on_card")]

# Entries that reach a fused operator of another name.
COMPOSED = {
    *("__getitem__", "batch_norm", "chunk", "cross_entropy", "group_norm", "instance_norm"),
    *("layer_norm", "linear", "log_softmax", "nll_loss", "normalize", "pad", "rms_norm"),
    *("softmax", "stack", "to", "vector_norm"),
}
# And how many samples of each entry.
TYPES = {torch.float32: 6, torch.float16: 3, torch.int64: 3, torch.bool: 2}
GOOD = ("native", "skipped")


class Compiled:
    """An entry that is compiled when it is given the card."""

    def __init__(self, op):
        self.entry = op

    def __getattr__(self, name):
        return getattr(self.entry, name)

    def __call__(self, *arguments, **options):
        function = self.entry.op
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        if all(each.is_cpu for each in tensors) and options.get("device", "cpu") == "cpu":
            return function(*arguments, **options)
        torch.compiler.reset()
        return torch.compile(lambda: function(*arguments, **options))()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_each_fused_operator_gives_the_cpus_results_and_gradients(dtype, monkeypatch):
    from oldflame.torch.compilation.decompositions import DECOMPOSITIONS
    from oldflame.torch.compilation.lowerings import LOWERINGS
    from torch.testing._internal.common_methods_invocations import op_db

    # An operator that fuses with nothing would run eagerly.
    for op, lowering in LOWERINGS.items():
        monkeypatch.setitem(LOWERINGS, op, lowering._replace(beats_eager=True))
    names = COMPOSED | {op.overloadpacket.__name__.strip("_") for op in LOWERINGS | DECOMPOSITIONS}
    verdicts = {
        opinfo.name_of(op): opinfo.check(Compiled(op), dtype, TYPES[dtype], backward=True)
        for op in op_db
        if op.name.rpartition(".")[2] in names
        and not op.name.startswith(("masked.", "special."))
        and dtype in op.supported_dtypes("cpu")
    }
    assert len(verdicts) > 50
    faults = [f"{name}: {why}" for name, (end, why) in verdicts.items() if end not in GOOD]
    assert not faults, "\n".join(faults)
