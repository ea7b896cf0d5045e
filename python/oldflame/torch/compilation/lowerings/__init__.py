"""The operators that can be fused, each as a loop."""

from oldflame.torch.compilation.lowerings import copies, elementwise, indexing, reductions
from oldflame.torch.compilation.lowerings.body import LOWERINGS

__all__ = ["LOWERINGS", "copies", "elementwise", "indexing", "reductions"]
