"""How `selftest` reports. The checks themselves are tested with the operators."""

import json
import re

from tests.support.launching import K80, completion
from tests.support.process import oldflame


def test_json_alone_on_standard_output():
    result = oldflame("--emulate", "p40", "--kernels", "kepler", "selftest", "--quick", "--json")
    report = json.loads(result.stdout)
    (device,) = report.pop("devices")
    checks = device.pop("checks")
    assert oldflame("--version").stdout == f"oldflame {report.pop('version')}\n"
    assert report == {"passed": True, "emulated": True, "cuda": "11.4", "problems": []}
    assert device == {
        "name": "Oldflame0",
        "card": "Tesla P40",
        "capability": "6.1",
        "kernels": "kepler",
        "target": "sm_35",
        "passed": True,
    }
    assert len(checks) > 5
    for check in checks:
        assert (check["passed"], check["problem"]) == (True, "")
        assert check["launches"] > 0
        assert 0 <= check["error"] <= 1


def test_text_has_a_line_for_each_check():
    result = oldflame(*K80, "selftest", "--quick")
    first, *checks, last = result.stdout.splitlines()
    assert (
        first == "Oldflame0: Tesla K80 (emulated), compute capability 3.7, kepler kernels for sm_35"
    )
    assert all(re.fullmatch(r"  ok .* \d+% of tolerance", line) for line in checks)
    assert last == f"Oldflame0: {len(checks)} of {len(checks)} checks passed"
    assert "the card is emulated" in result.stderr


# So short that the emulated display's watchdog stops every kernel.
FAULTY_CARD = {"OLDFLAME_EMULATE": "gt720", "OLDFLAME_EMULATOR_WATCHDOG_MS": "1e-9"}


def test_a_card_that_fails():
    result = oldflame("selftest", "--quick", env=FAULTY_CARD, check=False)
    assert result.returncode == 1
    assert "  FAIL  " in result.stdout
    assert "OLDFLAME_SAFE=1" in result.stderr


def test_a_card_that_fails_its_first_use_check_is_not_used(small_model, tmp_path):
    env = FAULTY_CARD | {"OLDFLAME_SELF_CHECK": "always", "XDG_CACHE_HOME": tmp_path}
    result = oldflame("run", *completion(small_model), env=env, check=False)
    assert result.returncode == 1
    assert "failed its self-check, so it is not used" in result.stderr
