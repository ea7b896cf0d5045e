"""Turns a step for each operator into fewer steps."""

from oldflame.torch.compilation.fusion.epilogues import fuse_epilogues
from oldflame.torch.compilation.fusion.grouping import group_products
from oldflame.torch.compilation.fusion.inlining import inline_loops
from oldflame.torch.compilation.fusion.merging import merge_loops
from oldflame.torch.compilation.fusion.packing import pack_loops
from oldflame.torch.compilation.fusion.schedule import Schedule
from oldflame.torch.compilation.steps import Function


def fuse(function: Function, *, epilogues: bool) -> None:
    schedule = Schedule(function)
    group_products(schedule)
    if epilogues:
        fuse_epilogues(schedule)
    # Merging spares more than repeating a load would, so it has the first choice.
    for only_once in (True, False):
        inline_loops(schedule, only_once=only_once)
        merge_loops(schedule)
    pack_loops(schedule)
