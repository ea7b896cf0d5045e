"""No command succeeds when its report could not be written."""

import pytest

from tests.support.launching import K80
from tests.support.process import run
from tools import layout

COMMANDS = [
    "--help",
    "--version",
    "completion bash",
    "detach ollama --root .",
    "detach ollama --root . --json",
    "explain",
    "inspect .",
    "inspect . --json",
    "metrics --once",
    "repair . --output out",
    "repair . --output out --json",
    "status",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_or_closed_standard_output(tmp_path, command):
    def with_output(redirection):
        words = (layout.OLDFLAME, *K80, *command.split())
        return run("sh", "-c", f'exec "$@" {redirection}', "sh", *words, cwd=tmp_path, check=False)

    assert with_output(">/dev/null").returncode == 0
    for redirection in (">/dev/full", ">&-"):
        result = with_output(redirection)
        assert result.returncode == 1
        assert "cannot write" in result.stderr
