"""Starts ONNX Runtime on emulated cards. The cases_*.py files and the node tests run inside it."""

import collections
import json
import re
from pathlib import Path

import pytest

from tests.hosts.onnxruntime.node_gaps import verdict_of
from tests.support import torch_python
from tests.support.card import OTHER_CARDS
from tests.support.dependencies import fetched, onnx_runtime_variables
from tests.support.launching import run_counted
from tests.support.onnx_limits import LIMITS
from tools import layout
from tools.onnx_models import files

HERE = Path(__file__).parent
PYTHON = (layout.tool("python"), "-s")
FROM_CPP = layout.BUILD / "tests" / "bin" / "from_cpp"
PLUG_IN = layout.LIBRARIES / "libonnxruntime-oldflame.so"
CARDS = ("k80", "p40", "v100@495")
RUNTIMES = ("oldest", "newest")
RUN_ON_IDENTITY = (
    "import sys, numpy, oldflame.onnx; session = oldflame.onnx.session(sys.argv[1]); "
    "print(session.run(None, {'x': numpy.eye(2, dtype='f')})[0].tolist())"
)


def machines(*quick):
    """Every card with every release. All but those named are left to `make test-full`."""
    pairs = [(card, runtime) for card in CARDS for runtime in RUNTIMES]
    marked = [pytest.param(*p, marks=() if p in quick else pytest.mark.full) for p in pairs]
    return pytest.mark.parametrize(("card", "runtime"), marked)


def two_of(card):
    name, at, driver = card.partition("@")
    return f"{name}:512,{name}:512{at}{driver}"


@pytest.fixture
def launch(tmp_path):
    """Runs a command under `oldflame run`, and gives its result and statistics."""

    def run(cards, runtime, *command, **options):
        env = onnx_runtime_variables(runtime) | {"OLDFLAME_SELF_CHECK": "never"}
        return run_counted(tmp_path, cards, *command, env=env, cwd=layout.ROOT, **options)

    return run


@pytest.fixture
def graph_file(launch, tmp_path):
    def write(body):
        path = tmp_path / "model.onnx"
        code = (
            "import sys; from tests.support.onnx_graphs import floats, model; "
            f"open(sys.argv[1], 'wb').write(model({body!r}, dict(x=floats(2, 2))))"
        )
        launch("k80", "newest", *PYTHON, "-c", code, path)
        return path

    return write


@machines(("k80", "oldest"), ("p40", "newest"), ("v100@495", "newest"))
def test_sessions_and_operators(launch, card, runtime):
    cases = sorted(HERE.glob("cases_*.py"))
    inner = ("-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", *cases)
    if runtime == "oldest":  # it lacks E8M0, and its quantiser needs SymPy
        inner += ("-k", "not (powers_of_two_round or own_quantiser)")
    launch(two_of(card), runtime, *PYTHON, *inner, timeout=300)


def test_sessions_on_the_last_release_for_python_3_10(launch):
    cases = [HERE / f"cases_{name}.py" for name in ("options", "replay", "sessions")]
    cases += [f"{HERE}/cases_operators.py::test_group_query_attention"]
    inner = ("-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", *cases)
    no_subgraphs = ("-k", "not (branch or test_scan)")
    launch(two_of("k80"), "python310", *PYTHON, *inner, *no_subgraphs, timeout=300)


@pytest.mark.full
def test_no_node_test_is_wrong_on_the_last_release_for_python_3_10(launch, record_property):
    command = (*PYTHON, "-m", "tests.hosts.onnxruntime.node_tests")
    result, _ = launch("k80", "python310", *command, timeout=900)
    cases = [json.loads(line) for line in result.stdout.splitlines()]
    assert {c["name"]: c["reason"] for c in cases if c["verdict"].startswith("failed")} == {}
    passed = sum(case["verdict"] == "passed" for case in cases)
    record_property("passed", passed)
    assert passed >= 1000


def test_chains_run_node_by_node_if_the_driver_has_no_compiler(launch, graph_file):
    model = graph_file("n = Neg(x) e = Add(n, n) y = Abs(e)")
    failing = ("env", "OLDFLAME_EMULATOR_FAIL=cuModuleLoadDataEx:1=221")
    result, stats = launch("k80", "newest", *failing, *PYTHON, "-c", RUN_ON_IDENTITY, model)
    assert json.loads(result.stdout) == [[2, 0], [0, 2]]
    assert stats["launches"] == 3
    assert "Install the driver's libnvidia-ptxjitcompiler" in result.stderr


def test_the_p100_sums_halves_in_fp32(launch):
    _, stats = launch(
        "p100", "newest", *PYTHON, "-m", "tests.hosts.onnxruntime.half_sums", flags=["--strict"]
    )
    assert stats["launches"] >= 2


def check_random_graphs(launch, card, runtime, seeds):
    command = (*PYTHON, "-m", "tests.hosts.onnxruntime.random_graphs", seeds.start, seeds.stop)
    result, stats = launch(card, runtime, *command, flags=["--strict"], timeout=1800)
    counts = json.loads(result.stdout)
    assert counts["runs"] >= 5 * len(seeds)
    assert counts["empty runs"] >= len(seeds) / 4
    assert stats["launches"] >= 2 * counts["runs"]
    assert stats["replays"] >= len(seeds)


@pytest.mark.parametrize("card", CARDS)
def test_random_graphs(launch, card):
    first = 100 * CARDS.index(card)
    check_random_graphs(launch, card, "newest", range(first, first + 100))


@pytest.mark.full
@pytest.mark.parametrize("card", CARDS)
def test_many_random_graphs(launch, card):
    first = 1000 * (1 + CARDS.index(card))
    check_random_graphs(launch, card, "newest", range(first, first + 1000))


@machines(("k80", "newest"))
def test_node_tests(launch, card, runtime, record_property):
    result, _ = launch(
        card, runtime, *PYTHON, "-m", "tests.hosts.onnxruntime.node_tests", timeout=900
    )
    cases = [json.loads(line) for line in result.stdout.splitlines()]
    assert {c["name"]: c["reason"] for c in cases if c["verdict"].startswith("failed")} == {}
    for verdict, count in collections.Counter(case["verdict"] for case in cases).items():
        record_property(verdict, count)
    assert len(cases) == 1765
    # A gap that closes must leave the list, so that it cannot open again unseen.
    verdicts = {case["name"]: case["verdict"] for case in cases}
    assert verdicts == {name: verdict_of(name, runtime) for name in verdicts}


@pytest.mark.full
@pytest.mark.parametrize("card", CARDS)
def test_the_newer_node_tests_miss_only_what_the_cpu_does(launch, card, record_property):
    code = (
        "import sys; sys.path.insert(0, sys.argv.pop()); "
        "from tests.hosts.onnxruntime.node_tests import main; main()"
    )
    result, _ = launch(card, "newest", *PYTHON, "-c", code, layout.NEWER_ONNX, timeout=900)
    cases = [json.loads(line) for line in result.stdout.splitlines()]
    assert {case["name"]: case["reason"] for case in cases if case["verdict"] == "failed"} == {}
    counts = collections.Counter(case["verdict"] for case in cases)
    for verdict, count in counts.items():
        record_property(verdict, count)
    assert len(cases) == 2228
    assert counts["passed"] >= 1600


def check_model(launch, card, runtime, name, record_property):
    fetched(files.model_file, name)
    command = (*PYTHON, "-m", "tools.onnx_models.measure", name)
    result, stats = launch(card, runtime, *command, flags=["--strict"], timeout=1800)
    figures = json.loads(result.stdout)
    record_property("launches", figures["launches"])
    record_property("error", figures["error"])
    assert stats["fallbacks"] == {}
    assert stats["replays"] == name.startswith("minilm")
    assert 0 < figures["launches"] <= LIMITS[name][0]
    assert figures["error"] <= LIMITS[name][1]


@pytest.mark.parametrize("name", files.READY_MADE)
@machines(("k80", "newest"), ("p40", "oldest"), ("v100@495", "oldest"))
def test_small_models(launch, card, runtime, name, record_property):
    check_model(launch, card, runtime, name, record_property)


@pytest.mark.full
@pytest.mark.parametrize("name", files.READY_MADE)
@pytest.mark.parametrize("card", [card for card in OTHER_CARDS if card not in CARDS])
def test_small_models_on_every_card(launch, card, name, record_property):
    check_model(launch, card, "newest", name, record_property)


@pytest.mark.full
@pytest.mark.parametrize("name", files.EXPORTED)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_large_models(launch, runtime, name, record_property):
    check_model(launch, "k80", runtime, name, record_property)


@pytest.mark.full
@pytest.mark.parametrize("card", CARDS[1:])
def test_resnet_keeps_to_its_launches_on_other_cards(launch, card, record_property):
    check_model(launch, card, "newest", "resnet-50", record_property)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_script_for_cuda_runs_unedited(launch, graph_file, runtime):
    command = (*PYTHON, HERE / "cuda_script.py", graph_file("y = Relu(x)"))
    _, stats = launch(two_of("k80"), runtime, *command, flags=["--as-cuda", "--strict"])
    assert sorted(stats["launches_by_card"].values()) == [1, 6]


@pytest.mark.parametrize(
    "runtime",
    ["newest", *(pytest.param(r, marks=pytest.mark.full) for r in ("python310", "oldest", "gpu"))],
)
def test_tensors_and_bindings_on_cuda(launch, graph_file, runtime):
    command = (*PYTHON, HERE / "cuda_tensors.py", graph_file("y = Relu(x)"))
    result, stats = launch(two_of("k80"), runtime, *command, flags=["--as-cuda", "--strict"])
    assert sorted(stats["launches_by_card"].values()) == [6, 6]
    assert result.stdout == ""
    assert all(line.startswith("oldflame: ") for line in result.stderr.splitlines())


@pytest.mark.full
@pytest.mark.parametrize("runtime", ["torch", "torch-gpu"])
def test_tensors_pass_to_and_from_pytorch(launch, graph_file, runtime):
    command = (*torch_python.python(), HERE / "with_pytorch.py", graph_file("y = Relu(x)"))
    result, stats = launch("k80:512", runtime, *command, flags=["--as-cuda", "--strict"])
    assert stats["launches"] >= 8
    assert "onnxruntime:" not in result.stderr


def test_children_may_use_the_card_until_their_parent_has(launch, graph_file):
    command = (*PYTHON, HERE / "forks.py", graph_file("y = Relu(x)"))
    _, stats = launch("k80", "newest", *command, flags=["--as-cuda", "--strict"])
    assert stats["launches"] == 3


@pytest.mark.full
def test_tensors_beyond_32_bits(launch):
    command = (*PYTHON, "-m", "tests.hosts.onnxruntime.large")
    _, stats = launch("k80", "newest", *command, flags=["--strict"], timeout=900)
    assert stats["launches"] > 0
    assert stats["peak_bytes"] > 4 << 30


@pytest.mark.parametrize("body", ["y = Det(x)", "r = Relu(x) y = Det(r)"])
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_strict_refuses_an_operator_that_we_lack(launch, graph_file, runtime, body):
    command = (*PYTHON, "-c", RUN_ON_IDENTITY, graph_file(body))
    result, _ = launch("k80", runtime, *command, flags=["--strict"], check=False)
    assert result.returncode == 1
    assert re.search(r"Det \(.*\) would run on the CPU, which --strict", result.stderr)


def test_subgraphs_stay_on_the_card_with_the_oldest_release(launch, graph_file):
    body = """
        r = Relu(x) s = ReduceMin<keepdims = 0>(r) c = Cast<to = 9>(s)
        y = If<then_branch = yes () => (float[2, 2] t) { t = Tanh(r) },
               else_branch = no () => (float[2, 2] e) { e = Neg(r) }>(c)"""
    result, stats = launch("k80", "oldest", *PYTHON, "-c", RUN_ON_IDENTITY, graph_file(body))
    assert json.loads(result.stdout) == [[-1, 0], [0, -1]]
    assert stats["fallbacks"] == {}
    assert stats["launches"] == 3


# The first has a subgraph that reads from the main graph, and the second has one that does not.
@pytest.mark.parametrize(
    "ending",
    [
        """s = ReduceMin<keepdims = 0>(r) c = Cast<to = 9>(s)
        y = If<then_branch = yes () => (float[2, 2] t) { t = Tanh(r) },
               else_branch = no () => (float[2, 2] e) { e = Neg(r) }>(c)""",
        """y = Scan<num_scan_inputs = 1,
                 body = step (float[2] row) => (float[2] out) { out = Neg(row) }>(r)""",
    ],
    ids=["If", "Scan"],
)
def test_before_1_24_4_control_flow_goes_to_the_cpu_with_a_warning(launch, graph_file, ending):
    command = (*PYTHON, "-c", RUN_ON_IDENTITY, graph_file(f"r = Relu(x) {ending}"))
    result, stats = launch("k80", "python310", *command)
    assert json.loads(result.stdout) == [[-1, 0], [0, -1]]
    assert re.search(r"(If|Scan) runs on the CPU: .* 1\.24\.4 or newer", result.stderr)
    assert "Relu" not in stats["fallbacks"]
    assert stats["launches"] > 0


def test_an_older_release_is_not_offered_cuda_and_is_told_why(launch, graph_file):
    code = (
        "import importlib.metadata, sys, onnxruntime as ort; "
        "print(ort.get_available_providers(), ort.get_device(), "
        "list(importlib.metadata.distributions(name='onnxruntime-gpu'))); "
        "ort.InferenceSession(sys.argv[1], providers=['CUDAExecutionProvider'])"
    )
    advice = r"RuntimeError: .* this is 1\.23\.1\. Run: .*pip install 'onnxruntime>=1\.23\.2'"
    model = graph_file("y = Relu(x)")
    for script, printed in ((code, "'CPUExecutionProvider'] CPU []\n"), (RUN_ON_IDENTITY, "")):
        command = (*PYTHON, "-c", script, model)
        result, _ = launch("k80", "refused", *command, flags=["--as-cuda"], check=False)
        assert result.returncode == 1
        assert result.stdout.endswith(printed)
        assert "CUDA" not in result.stdout
        assert re.search(advice, result.stderr)


def test_without_a_card_the_error_says_what_to_do(launch, graph_file):
    code = "import sys, oldflame.onnx; oldflame.onnx.session(sys.argv[1])"
    command = ("env", "OLDFLAME_EMULATE=none", *PYTHON, "-c", code, graph_file("y = Relu(x)"))
    result, _ = launch("k80", "newest", *command, check=False)
    assert "Oldflame found no card" in result.stderr


def library_of(runtime):
    if runtime == "headers":
        return layout.ONNX_C / "lib" / "libonnxruntime.so"
    (library,) = (layout.ONNX_RUNTIMES / runtime).glob("onnxruntime/capi/libonnxruntime.so.*")
    return library


@pytest.mark.parametrize("runtime", ["headers", *RUNTIMES])
def test_a_cpp_program_loads_the_plug_in(launch, graph_file, runtime):
    command = (FROM_CPP, library_of(runtime), PLUG_IN, graph_file("y = Relu(x)"))
    result, stats = launch("k80", "newest", *command)
    assert result.stdout.split() == ["1", "0", "3", "4"]
    assert stats["launches"] == 1


def test_the_plug_in_refuses_an_older_release(launch):
    code = "import sys, onnxruntime; onnxruntime.register_execution_provider_library(*sys.argv[1:])"
    result, _ = launch("k80", "refused", *PYTHON, "-c", code, "oldflame", PLUG_IN, check=False)
    assert result.returncode == 1
    assert "needs ONNX Runtime 1.23.2 or newer, and this is 1.23.1. Upgrade it." in result.stderr
