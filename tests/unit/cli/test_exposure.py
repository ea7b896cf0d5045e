"""The warning for a server that is open to the network. The server here binds nothing."""

import pytest

from tests.support.launching import K80
from tests.support.process import oldflame, run
from tools import layout

ANY = ("--host", "0.0.0.0")
SERVE = (*K80, "serve", "--models-dir", "models")
WARNING = "with no API key"


@pytest.mark.parametrize(
    ("flags", "env", "warns"),
    [
        ((), {}, False),
        (("--host", "127.0.0.2"), {}, False),
        (("--host", "localhost"), {}, False),
        (("--host", "::1"), {}, False),
        (("--host", "llama.sock"), {}, False),
        (("--host", "127.0.0.1"), {"LLAMA_ARG_HOST": "0.0.0.0"}, False),
        ((*ANY, "--api-key", "secret"), {}, False),
        ((*ANY, "--api_key", "secret", "--api-key", ""), {}, False),
        (ANY, {"LLAMA_API_KEY": "secret"}, False),
        ((*ANY, "--api-key-file", "keys"), {}, False),
        (ANY, {}, True),
        (("--host", "::"), {}, True),
        (("--host", "127.example"), {}, True),
        (("--host", "127.0.0.1", *ANY), {}, True),
        ((), {"LLAMA_ARG_HOST": "0.0.0.0"}, True),
        ((*ANY, "--api-key", ""), {"LLAMA_API_KEY": ","}, True),
        ((*ANY, "--api-key-file", "blank"), {}, True),
        # The llama.cpp that we pin reads neither of these.
        (ANY, {"LLAMA_ARG_API_KEY": "secret"}, True),
        (ANY, {"LLAMA_ARG_API_KEY_FILE": "keys"}, True),
    ],
)
def test_serve_warns_beyond_loopback_with_no_key(flags, env, warns, stand_in_server, tmp_path):
    (tmp_path / "keys").write_text("\nsecret\n")
    (tmp_path / "blank").write_text("\n\n")
    result = oldflame(*SERVE, *flags, env=env | stand_in_server("print('started')"), cwd=tmp_path)
    assert result.stdout == "started\n"
    assert (WARNING in result.stderr) == warns
    assert "secret" not in result.stderr


def test_a_key_in_a_pipe_is_left_for_the_server(stand_in_server):
    env = stand_in_server("import sys; print(open(sys.argv[-1]).read(), end='')")
    script = 'echo secret | "$@" --api-key-file /dev/stdin'
    result = run("sh", "-c", script, "sh", layout.OLDFLAME, *SERVE, *ANY, env=env)
    assert result.stdout == "secret\n"
    assert WARNING not in result.stderr


def test_run_warns_of_llama_server_too(stand_in_server):
    assert WARNING in oldflame(*K80, "run", "llama-server", *ANY, env=stand_in_server("")).stderr
