"""Gathers the files of the images in deploy/Containerfile, from build/ and .env/."""

import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from tools import layout
from tools.package.archives import open_to_all, write_wheel

HOST_IN_IMAGE = b"/opt/host"
LLAMA_PROGRAMS = ("llama-server", "llama-bench")
# MKL opens these by name. Its kernels for particular processors, 400 MB, are left out: they would
# serve only the large GEMMs that stay on the CPU.
MKL_PARTS = ("core", "def", "intel_lp64", "gnu_thread", "vml_def")
ONNX_LIBRARIES = (
    "libggml-oldflame.so",  # `oldflame run` offers it to every command
    "libonnxruntime-oldflame.so",
    "liboldflame-core.so",
    "liboldflame-device-names.so",
    "liboldflame-emulator.so",
)
NOT_NEEDED_TO_RUN = re.compile(r"(^|/)include/|^share/(doc|info|man)/|\.(a|pyc)$")


def needed_libraries(files: Iterable[Path]) -> dict[str, Path]:
    """Every shared library that the files load, by the name that they ask for."""
    listing = subprocess.check_output(["ldd", *files], text=True, env={})
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/\S+)", listing)}


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    strip = layout.tool("x86_64-conda-linux-gnu-strip")
    subprocess.run([strip, "--strip-unneeded", "-o", target, source], check=True)
    target.chmod(0o755)


def _copy_with_libraries(programs: list[Path], host: Path) -> None:
    """The programs look in ../lib. glibc is the base image's."""
    for program in programs:
        _copy(program, host / "bin" / program.name)
    for name, path in needed_libraries(programs).items():
        if path.resolve().is_relative_to(layout.ENV.resolve()):
            has_debug_data = name.startswith(("libstdc++", "libgcc_s", "libgomp"))
            (_copy_stripped if has_debug_data else _copy)(path, host / "lib" / name)


def _stage_oldflame(opt: Path, *libraries: str) -> None:
    _copy_stripped(layout.OLDFLAME, opt / "oldflame" / "bin" / "oldflame")
    for name in libraries:
        _copy_stripped(layout.LIBRARIES / name, opt / "oldflame" / "lib" / "oldflame" / name)


def _stage_llama(opt: Path) -> None:
    _stage_oldflame(opt, "libggml-oldflame.so", "liboldflame-emulator.so")
    _copy_with_libraries([layout.llama_tool(name) for name in LLAMA_PROGRAMS], opt / "host")
    for part in MKL_PARTS:
        for library in (layout.LLAMA / "lib").glob(f"libmkl_{part}.so.*"):
            _copy(library, opt / "host" / "lib" / library.name)


def _stage_ollama(opt: Path) -> None:
    _stage_oldflame(opt, "libggml-oldflame.so", "liboldflame-emulator.so")
    _copy_with_libraries([layout.OLLAMA / "bin" / "ollama"], opt / "host")
    shutil.copytree(layout.OLLAMA / "lib" / "ollama", opt / "host/lib/ollama", symlinks=True)


def _stage_device_plugin(opt: Path) -> None:
    _stage_oldflame(opt)
    _copy_with_libraries([layout.DEVICE_PLUGIN], opt / "host")
    _copy_stripped(layout.DEVICE_PLUGIN, opt / "host" / "bin" / layout.DEVICE_PLUGIN.name)


def _relocated(content: bytes, prefix: bytes, is_binary: bool) -> bytes:
    """As conda does it: a string in a binary keeps its length, padded with zeros."""
    if not is_binary:
        return content.replace(prefix, HOST_IN_IMAGE)
    return re.sub(
        re.escape(prefix) + rb"[^\0]*",
        lambda found: found[0].replace(prefix, HOST_IN_IMAGE).ljust(len(found[0]), b"\0"),
        content,
    )


def _copy_conda_packages(prefix: Path, host: Path) -> None:
    """Leaves out whatever pip has added for the tests."""
    for record in (prefix / "conda-meta").glob("*.json"):
        for entry in json.loads(record.read_text())["paths_data"]["paths"]:
            source, target = prefix / entry["_path"], host / entry["_path"]
            if NOT_NEEDED_TO_RUN.search(entry["_path"]) or not source.exists():
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # two packages may have the same file
            shutil.copy2(source, target, follow_symlinks=False)
            may_name_prefix = "prefix_placeholder" in entry or source.parent == prefix / "bin"
            if may_name_prefix and not source.is_symlink():
                content = source.read_bytes()
                target.write_bytes(_relocated(content, bytes(prefix.resolve()), b"\0" in content))


def _site_packages(opt: Path) -> Path:
    (packages,) = {path.resolve() for path in opt.glob("host/lib/python3.*/site-packages")}
    return packages


def _stage_pytorch(opt: Path) -> None:
    _copy_conda_packages(layout.TORCH, opt / "host")
    packages = _site_packages(opt)
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(write_wheel(Path(folder))) as wheel,
    ):
        wheel.extractall(packages, [name for name in wheel.namelist() if ".data/" not in name])
    (packages / "oldflame" / "bin" / "oldflame").chmod(0o755)
    (opt / "oldflame").symlink_to((packages / "oldflame").relative_to(opt.resolve()))


def _stage_onnxruntime(opt: Path) -> None:
    """deploy/application.Containerfile copies /opt/oldflame, so that folder must stand alone."""
    _copy_conda_packages(layout.ONNX_IMAGE, opt / "host")
    unused = shutil.ignore_patterns("__pycache__", ".installed", "bin")
    packages = _site_packages(opt)
    shutil.copytree(layout.ONNX_IMAGE_PACKAGES, packages, ignore=unused, dirs_exist_ok=True)
    # The base image may lack these, and ONNX Runtime's wheel looks for them only beside itself.
    for name in ("libgcc_s.so.1", "libstdc++.so.6"):
        (packages / "onnxruntime" / "capi" / name).symlink_to(f"../../../../{name}")
    _stage_oldflame(opt, *ONNX_LIBRARIES)
    # With no adapter for PyTorch here, the entry point that would load one stays out too.
    left_out = shutil.ignore_patterns("__pycache__", "entry_points.txt")
    shutil.copytree(
        layout.LIBRARIES / "python", opt / "oldflame/lib/oldflame/python", ignore=left_out
    )
    for notice in (layout.ROOT / "LICENSE", layout.NOTICES):
        _copy(notice, opt / "oldflame" / notice.name)


TARGETS: dict[str, Callable[[Path], None]] = {
    "llama": _stage_llama,
    "ollama": _stage_ollama,
    "pytorch": _stage_pytorch,
    "onnxruntime": _stage_onnxruntime,
    "device-plugin": _stage_device_plugin,
}


def stage(target: str, context: Path) -> None:
    """Fills the empty folder `context` with all that building `target` needs."""
    _copy(layout.ROOT / "deploy" / "Containerfile", context / "Containerfile")
    _copy(layout.LLAMA / "ssl" / "cacert.pem", context / "common" / "opt" / "certificates.pem")
    _copy(layout.ROOT / "LICENSE", context / "common" / "opt" / "LICENSE.oldflame")
    _copy(layout.NOTICES, context / "common" / "opt" / f"{layout.NOTICES.name}.oldflame")
    # A new volume takes its owner and mode from the folder that it is mounted on.
    for folder in ("common/run/oldflame", "own/models", "own/home/oldflame", *TARGETS):
        (context / folder).mkdir(parents=True)
    TARGETS[target](context / target)
    open_to_all(context)
    (context / "common" / "run" / "oldflame").chmod(0o1777)
