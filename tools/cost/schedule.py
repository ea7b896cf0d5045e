"""What one trip of a loop costs a warp: issue cycles, register-bank conflicts, waits for loads."""

from collections import Counter
from dataclasses import dataclass

from tools.cost import facts, sass
from tools.cost.sass import Instruction

Trip = list[Instruction]  # in the order of execution, with inner loops written out

# Multiply-adds for each lane.
PRODUCTS = {"FFMA": 1, "FMUL": 1, "HFMA2": 2, "HMUL2": 2, "IDP": 4, "HMMA": 8}

# These read their registers by another path.
_UNBANKED = ("LD", "ST", "ATOM", "RED", "SHFL", "HMMA")
# A register that this many products read is shared by a thread's rows.
_READERS_OF_AN_ACTIVATION = 4


def products(trip: Trip) -> int:
    return sum(PRODUCTS.get(instruction.opcode, 0) for instruction in trip)


def issue_cycles(trip: Trip, target: str) -> float:
    """Of one multiprocessor, if no two instructions overlap."""
    rates = facts.opcode_rates(target)
    slot = facts.issue_rate(target)
    opcodes = Counter(instruction.opcode for instruction in trip)
    return sum(count * facts.WARP / rates.get(opcode, slot) for opcode, count in opcodes.items())


def _collide(registers: set[int], target: str) -> bool:
    if target == "sm_70":
        # Two banks, each of which delivers two registers a clock.
        return len(registers) == 3 and len({register % 2 for register in registers}) == 1
    if target == "sm_35":
        banks = {(register % 2, register % 8 // 4) for register in registers}
        return len(banks) < len(registers)
    return len({register % 4 for register in registers}) < len(registers)


def register_conflicts(trip: Trip, target: str) -> int:
    """Instructions that want more from one bank of the register file than it delivers at once."""
    conflicts = 0
    reusable: dict[int, int] = {}  # the register that each operand position holds on to
    for instruction in trip:
        if instruction.opcode.startswith(_UNBANKED):
            continue
        fetched = set()
        for position, operand in enumerate(instruction.sources):
            register = sass.register_in(operand)
            if register is None:
                continue
            if reusable.pop(position, None) != register:
                fetched.add(register)
            if ".reuse" in operand:
                reusable[position] = register
        conflicts += _collide(fetched, target)
    return conflicts


@dataclass(frozen=True)
class Load:
    position: int
    bytes: int
    lead: int  # instructions until its first use, which may lie in the next trip
    is_shared_by_rows: bool


def global_loads(trip: Trip) -> list[Load]:
    return [_follow(trip, at) for at, load in enumerate(trip) if load.opcode in ("LDG", "LD")]


def _follow(trip: Trip, position: int) -> Load:
    live = set(trip[position].writes)
    lead = len(trip)
    readers: Counter[int] = Counter()
    for distance, later in enumerate(trip[position + 1 :] + trip[:position], 1):
        if read := live & later.reads:
            lead = min(lead, distance)
            if later.opcode in PRODUCTS:
                readers.update(read)
        live.difference_update(later.writes)
        if not live:
            break
    shared = max(readers.values(), default=0) >= _READERS_OF_AN_ACTIVATION
    return Load(position, trip[position].bytes, lead, shared)


def bytes_before_first_wait(loads: list[Load]) -> int:
    """That a lane has asked for when it first needs one of these."""
    first_use = min(load.position + load.lead for load in loads)
    return sum(load.bytes for load in loads if load.position < first_use)
