"""`doctor` with a driver to ask."""

import time

import pytest


def test_the_driver_has_the_last_word_on_a_card(p40):
    report = p40.answering().doctor()
    (card,) = report["cards"]
    assert (card["memory_bytes"], card["multiprocessors"]) == (22919 << 20, 30)
    assert card["rated_bytes_per_second"] == 2 * 3615e6 * 384 / 8
    assert (card["celsius"], card["watts"]) == (31, 10)
    assert report["driver"]["asked"]
    assert report.faults == []


@pytest.mark.parametrize(
    ("answers", "cause", "remedy"),
    [
        ({"cuda": 803}, "driver-mismatch", "Reboot"),
        ({"cuda": 100, "nvml": 18}, "driver-mismatch", "Reboot"),
        ({"cuda": 804}, "compat-library", "compat"),
        ({"cuda": 34}, "stub-library", "stubs"),
        ({"cuda": 999}, "uvm-not-loaded", "modprobe -r nvidia_uvm"),
        ({"cuda": 100, "handle": 15}, "fell-off-bus", "Force air"),
        ({"cuda": 100, "handle": 8}, "power-cable", "cable"),
        ({"cuda": 3}, "driver-fault", "dmesg"),
        ({"crash": 1}, "driver-fault", "dmesg"),
        ({"watchdog": 1}, "watchdog", "another card"),
        ({"reasons": 0x20, "celsius": 84}, "throttling", "more air"),
        ({"reasons": 0x8}, "throttling", "more air"),
        ({"reasons": -1, "celsius": 93}, "throttling", "more air"),
        ({"reasons": 0x88}, "throttling", "power supply"),
        ({"reasons": 0x4, "limit": 125000}, "throttling", "-i 0000:04:00.0 -pl 250"),
        ({"state": 0, "milliwatts": 51000, "persistent": 0}, "idle-power", "-pm 1"),
        ({"state": 0, "milliwatts": 51000, "used_mib": 9000}, "idle-power", "OLLAMA_KEEP_ALIVE"),
    ],
)
def test_what_the_driver_says(p40, answers, cause, remedy):
    report = p40.answering(**answers).doctor()
    assert report.faults == [cause]
    assert remedy in report.finding(cause)["remedy"]


@pytest.mark.parametrize(
    "answers",
    [
        {"state": 0, "milliwatts": 249000, "busy": 100, "reasons": 0x4, "celsius": 78},
        dict.fromkeys(("state", "milliwatts", "busy", "reasons", "limit", "celsius"), -1),
        {"nvml": 9},
    ],
    ids=["at work", "no sensors", "no NVML"],
)
def test_no_false_alarm(p40, answers):
    assert p40.answering(**answers).doctor().faults == []


def test_a_narrow_link_counts_only_at_full_speed(p40):
    assert "narrow-link" not in p40.answering(lanes=1).doctor().causes()
    assert "narrow-link" in p40.answering(state=0, busy=90).doctor().causes("note")


def test_a_driver_that_hangs(p40):
    start = time.monotonic()
    report = p40.answering(hang=1).doctor("--timeout", "1")
    assert time.monotonic() - start < 20
    assert "in time" in report.finding("driver-fault")["seen"]
    assert (report["cards"][0]["name"], report["cards"][0]["celsius"]) == ("Tesla P40", 31)


def test_a_card_that_cuda_leaves_out(p40):
    report = p40.card("p40", bus=5).answering().doctor()
    assert report.faults == ["driver-fault"]
    assert report.finding("driver-fault")["card"] == "0000:05:00.0"
    assert p40.set(SLURM_JOB_ID=7).doctor().faults == []


def test_a_uuid_that_names_no_card(p40):
    p40.answering(cuda=100).set(CUDA_VISIBLE_DEVICES="GPU-0bad")
    assert p40.doctor().faults == ["cards-hidden"]


def test_wsl_has_no_bus_and_no_module(machine):
    report = machine.write("dev/dxg").answering().doctor()
    assert report.faults == []
    assert (report["cards"][0]["usable"], report["driver"]["branch"]) == (True, 580)
