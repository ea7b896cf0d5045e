"""Completion in real shells: keys are typed, and the line that results is read back."""

import re
import shutil

import pytest

from tests.support.dependencies import installed
from tests.support.process import run
from tests.support.terminal import Terminal
from tests.system.install.elsewhere import plain_path
from tools import layout
from tools.package.archives import COMPLETIONS

pytestmark = pytest.mark.full

# What is typed after "oldflame ", and what it becomes.
CASES = {
    "sel": "selftest",
    "--emulate k80 doc": "--emulate k80 doctor",
    "--emulate k80,v": "--emulate k80,v100",
    "--emulate=gtx": "--emulate=gtx770",
    "--emulate v100@49": "--emulate v100@495",
    "--kernels=kep": "--kernels=kepler",
    "attach ": "attach ollama",
    "run --as": "run --as-cuda",
    "serve my": "serve my model.gguf",
    "serve my\\ model.gguf --stri": "serve my model.gguf --strict",
    "serve --stats=my": "serve --stats=my model.gguf",
    "repair lib.so --output m": "repair lib.so --output mended/",
    "run --strict -- train-a-m": "run --strict -- train-a-model",
    "run train-a-model my": "run train-a-model my model.gguf",
    "run --weight m": "run --weight m",
}


@pytest.fixture
def home(tmp_path, unpacked):
    """The folder to work in, and the shell's variables."""
    for folder in ("work/mended", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work" / "my model.gguf").touch()
    (tmp_path / "bin" / "train-a-model").touch(0o755)
    path = plain_path(unpacked / "bin", tmp_path / "bin")
    return tmp_path / "work", {"PATH": path, "HOME": tmp_path, "SHARE": unpacked / "share"}


def completed_lines(shell, start_up, home):
    folder, variables = home
    lines = {}
    with Terminal(*shell, cwd=folder, PS1="prompt> ", **variables) as terminal:
        terminal.read_until("prompt> ")
        terminal.type(f'{start_up}; show() {{ echo "<<$*>>" | tr "<>" "{{}}"; }}; show ready\n')
        terminal.read_until(r"(?s)\{\{ready\}\}.*prompt> ")
        for typed in CASES:
            # Tab; a mark after it, so that zsh keeps a folder's slash; back to the line's start.
            terminal.type(f"oldflame {typed}\t@\x01show \n")
            text = terminal.read_until(r"(?s)\{\{.*\}\}.*prompt> ")
            lines[typed] = re.search(r"\{\{oldflame (.*?) ?@\}\}", text)[1]
    return lines


@pytest.mark.parametrize(
    "start_up", ["source <(oldflame completion bash)", f'source "$SHARE/{COMPLETIONS["bash"]}"']
)
def test_bash(home, start_up):
    assert completed_lines((shutil.which("bash"), "--norc", "-i"), start_up, home) == CASES


@pytest.mark.parametrize(
    "start_up",
    [
        "compinit -u -D; source <(oldflame completion zsh)",
        'fpath+=("$SHARE/zsh/site-functions"); compinit -u -D',
    ],
)
def test_zsh(home, start_up):
    zsh = (installed(layout.SHELLS, "zsh"), "-f", "-i")
    assert completed_lines(zsh, f"bindkey -e; autoload -U compinit; {start_up}", home) == CASES


@pytest.mark.parametrize(
    "start_up",
    [
        "oldflame completion fish | source",
        'set fish_complete_path "$SHARE/fish/vendor_completions.d"',
    ],
)
def test_fish(home, start_up):
    folder, variables = home
    fish = (installed(layout.SHELLS, "fish"), "--no-config", "-c")
    lines = {}
    for typed in CASES:
        script = f'{start_up}; complete -C "oldflame $argv[1]"'
        result = run(*fish, script, "--", typed, cwd=folder, env=variables)
        assert result.stderr == ""
        before, space, last = typed.rpartition(" ")
        choices = [line.partition("\t")[0] for line in result.stdout.splitlines()]
        # fish also lists looser matches, after the one that it would take.
        lines[typed] = before.replace("\\", "") + space + (choices[0] if choices else last)
    assert lines == CASES
