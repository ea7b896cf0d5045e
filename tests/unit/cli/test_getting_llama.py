"""What `serve` says without llama-server, and where it then looks."""

import shlex

import pytest

from tests.support.launching import K80
from tests.support.process import run, write_program
from tools.setup import pins

TESTED_BUILD = pins.LLAMA_CONDA[0].replace(" ==", "=").replace(" ", "=")


@pytest.fixture
def serve(installed, small_model, tmp_path):
    def start(**variables):
        env = {"PATH": tmp_path / "path", "HOME": tmp_path / "ada's home"}
        env |= {"XDG_DATA_HOME": "", "MAMBA_EXE": "", "CONDA_EXE": ""}
        return run(installed, *K80, "serve", small_model, env=env | variables, check=False)

    return start


def commands_in(result):
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("oldflame: error: 'llama-server' was not found")
    assert f"conda install -c conda-forge '{TESTED_BUILD}'" in result.stderr
    return [shlex.split(line) for line in result.stderr.splitlines() if line.startswith("    ")]


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_with_a_conda_client_it_is_one_command(serve, tmp_path, client):
    write_program(tmp_path / "path" / client)
    (command,) = commands_in(serve())
    assert (command[0], command[1], command[-1]) == (client, "create", TESTED_BUILD)


def test_a_client_that_is_a_shell_function_is_named_by_its_path(serve, tmp_path):
    client = write_program(tmp_path / "mini forge" / "conda")
    assert commands_in(serve(CONDA_EXE=client))[0][0] == str(client)


@pytest.mark.parametrize("downloader", ["curl", "wget"])
def test_without_a_client_it_fetches_one_first(serve, tmp_path, downloader):
    write_program(tmp_path / "path" / downloader)
    mkdir, fetch, chmod, create = commands_in(serve())
    assert (mkdir[0], fetch[0], chmod[0]) == ("mkdir", downloader, "chmod")
    assert f"{mkdir[-1]}/micromamba" == fetch[-2] == chmod[-1] == create[0]


@pytest.mark.parametrize(
    ("data_home", "folder"),
    [("", "ada's home/.local/share"), ("relative", "ada's home/.local/share"), ("{}/big", "big")],
)
def test_it_then_finds_the_server_where_it_said(serve, tmp_path, data_home, folder):
    chosen = data_home.format(tmp_path)
    create = commands_in(serve(XDG_DATA_HOME=chosen))[-1]
    prefix = tmp_path / folder / "oldflame" / "llama"
    assert create[create.index("-p") + 1] == str(prefix)
    write_program(prefix / "bin" / "llama-server")
    assert serve(XDG_DATA_HOME=chosen).stdout == "started\n"


def test_with_no_home_only_path_is_left(serve):
    assert commands_in(serve(HOME="")) == []


def test_an_installed_copy_runs_nothing_that_merely_lies_beside_it(serve, tmp_path):
    write_program(tmp_path / ".env" / "llama" / "bin" / "llama-server")
    assert commands_in(serve())
