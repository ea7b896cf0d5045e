"""Running small loops that do not depend on each other in one launch."""

from contextlib import suppress

from oldflame.torch.compilation.fusion.schedule import Schedule
from oldflame.torch.compilation.programs import fit_one_launch
from oldflame.torch.compilation.steps import Call, Launch, Loop, conflict
from oldflame.torch.compilation.values import Unfusable

# A loop that moves more bytes takes much longer than its launch.
SMALL_BYTES = 2**22
NEARBY_STEPS = 16


def _check_order(schedule: Schedule, launch: Launch, loop: Loop) -> None:
    """A call that overtook another could undo the saving of a checkpoint."""
    sides = schedule.around(launch, loop)
    if all(any(isinstance(step, Call) for step in side) for side in sides):
        raise Unfusable


def pack_loops(schedule: Schedule) -> None:
    for loop in list(schedule.steps):
        if not isinstance(loop, Loop) or loop.traffic > SMALL_BYTES:
            continue
        place = schedule.steps.index(loop)
        # The earliest, which leaves the later ones free for the loops that depend on this one.
        for launch in schedule.steps[max(place - NEARBY_STEPS, 0) : place]:
            if not isinstance(launch, Launch) or conflict(launch, loop):
                continue
            if launch.loops[0].device == loop.device and fit_one_launch([*launch.loops, loop]):
                with suppress(Unfusable):
                    _check_order(schedule, launch, loop)
                    schedule.join(launch, loop, Launch([*launch.loops, loop]))
                    break
        else:
            schedule.replace(loop, Launch([loop]))
