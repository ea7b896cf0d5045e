"""`oldflame status` and `oldflame metrics`."""

import json
import re
import socket
from urllib.parse import urlsplit

from tests.support.launching import assert_refused
from tests.support.process import environment
from tests.support.tenants import CONTEXT, MIB, wait_until
from tools import layout
from tools.server import LOOPBACK, free_port, listening


def test_status_of_unused_cards_writes_nothing(card):
    text = card.oldflame("--emulate", "k80,k80", "status").stdout
    assert text.count("Tesla K80 (emulated)") == text.count("no tenants") == 2
    assert text.startswith(f"Share folder (OLDFLAME_SHARE_DIR): {card.folder}\n")
    assert not card.folder.exists()


def test_status_with_no_card_and_no_tenant_is_a_problem(card):
    result = card.oldflame("--emulate", "none", "status", "--json", check=False)
    assert result.returncode == 1
    assert "found no card" in json.loads(result.stdout)["problems"][0]


def test_status_shows_tenants_even_of_a_card_that_it_cannot_see(card):
    card.launch("--name", "chat", "--memory", "4G", "--weight", 3).advances(2)
    card.launch().advances(2)
    tenants = card.tenants()
    assert [tenant["memory_limit_bytes"] for tenant in tenants.values()] == [4096 * MIB, None]
    assert all(t["memory_bytes"] == CONTEXT + 2 * MIB for t in tenants.values())
    assert all(tenant["gpu_seconds"] > 0 for tenant in tenants.values())
    text = card.oldflame("--emulate", "none", "status").stdout
    assert re.search(r"Tesla P40 .*: tenants hold 296 of \d+ MiB", text)
    assert re.search(r"chat +1 +148 MiB +4096 MiB +3 ", text)
    assert re.search(r"tenant +1 +148 MiB +none +1 ", text)


def test_metrics_follow_the_tenants(card, tmp_path):
    port = free_port()
    command = [layout.OLDFLAME, "metrics", "--port", str(port)]
    with listening(command, port, "/health", tmp_path / "log", environment(**card.env), 30) as it:
        assert urlsplit(re.search(r"http\S+", it.log())[0]).hostname == LOOPBACK

        def scrape():
            return it.http.get(f"{it.url}/metrics", timeout=5).text

        tenant = card.launch("--name", 'a"b\\\n', "--memory", "1G").advances(2)
        with socket.create_connection((LOOPBACK, port)) as slow:
            slow.sendall(b"GE")
            text = scrape()
            slow.sendall(b"\xff\r\n\r\n")
            assert slow.recv(100).startswith(b"HTTP/1.1 400")
        samples = dict(re.findall(r'^oldflame_(\w+)\{.*tenant="a\\"b\\\\\?".*\} (.*)', text, re.M))
        assert samples["tenant_memory_bytes"] == str(CONTEXT + 2 * MIB)
        assert samples["tenant_memory_limit_bytes"] == str(1024 * MIB)
        assert float(samples["tenant_gpu_seconds_total"]) > 0

        tenant.kill()
        wait_until(lambda: "tenant=" not in scrape(), "the tenant to go")
        assert scrape() == card.oldflame("metrics", "--once").stdout
        assert it.http.get(it.url, timeout=5).status_code == 404
        assert it.http.post(f"{it.url}/metrics", timeout=5).status_code == 405
        assert it.http.head(f"{it.url}/metrics?a=b", timeout=5).status_code == 200
        assert_refused(card.oldflame("metrics", "--host", "a b", check=False), "no IP address")
        assert_refused(card.oldflame("metrics", "--port", port, check=False), "already in use")
    assert it.process.returncode == 0
