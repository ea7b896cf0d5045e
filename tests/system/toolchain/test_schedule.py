"""The cost of a loop's trip, on listings that are short enough to work out on paper."""

import pytest

from tools.cost import sass, schedule
from tools.cost.facts import CARDS


def trip_of(*lines):
    listing = "".join(f"/*{8 * i:04x}*/ {line} ;\n" for i, line in enumerate(lines))
    return sass.parse(f".section .text.k,\n{listing}")["k"].instructions


@pytest.mark.parametrize(
    ("target", "sources", "conflicts"),
    [
        ("sm_35", "R0, R4, R1", 0),
        ("sm_35", "R0, R2, R1", 1),
        ("sm_35", "R5, R15, R0", 1),
        ("sm_52", "R0, R2, R1", 0),
        ("sm_52", "R0, R4, R1", 1),
        ("sm_52", "R4, R4, RZ", 0),
        ("sm_70", "R0, R2, R1", 0),
        ("sm_70", "R0, R2, R4", 1),
    ],
)
def test_register_banks(target, sources, conflicts):
    assert schedule.conflicts_of(trip_of(f"FFMA R8, {sources}"), target) == [conflicts]


def test_a_reused_register_is_not_fetched_again():
    trip = trip_of("FFMA R8, R0.reuse, R1, R2", "FFMA R9, R0, R4, R2", "FFMA R10, R0, R4, R2")
    assert schedule.conflicts_of(trip, "sm_52") == [False, False, True]


def test_loads_are_followed_to_their_first_use_even_in_the_next_trip():
    trip = trip_of(
        "STS.64 [R20], R12",
        "LDG.E.CI.128 R4, [R2]",
        "LDG.E.U16 R13, [R2+0x80]",
        "LOP32I.AND R9, R7, 0xf",
        "LDG.E R10, [R30]",
        *(f"FFMA R{sum_}, R9, R10, R{sum_}" for sum_ in range(40, 44)),
    )
    loads = schedule.global_loads(trip)
    assert [(load.bytes, load.lead, load.is_shared_by_rows) for load in loads] == [
        (16, 2, False),
        (2, 7, False),
        (4, 1, True),
    ]
    assert schedule.bytes_before_first_wait(loads) == 18


def test_occupancy_is_the_least_that_registers_shared_memory_and_block_slots_allow():
    assert CARDS["p40"].resident_warps(128, registers=128, shared_bytes=0) == 16
    assert CARDS["p40"].resident_warps(128, registers=129, shared_bytes=0) == 12
    assert CARDS["p40"].resident_warps(128, registers=32, shared_bytes=40_000) == 8
    assert CARDS["p40"].resident_warps(128, registers=16, shared_bytes=0) == 64
    assert CARDS["k80"].resident_warps(32, registers=16, shared_bytes=0) == 16
