"""Builds the host code with sanitizers and tests it. See docs/contributing/testing.md."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tools import layout

FAULTS = layout.ROOT / "tests" / "system" / "faults"
PYTEST = (str(layout.tool("python")), "-s", "-m", "pytest", "-q")
# A status that no test expects.
REPORTED = 86
RULE = 18 * "=" + "\n"
OUR_FRAME = re.compile(r"\((\S*oldflame\S*|\w+_tests|canary)\+0x")
# The tests of turns run their tenants as coroutines.
NO_FINDING = re.compile(r".*ASan doesn't fully support makecontext.*|ThreadSanitizer: reported .*")
TWO_CARDS = ("--emulate", "k80,k80", "run", "--strict", "--")


@dataclass(frozen=True)
class Sanitizer:
    name: str
    kinds: str  # for -fsanitize=
    libraries: tuple[str, ...]
    targets: tuple[str, ...]
    faults: tuple[str, ...]  # of tests/system/faults/canary.cpp, in the words of their reports

    @property
    def tree(self) -> Path:
        return layout.BUILD / "sanitize" / self.name


ADDRESS = Sanitizer(
    "address",
    "address,undefined",
    ("libasan.so", "libubsan.so"),
    ("all",),
    ("heap-use-after-free", "signed integer overflow", "Direct leak"),
)
THREAD = Sanitizer(
    "thread",
    "thread",
    ("libtsan.so",),
    (
        *("oldflame", "oldflame_onnx", "oldflame_torch"),
        *("canary", "core_tests", "ggml_tests", "llama_job", "sharing_tests"),
    ),
    ("data race",),
)
SANITIZERS = {sanitizer.name: sanitizer for sanitizer in (ADDRESS, THREAD)}


def steps(sanitizer: Sanitizer) -> dict[str, tuple[str | Path, ...]]:
    programs = sanitizer.tree / "tests" / "bin"
    both: dict[str, tuple[str | Path, ...]] = {
        "sharing": (programs / "sharing_tests",),
        "server": (*PYTEST, "-m", "", FAULTS / "test_server.py", "-k", "not 1000"),
        "threads": (*PYTEST, "-m", "", FAULTS / "test_threads.py"),
    }
    if sanitizer is THREAD:
        return both | {
            "core": (programs / "core_tests", "--gtest_filter=Streams.*:Stats.*"),
            "ggml": (programs / "ggml_tests", "--gtest_filter=SeveralCards.*"),
        }
    torch = (sanitizer.tree / "bin" / "oldflame", *TWO_CARDS, layout.TORCH / "bin" / "python")
    # One looks for llama.cpp beside the plain tree, and one's shell sends itself SIGSEGV.
    cli = (
        "tests/unit/cli",
        "tests/unit/doctor",
        "tests/unit/bench",
        "-k",
        "not a_checkouts_llama_cpp and not signal_is_the_commands[11]",
    )
    # A sanitizer makes system calls of its own.
    tenants = ("tests/system/sharing/test_tenants.py", "tests/system/sharing/test_reports.py")
    onnx = ("tests/hosts/onnxruntime", "-k", "sessions_and_operators and p40 or node_tests")
    sweep = (FAULTS / "test_sweep.py", "-m", "", "-k", "sample or every_site and not pytorch")
    return both | {
        "core": (programs / "core_tests",),
        "ggml": (programs / "ggml_tests", "--gtest_filter=-Large.*"),
        **{name: (programs / f"{name}_tests",) for name in ("bench", "binaries", "kubernetes")},
        "cli": (*PYTEST, *cli),
        "tenants": (*PYTEST, *tenants, "-k", "not makes_no_system_call"),
        "faults": (*PYTEST, *sweep),
        "onnx": (*PYTEST, *onnx),
        "torch": (*torch, *PYTEST[1:], "tests/hosts/torch"),
    }


def build(sanitizer: Sanitizer) -> None:
    cmake = layout.tool("cmake")
    options = ("--log-level=WARNING", f"-DOLDFLAME_SANITIZE={sanitizer.kinds}")
    subprocess.check_call([cmake, "--preset", "default", "-B", sanitizer.tree, *options])
    subprocess.check_call([cmake, "--build", sanitizer.tree, "--target", *sanitizer.targets])


def environment(sanitizer: Sanitizer, reports: Path, leaks: bool) -> dict[str, str]:
    """Stock hosts were built without a sanitizer, so every process gets its library first."""
    log = f"log_path={reports / 'report'}:exitcode={REPORTED}"
    libraries = (*sanitizer.libraries, "libstdc++.so.6")
    return os.environ | {
        "LD_PRELOAD": ":".join(str(layout.TOOLS / "lib" / name) for name in libraries),
        "ASAN_OPTIONS": f"{log}:detect_leaks={int(leaks)}",
        "LSAN_OPTIONS": f"suppressions={FAULTS / 'leak.supp'}:print_suppressions=0",
        "UBSAN_OPTIONS": f"{log}:print_stacktrace=1",
        "TSAN_OPTIONS": f"{log}:exitcode=0:suppressions={FAULTS / 'thread.supp'}",
        layout.TREE_VARIABLE: str(sanitizer.tree),
        "OLDFLAME_SHARE_DIR": str(sanitizer.tree / "tests" / "share" / "sanitize"),
        "OLDFLAME_EMULATOR_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }


def is_finding(report: str) -> bool:
    """A stock host's atomics are unseen, so a race counts if either access has a frame of ours."""
    if "ThreadSanitizer: data race" in report:
        return any(OUR_FRAME.search(access) for access in report.split("\n\n")[:2])
    return bool(NO_FINDING.sub("", report).strip())


def run(sanitizer: Sanitizer, name: str, command: tuple[str | Path, ...]) -> tuple[int, str, str]:
    """Returns the status, the output, and the reports of all its processes."""
    reports = sanitizer.tree / "reports" / name
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir(parents=True)
    # Python and the hosts leave much of their own unfreed at exit.
    leaks = Path(command[0]).parent == sanitizer.tree / "tests" / "bin"
    result = subprocess.run(
        command,
        env=environment(sanitizer, reports, leaks),
        cwd=layout.ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    texts = (path.read_text(errors="replace") for path in reports.iterdir())
    found = [report for text in texts for report in text.split(RULE) if is_finding(report)]
    return result.returncode, result.stdout, RULE.join(found)


def require_reports(sanitizer: Sanitizer) -> None:
    for fault in sanitizer.faults:
        status, output, found = run(
            sanitizer, "canary", (sanitizer.tree / "tests/bin/canary", fault)
        )
        if fault not in (output + found if status == REPORTED else found):
            sys.exit(f"The {sanitizer.name} build misses a deliberate '{fault}':\n{output}{found}")


def passes(sanitizer: Sanitizer, name: str, command: tuple[str | Path, ...]) -> bool:
    start = time.monotonic()
    status, output, found = run(sanitizer, name, command)
    clean = status == 0 and not found
    if not clean:
        print(shlex.join(map(str, command)), output[-6000:], found[:12000], sep="\n")
    verdict = output.splitlines()[-1] if clean else "FAILED"
    print(f"{sanitizer.name}/{name}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    return clean


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.sanitize", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="such as 'thread' or 'address/cli'; all by default"
    )
    parts = parser.parse_args().parts or list(SANITIZERS)
    known = [f"{each.name}/{name}" for each in SANITIZERS.values() for name in steps(each)]
    if unknown := set(parts) - {*known, *SANITIZERS}:
        parser.error(f"there is no {min(unknown)}. The parts are {', '.join(known)}")

    failed = []
    for sanitizer in SANITIZERS.values():
        chosen = {
            name: command
            for name, command in steps(sanitizer).items()
            if sanitizer.name in parts or f"{sanitizer.name}/{name}" in parts
        }
        if chosen:
            build(sanitizer)
            require_reports(sanitizer)
        for name, command in chosen.items():
            if not passes(sanitizer, name, command):
                failed.append(f"{sanitizer.name}/{name}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. Reports are in {layout.BUILD}/sanitize/*/reports.")


if __name__ == "__main__":
    main()
