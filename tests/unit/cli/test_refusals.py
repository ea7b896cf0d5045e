"""Machines, hosts and options that cannot work each give the remedy, and never a CPU run."""

import json

import pytest

from tests.support.launching import (
    K80,
    PLUG_IN,
    assert_refused,
    our_lines,
)
from tests.support.process import oldflame, run


@pytest.fixture
def no_driver(tmp_path):
    """Hides the driver of a machine that has one."""
    (tmp_path / "libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": tmp_path}


@pytest.fixture(params=["serve", "run", "selftest"])
def command(request, small_model):
    words = {"serve": [small_model], "run": ["echo", "started"], "selftest": []}
    return [request.param, *words[request.param]]


def test_no_driver(command, no_driver):
    result = oldflame(*command, env=no_driver, check=False)
    assert_refused(result, "no usable NVIDIA driver", "470", "--emulate k80")


def test_no_card(command):
    result = oldflame("--emulate", "none", *command, check=False)
    assert_refused(result, "found no card", "nvidia-smi -L")


def test_a_fermi_card(command):
    result = oldflame("--emulate", "fermi@390", *command, check=False)
    assert_refused(result, "is a Fermi card", "Use a Kepler card")


def test_kernels_that_the_card_cannot_run(command):
    result = oldflame(*K80, "--kernels", "volta", *command, check=False)
    assert_refused(result, "cannot run the volta kernels", "choose kepler")


def test_every_problem_is_told_at_once(no_driver):
    model, driver = our_lines(oldflame("serve", "gone.gguf", env=no_driver, check=False))
    assert "does not exist" in model
    assert "no usable NVIDIA driver" in driver


def test_selftest_reports_a_problem_as_json(no_driver):
    result = oldflame("selftest", "--json", env=no_driver, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["devices"]) == (1, False, [])
    assert "no usable NVIDIA driver" in report["problems"][0]


def test_the_plug_in_by_itself_offers_no_device_and_says_why(no_driver):
    result = run("llama-server", "--list-devices", env=no_driver | {"GGML_BACKEND_PATH": PLUG_IN})
    assert "Oldflame0" not in result.stdout
    assert "no usable NVIDIA driver" in result.stderr


def test_an_unusable_card_beside_a_usable_one_is_left_out():
    machine = ("--emulate", "k80,v100", "--kernels", "volta")
    result = oldflame(*machine, "run", "llama-server", "--list-devices")
    assert "Oldflame0: Tesla V100" in result.stdout
    assert "Oldflame1" not in result.stdout
    assert result.stderr.count("warning: Tesla K80") == 1
