"""What one trip of a loop holds: multiply-adds, register-bank conflicts, waits for loads."""

from collections import Counter
from dataclasses import dataclass

from tools.cost import sass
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


def _bank_of(register: int, target: str) -> int:
    if target == "sm_35":
        return register & 0b101
    return register % (2 if target == "sm_70" else 4)


def conflicts_of(trip: Trip, target: str) -> list[bool]:
    """Whether each instruction wants more from one register bank than it delivers at once."""
    delivered = 2 if target == "sm_70" else 1
    conflicts = []
    reusable: dict[tuple[int, int], int] = {}  # one register for each operand position and bank
    for instruction in trip:
        fetched: dict[int, int] = {}
        banked = not instruction.opcode.startswith(_UNBANKED)
        for position, operand in enumerate(instruction.sources if banked else ()):
            register = sass.register_in(operand)
            if register is None:
                continue
            bank = _bank_of(register, target)
            if reusable.pop((position, bank), None) != register:
                fetched[register] = bank
            if ".reuse" in operand:
                reusable[position, bank] = register
        banks = list(fetched.values())
        conflicts.append(any(banks.count(bank) > delivered for bank in banks))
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


def least_lead_of_a_membar(trip: Trip) -> int:
    """The fewest instructions from a global load to the next MEMBAR, which may wait for it."""
    membars = [at for at, one in enumerate(trip) if one.opcode == "MEMBAR"]
    leads = ((at - load.position) % len(trip) for load in global_loads(trip) for at in membars)
    return min(leads, default=len(trip))


def bytes_before_first_wait(loads: list[Load]) -> int:
    """That a lane has asked for when it first needs one of these."""
    first_use = min(load.position + load.lead for load in loads)
    return sum(load.bytes for load in loads if load.position < first_use)
