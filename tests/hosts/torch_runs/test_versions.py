"""The adapter of each PyTorch release besides the one that the other tests use."""

import pytest

from tests.support.card import run_with_stats
from tests.support.torch_python import PROGRAMS, python
from tools import layout
from tools.setup import pins, torch

pytestmark = pytest.mark.full
every_release = pytest.mark.parametrize("release", pins.TORCH_RELEASES)
# The others borrow a newer CUPTI than they were built for, with which their profiler may crash.
WITH_OWN_CUPTI = [
    release
    for release, cuda in pins.TORCH_RELEASES.items()
    if release in torch.ENVIRONMENTS or cuda == 12
]


def assert_all_is_well(release, program, *arguments):
    prefix, env = torch.ENVIRONMENTS.get(release), {}
    if prefix is None:
        prefix = torch.CUDA_ENVIRONMENTS[pins.TORCH_RELEASES[release]]
        env = {"PYTHONPATH": layout.TORCH_RELEASES / release}
    command = (*python(prefix), PROGRAMS / program, *arguments)
    result, _ = run_with_stats("k80,k80", *command, flags=["--as-cuda"], env=env, timeout=600)
    assert "all is well" in result.stdout


@every_release
def test_a_model_trains_as_on_the_cpu(release):
    assert_all_is_well(release, "training.py", release)


@every_release
def test_a_script_cannot_tell_the_card_from_cudas(release):
    assert_all_is_well(release, "disguise.py")


@every_release
def test_cuda_graphs_are_captured_and_replayed(release):
    assert_all_is_well(release, "cuda_graphs.py")


@pytest.mark.parametrize("release", WITH_OWN_CUPTI)
def test_all_of_torch_cuda_works_or_gives_a_remedy(release):
    assert_all_is_well(release, "cuda_surface.py")
