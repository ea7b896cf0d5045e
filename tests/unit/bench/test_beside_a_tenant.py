"""Counts do not depend on who else uses the emulated card."""

import json

import pytest

from tests.support.process import oldflame
from tests.support.tenants import SharedCard
from tools.cost import operators


@pytest.fixture
def card(tmp_path):
    shared = SharedCard(tmp_path)
    yield shared
    shared.end_all()


def test_bench_counts_the_same_beside_a_tenant_as_alone(card):
    def cases():
        # On a card of one multiprocessor, turns would cut these launches into many pieces.
        words = ("bench", "--json", "--only", "matvec.F32", "--only", "decode.output")
        (device,) = json.loads(card.oldflame(*words).stdout)["devices"]
        return device["cases"]

    card.env["OLDFLAME_EMULATE"] = "gt720"
    alone = cases()
    assert all(case["counted"]["launches"] == case["launches"] > 0 for case in alone)
    tenant = card.launch().advances()
    assert cases() == alone
    tenant.advances()


def test_the_cost_scripts_meet_no_tenant_and_take_no_setting(card, monkeypatch):
    card.launch().advances()
    for name, value in (card.env | {"OLDFLAME_SAFE": 1}).items():
        monkeypatch.setenv(name, str(value))
    with operators.isolated() as variables:
        own = {name: value for name, value in variables.items() if name.startswith("OLDFLAME")}
        assert list(own) == ["OLDFLAME_SHARE_DIR"]
        status = oldflame("--emulate", "p40", "status", "--json", env=own)
    assert json.loads(status.stdout)["tenants"] == []
    assert len(card.tenants()) == 1
