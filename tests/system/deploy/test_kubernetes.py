"""The chart, the plugin and deploy/pod.yaml on a real kubelet, API server and containerd."""

import json

import pytest

from tests.support.process import run
from tests.system.deploy.chat import REQUEST, answer_of, expected_answer
from tests.system.deploy.node import NAMING_THE_MACHINE, Node, is_ready
from tools import layout

pytestmark = pytest.mark.full

MEMORY = "oldflame.dev/memory"
UNIT = 256 << 20
KEY = "a-key-for-the-test"


@pytest.fixture(scope="module")
def node(engine):
    made = Node(engine)
    made.kubectl("create", "secret", "generic", "chat", f"--from-literal=api-key={KEY}")
    return made


def create(node, name, units, resource=MEMORY):
    example = node.box.write("/var/lib/pod.yaml", layout.ROOT / "deploy" / "pod.yaml")
    pod = json.loads(node.kubectl("create", "--dry-run=client", "-o", "json", "-f", example))
    pod["metadata"]["name"] = name
    pod["spec"]["containers"][0]["resources"] = {"limits": {resource: units} if units else {}}
    node.apply(pod)


def wait_for(node, *names):
    for name in names:
        node.until(lambda name=name: is_ready(node.get("pod", name)), f"the pod {name}")


def expect_answer(node, name):
    address = node.get("pod", name)["status"]["podIP"]
    assert answer_of(node.box, f"http://{address}:8080", KEY) == expected_answer()
    assert node.box.fetch(f"http://{address}:8080/v1/chat/completions", REQUEST) is None


def expect_waiting(node, name, resource=MEMORY):
    (condition,) = node.until(
        lambda: node.get("pod", name)["status"].get("conditions"), "the scheduler's verdict"
    )
    assert condition["reason"] == "Unschedulable"
    assert f"Insufficient {resource}" in condition["message"]


def expect_units(node, capacity, allocatable, resource=MEMORY):
    node.until(
        lambda: node.units(resource) == (capacity, allocatable),
        f"{allocatable} of {capacity} units of {resource}",
    )


def devices_seen_by(node, name):
    # The stand-in runtime's variable reaches only a container's first process.
    command = f"{NAMING_THE_MACHINE} oldflame run llama-server --list-devices"
    return node.kubectl("exec", name, "--", "sh", "-c", command)


def delete(node, name):
    node.kubectl("delete", "pod", name, "--grace-period=1")


def test_pods_share_a_card_and_the_plugin_outlives_the_kubelet(node):
    node.set_cards("p40")
    node.install_chart()
    expect_units(node, 96, 96)
    create(node, "first", 48)
    create(node, "second", 32)
    wait_for(node, "first", "second")
    for name in ("first", "second"):
        expect_answer(node, name)
    limits = node.tenants("memory_limit_bytes")
    card = limits["first"][0]
    assert limits == {"first": (card, 48 * UNIT), "second": (card, 32 * UNIT)}
    assert node.tenants("weight") == {"first": (card, 48), "second": (card, 32)}
    assert all(seconds > 0 for _, seconds in node.tenants("gpu_seconds_total").values())
    assert "(8192 MiB" in devices_seen_by(node, "second")

    create(node, "third", 40)
    expect_waiting(node, "third")
    node.restart_kubelet()
    node.until(lambda: node.plugin_log().count("registered") == 2, "a second registration")
    delete(node, "first")
    wait_for(node, "second", "third")
    expect_answer(node, "third")
    limits = node.tenants("memory_limit_bytes")
    assert limits == {"second": (card, 32 * UNIT), "third": (card, 40 * UNIT)}
    for pod in node.get("pods")["items"]:
        assert all(status["restartCount"] == 0 for status in pod["status"]["containerStatuses"])


def test_a_pod_that_asks_for_no_units_gets_no_card(node):
    node.set_cards("p40")
    node.install_chart()
    create(node, "greedy", 0)
    node.until(
        lambda: "no usable NVIDIA driver" in node.kubectl("logs", "greedy", check=False),
        "the pod's refusal",
    )


def test_a_pod_waits_until_one_die_of_a_k80_has_room(node):
    node.set_cards("k80,k80")
    node.install_chart("checkSeconds=1")
    expect_units(node, 48, 48)
    for name in ("first", "second"):
        create(node, name, 30)
    wait_for(node, "first", "second")
    expect_units(node, 78, 78)
    create(node, "third", 20)  # 36 are free, 18 on each die
    expect_waiting(node, "third")
    before = node.tenants("memory_limit_bytes")
    assert before["first"][0] != before["second"][0]

    delete(node, "first")
    wait_for(node, "third")
    expect_answer(node, "third")
    assert node.tenants("memory_limit_bytes") == {
        "second": before["second"],
        "third": (before["first"][0], 20 * UNIT),
    }
    seen = devices_seen_by(node, "third")
    assert seen.count("(5120 MiB") == seen.count("K80") == 1

    node.set_cards("none")
    expect_units(node, 96, 0)


def test_each_die_can_have_a_name_and_fail_alone(node):
    node.set_cards("k80,k80")
    node.install_chart("perCard=true", "reserve=1G", "checkSeconds=1")
    for die in range(2):
        expect_units(node, 44, 44, f"{MEMORY}-{die}")
    node.set_cards("k80")
    expect_units(node, 44, 0, f"{MEMORY}-1")
    assert node.units(f"{MEMORY}-0") == (44, 44)
    assert "marked unhealthy" in node.plugin_log()
    create(node, "patient", 8, f"{MEMORY}-1")
    expect_waiting(node, "patient", f"{MEMORY}-1")

    node.set_cards("k80,k80")
    wait_for(node, "patient")
    listing = run(layout.DEVICE_PLUGIN, "--list-cards", env={"OLDFLAME_EMULATE": "k80,k80"}).stdout
    second_die = listing.splitlines()[1].split()[1]
    assert node.tenants("memory_limit_bytes") == {"patient": (second_die, 8 * UNIT)}


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--reserve=lots", 2, "no size of card memory"),
        ("--resource=memory", 2, "must be DOMAIN/NAME"),
        ("--check-seconds=0", 2, "--check-seconds"),
        ("--per-card", 1, "--kubelet-dir"),
    ],
)
def test_the_plugin_refuses_bad_options_and_a_missing_kubelet(tmp_path, option, status, message):
    folders = (f"--kubelet-dir={tmp_path}", f"--share-dir={tmp_path}")
    result = run(layout.DEVICE_PLUGIN, *folders, option, check=False)
    assert result.returncode == status
    assert message in result.stderr
