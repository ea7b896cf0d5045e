"""What the files in deploy/ expose, as far as their text shows it."""

import re

from tools import layout

DEPLOY = layout.ROOT / "deploy"


def test_compose_publishes_on_loopback_alone():
    ports = re.findall(r"^ +ports:(.*)", (DEPLOY / "compose.yaml").read_text(), re.M)
    assert len(ports) == 3
    assert all(re.fullmatch(r' \["127\.0\.0\.1:\d+:\d+"\]', port) for port in ports)


def test_the_pod_asks_for_a_key():
    (arguments,) = re.findall(r"^ +args:(.*)", (DEPLOY / "pod.yaml").read_text(), re.M)
    assert "--api-key" in arguments


def test_only_asking_gives_a_container_a_card():
    settings = re.findall(r"NVIDIA_VISIBLE_DEVICES=(\w+)", (DEPLOY / "Containerfile").read_text())
    assert settings == ["void"]
    # A pod's own variable would win over the device plugin's.
    assert "NVIDIA_VISIBLE_DEVICES" not in (DEPLOY / "pod.yaml").read_text()
