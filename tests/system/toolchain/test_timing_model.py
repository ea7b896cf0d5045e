"""The timing model, on code and launches whose time can be worked out on paper."""

from dataclasses import asdict

import pytest

from tools.cost import manual, peer, timing
from tools.cost.facts import CARDS, MODEL
from tools.cost.multiprocessor import Code
from tools.cost.sass import Instruction

NO_SCOREBOARD = 7


def step(opcode, stall=1, sets=NO_SCOREBOARD, waits_for=None):
    """With Maxwell's control bits, and no registers to conflict."""
    waits = 0 if waits_for is None else 1 << (11 + waits_for)
    return Instruction(opcode, control=stall | sets << 5 | NO_SCOREBOARD << 8 | waits)


def cycles(trip, warps_a_scheduler):
    return Code(trip, "sm_52").cycles_repeated(warps_a_scheduler, threads=128)


@pytest.mark.parametrize(("warps", "expected"), [(1, 600), (3, 600), (6, 600), (12, 1200)])
def test_other_warps_fill_a_stall_until_the_scheduler_is_full(warps, expected):
    assert cycles([step("FFMA", stall=6)] * 100, warps) == pytest.approx(expected, rel=0.01)


def test_a_dual_issued_load_takes_no_slot():
    def trip(stall):
        return ([step("FFMA")] * 7 + [step("FFMA", stall), step("LDS")]) * 20

    assert cycles(trip(1), 4) == pytest.approx(4 * 180, rel=0.01)
    assert cycles(trip(0), 4) == pytest.approx(4 * 160, rel=0.01)


def test_a_slow_pipe_sets_the_pace():
    # 32 lanes a clock serve four schedulers, so each warp holds the pipe for four of its cycles.
    assert cycles([step("MUFU")] * 100, 4) == pytest.approx(4 * 400, rel=0.01)


@pytest.mark.parametrize("lead", [0, 200, 600])
def test_a_warp_waits_for_what_is_left_of_a_loads_latency(lead):
    trip = [step("LDG", sets=0), *[step("FFMA")] * lead, step("FFMA", waits_for=0)]
    assert cycles(trip, 1) == pytest.approx(max(MODEL.global_latency, lead + 1) + 1, rel=0.01)


def test_a_membar_waits_for_loads_in_flight():
    def trip(opcode):
        return [step("LDG", sets=0), step(opcode), *[step("FFMA")] * 500, step("FFMA", waits_for=0)]

    assert cycles(trip("NOP"), 1) == pytest.approx(503, rel=0.01)
    assert cycles(trip("MEMBAR"), 1) == pytest.approx(MODEL.global_latency + 502, rel=0.01)


def test_a_barrier_stops_one_block_and_another_hides_it():
    trip = [*[step("FFMA")] * 99, step("BAR")]
    assert cycles(trip, 1) == pytest.approx(100 + MODEL.barrier_latency, rel=0.02)
    assert cycles(trip, 2) == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize(("blocks", "waves"), [(1, 1), (160, 1), (161, 2), (320, 2)])
def test_a_part_empty_wave_costs_its_whole_time(blocks, waves):
    card = CARDS["v100"]
    launch = timing.Launch(timing.Cycles(2, [1e6] * 3, [0] * 3), blocks, memory_bytes=0)
    expected = waves * 1e6 / card.hertz + 1e-6 * MODEL.launch_gap_us
    assert timing.seconds(launch, card) == pytest.approx(expected)


def test_no_launch_is_faster_than_memory():
    card = CARDS["p40"]
    launch = timing.Launch(timing.Cycles(2, [100] * 3, [0] * 3), 60, 1e9 * card.sustained_gb_per_s)
    assert timing.seconds(launch, card) == pytest.approx(1, rel=1e-4)


def test_the_peer_was_simulated_with_the_present_constants():
    present = {name: asdict(MODEL)[name] for name in peer.SIMULATED_WITH}
    assert peer.counts()["constants"] == present, "Run `make cost-peers`."


def test_a_ratio_inside_the_error_is_called_level():
    ratios = [manual.judged(ratio, 0.13) for ratio in (0.8, 0.9, 1.12, 1.2)]
    assert ratios == ["0.80", "0.90, level", "1.12, level", "1.20"]
