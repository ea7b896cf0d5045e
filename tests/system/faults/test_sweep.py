"""Each call site of an allocation, a module load, a launch, a copy and a wait fails in turn."""

import pytest

from tests.system.faults import sweep

HOSTS = {
    "llama": sweep.llama,
    "llama-partly": lambda: sweep.llama("p40", "cpu-output", layers=2),
    "llama-layers": lambda: sweep.llama("k80,k80"),
    "llama-tensor": lambda: sweep.llama("m40,p40", split="tensor"),
    "pytorch": sweep.pytorch,
    "onnx": sweep.onnx_runtime,
}


def check(trials, rules):
    flaws = []
    for rule in rules:
        outcome = trials.under(rule)
        if flaw := trials.flaw_in(rule, outcome):
            flaws.append(f"{rule}: {flaw}; {outcome}")
    assert not flaws, "\n".join(flaws)


@pytest.mark.full
@pytest.mark.parametrize("host", HOSTS)
def test_every_site(host, tmp_path, record_property):
    with sweep.trials(HOSTS[host](), tmp_path) as trials:
        rules = sweep.faults_in(trials.sites)
        record_property("sites", len({sweep.site_of(rule) for rule in rules}))
        record_property("faults", len(rules))
        check(trials, rules)


@pytest.mark.parametrize("host", ["llama", "pytorch", "onnx"])
def test_a_sample_of_sites(host, tmp_path):
    with sweep.trials(HOSTS[host](), tmp_path) as trials:
        last = {site.partition(":")[0]: site for site in trials.sites}
        launch = last["cuLaunchKernel"]
        rules = ["cuMemAlloc:2+=2", "cuMemsetD8Async:1=2", "cuModuleLoadDataEx:2+=218"]
        check(trials, [*rules, f"{launch}=701", f"{last['cuMemcpyHtoDAsync']}=2"])
        for rule in (f"{launch}=lost", "cuLaunchKernel:1=timeout"):
            outcome = trials.under(rule)
            assert outcome.failed
            assert trials.flaw_in(rule, outcome) is None


@pytest.mark.full
@pytest.mark.parametrize("host", ["llama", "pytorch", "onnx"])
def test_a_fault_in_the_self_check(host, tmp_path):
    """A real card has that check before its first use."""
    with sweep.trials(HOSTS[host](), tmp_path) as trials:
        for rule in ("cuMemAlloc:3+=2", "cuLaunchKernel:3=lost", "cuLaunchKernel:3=timeout"):
            outcome = trials.under(rule, OLDFLAME_SELF_CHECK="always")
            assert outcome.failed
            assert trials.flaw_in(rule, outcome) is None
