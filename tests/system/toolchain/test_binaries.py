"""What users receive runs on CentOS 7 and on any x86-64 processor, and is a quiet guest."""

import pytest

from tests.support.portability import EMULATOR, PORTABILITY_CHECKS, exports_of, functions_with_avx
from tools import layout

PLUG_IN = layout.LIBRARIES / "libggml-oldflame.so"
every_binary = pytest.mark.parametrize(
    "binary",
    sorted({layout.OLDFLAME, PLUG_IN, EMULATOR, *layout.LIBRARIES.glob("*.so")}),
    ids=lambda path: path.name,
)


@every_binary
@pytest.mark.parametrize("check", PORTABILITY_CHECKS)
def test_needs_nothing_that_an_old_machine_lacks(binary, check):
    check(binary)


@every_binary
def test_has_no_avx_outside_the_emulators_dispatched_code(binary):
    functions = functions_with_avx(binary)
    if binary == EMULATOR:
        assert functions, "the emulator should have AVX2 code for the processors that run it"
        functions = {name for name in functions if "avx2" not in name.lower()}
    assert functions == set()


def test_the_plug_in_exports_only_its_entry_points():
    assert exports_of(PLUG_IN) == {"ggml_backend_init", "ggml_backend_score"}


def test_the_onnx_runtime_provider_exports_only_its_entry_points():
    provider = layout.LIBRARIES / "libonnxruntime-oldflame.so"
    assert exports_of(provider) == {"CreateEpFactories", "ReleaseEpFactory"}


def test_the_emulator_exports_only_the_drivers_calls_and_its_own():
    exports = exports_of(EMULATOR)
    assert "cuInit" in exports
    assert {name for name in exports if not name.startswith(("cu", "oldflameEmulator"))} == set()
