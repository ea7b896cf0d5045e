"""Fixtures for the tests of the command line."""

import json
import os
import shutil
import sys

import pytest

from tests.support.launching import K80
from tests.support.process import oldflame, write_program
from tools import layout


@pytest.fixture
def stand_in_server(tmp_path):
    """Makes a Python program the llama-server, and gives the variables that find it."""

    def install(program):
        server = tmp_path / "bin" / "llama-server"
        write_program(server, f"#!{sys.executable} -IS\n{program}\n")
        return {"PATH": f"{server.parent}{os.pathsep}{os.defpath}"}

    return install


@pytest.fixture
def serve_arguments(stand_in_server):
    """Runs `oldflame serve` on a llama-server that only reports its arguments."""
    path = stand_in_server("import json, sys; print(json.dumps(sys.argv[1:]))")

    def serve(*words, env=None):
        return json.loads(oldflame(*K80, "serve", *words, env=path | (env or {})).stdout)

    return serve


@pytest.fixture
def installed(tmp_path):
    """Our program and libraries, away from the checkout."""
    (tmp_path / "prefix/bin").mkdir(parents=True)
    (tmp_path / "prefix/lib/oldflame").mkdir(parents=True)
    for library in layout.LIBRARIES.iterdir():
        (tmp_path / "prefix/lib/oldflame" / library.name).symlink_to(library)
    return shutil.copy(layout.OLDFLAME, tmp_path / "prefix/bin")
