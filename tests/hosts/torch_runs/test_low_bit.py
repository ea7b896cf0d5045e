"""bitsandbytes, torchao and QLoRA."""

import json

import pytest

from tests.support.card import run_with_stats
from tests.support.dependencies import unavailable
from tests.support.process import run
from tests.support.torch_python import OFFLINE, PROGRAMS, WELL_KNOWN, python
from tools import layout
from tools.setup.torch_programs import environment_over

full = pytest.mark.full
LOW_BIT = PROGRAMS / "low_bit"
GIB = 2**30


def run_cases(card, flags, build, *names, **variables):
    if not layout.TORCH_LOW_BIT.exists():
        unavailable("bitsandbytes and torchao are missing; `make test` installs them")
    alone = ("--noconftest", "-c", "/dev/null", "-p", "no:cacheprovider")
    command = (*python(build), "-m", "pytest", "-q", *alone)
    files = [LOW_BIT / f"{name}_cases.py" for name in names]
    variables |= OFFLINE | {"PYTHONPATH": layout.TORCH_LOW_BIT}
    result, _ = run_with_stats(card, *command, *files, flags=flags, env=variables, timeout=600)
    assert " passed" in result.stdout


@pytest.mark.parametrize(
    ("card", "flags", "build"),
    [
        ("k80", ["--as-cuda"], layout.TORCH),
        pytest.param("m40", [], layout.TORCH, marks=full),
        pytest.param("v100@495", ["--as-cuda"], layout.PYPI_TORCH, marks=full),
    ],
    ids=["k80", "m40 by its own name", "v100 with a CUDA build"],
)
def test_the_libraries_give_the_cpus_results(card, flags, build):
    # bitsandbytes would give some of the CPU's side to Inductor, which is slow to start.
    run_cases(card, flags, build, "bitsandbytes", "torchao", TORCHDYNAMO_DISABLE=1)


@full
@pytest.mark.parametrize("flags", [["--as-cuda"], []], ids=["as cuda", "by its own name"])
def test_quantised_layers_compile(flags):
    run_cases("p40", flags, layout.TORCH, "compiled")


def last_lines(text, count):
    return [json.loads(line) for line in text.splitlines()[-count:]]


@pytest.fixture(scope="module")
def trained_on_the_cpu(tmp_path_factory):
    """A model's folder, and its losses."""
    folder, interpreter = tmp_path_factory.mktemp("qlora"), python(environment_over(layout.TORCH))
    save = f"from tiny_llama import tiny_llama; tiny_llama().save_pretrained('{folder}')"
    run(*interpreter, "-c", save, cwd=WELL_KNOWN, env=OFFLINE)
    result = run(
        *interpreter, WELL_KNOWN / "qlora.py", folder, cwd=folder, env=OFFLINE, timeout=600
    )
    return folder, *last_lines(result.stdout, 1)


@full
@pytest.mark.parametrize("card", ["k80", "m40", "p40"])
def test_qlora_has_the_cpus_losses(card, trained_on_the_cpu, tmp_path, record_property):
    model, expected = trained_on_the_cpu
    command = (*python(environment_over(layout.TORCH)), LOW_BIT / "watching.py")
    command += (WELL_KNOWN / "qlora.py", model)
    result, _ = run_with_stats(
        card, *command, flags=["--as-cuda"], env=OFFLINE, cwd=tmp_path, timeout=1200
    )
    losses, launches = last_lines(result.stdout, 2)
    record_property(
        "worst difference", max(abs(a - b) for a, b in zip(losses, expected, strict=True))
    )
    assert expected[-1] < expected[0] - 0.2
    assert losses == pytest.approx(expected, abs=1e-3)
    # Composed from other operators, each would take many more, and dequantise.
    assert {name: set(counts) for name, counts in launches.items()} == {
        "bitsandbytes::quantize_4bit": {1},
        "bitsandbytes::quantize_blockwise": {1},
        "bitsandbytes::gemm_4bit": {2},
        "oldflame::gemm_4bit_transposed": {2},
        "bitsandbytes::optimizer_update_8bit_blockwise": {1},
        "bitsandbytes::optimizer_update_32bit": {1},
    }


@full
def test_qlora_of_llama_2_7b_fits_one_die_of_a_k80(record_property):
    def memory(layers):
        command = (*python(environment_over(layout.TORCH)), LOW_BIT / "qlora_memory.py", layers)
        variables = OFFLINE | {"OLDFLAME_EMULATOR_PROFILE": 20_000}
        result, _ = run_with_stats(
            "k80", *command, flags=["--as-cuda"], env=variables, timeout=1200
        )
        return next(json.loads(line) for line in result.stderr.splitlines() if '"tensors"' in line)

    one, three = memory(1), memory(3)
    whole = {name: (one[name] + (three[name] - one[name]) * 31 / 2) / GIB for name in one}
    for name, figure in whole.items():
        record_property(f"{name}, GiB", figure)
    assert 3.5 < whole["tensors"] <= whole["card"] < 11
