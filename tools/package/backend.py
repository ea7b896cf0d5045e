"""The PEP 517 backend, through which `pip install` of this repository runs the pinned toolchain.

It runs on the user's own Python, and needs no package there.
"""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Dict, List, Optional

from tools import layout
from tools.package import metadata
from tools.setup import steps

Settings = Optional[Dict[str, str]]

ADAPTERS = ("installed", "all", "none")
NEEDED_GB = 3
HAS_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"


def _environment() -> Dict[str, str]:
    """pip hides the user's packages from a build, and with them the PyTorch to build for."""
    return {k: v for k, v in steps.environment().items() if k != "PYTHONNOUSERSITE"}


def _succeeds(*command: object) -> bool:
    words = [str(word) for word in command]
    return subprocess.call(words, cwd=layout.ROOT, env=_environment()) == 0


def _chosen_adapters(settings: Settings) -> str:
    unknown = dict(settings or {})
    chosen = unknown.pop("adapters", ADAPTERS[0])
    if unknown or chosen not in ADAPTERS:
        sys.exit(f"oldflame: error: the only setting is adapters={'|'.join(ADAPTERS)}: {settings}")
    return chosen


def _folder_problem() -> Optional[str]:
    if " " in str(layout.ROOT):
        return "has a space in its path"
    if os.statvfs(layout.ROOT).f_flag & os.ST_NOEXEC:
        return "does not let programs run"
    if not layout.TOOLS.exists() and shutil.disk_usage(layout.ROOT).free < NEEDED_GB * 1e9:
        return f"has less than {NEEDED_GB} GB free"
    return None


def _require_a_place_to_build() -> None:
    if not shutil.which("make"):
        sys.exit("oldflame: error: make is not on PATH. Install it; conda-forge's needs no root.")
    problem = _folder_problem()
    if problem:
        sys.exit(
            f"oldflame: error: cannot build in {layout.ROOT}, which {problem}. pip builds a "
            "repository under TMPDIR: set that to another folder."
        )


def _require(*command: object) -> None:
    if not _succeeds(*command):
        sys.exit("oldflame: error: the build failed, for the reason above.")


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: Optional[str] = None
) -> str:
    adapters = _chosen_adapters(config_settings)
    _require_a_place_to_build()
    print("Installing Oldflame's compilers and building it: about 20 CPU-minutes", flush=True)
    python = shlex.quote(sys.executable).replace("$", "$$")
    goal = "adapters" if adapters == "all" else "all"
    _require("make", f"PYTHON={python}", "BUILD_PART=toolchain", goal, "package-tools")
    pinned = (layout.tool("python"), "-s", "-m")
    if adapters == "installed" and _succeeds(sys.executable, "-c", HAS_TORCH):
        # The other hosts are worth having without it, and `import torch` will say what to do.
        _succeeds(*pinned, "tools.torch_adapters", "--python", sys.executable)
    output = Path(wheel_directory).resolve()
    _require(*pinned, "tools.package", "--only", "wheel", "--output", output)
    return metadata.wheel_name()


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    return metadata.write_dist_info(Path(metadata_directory)).name


def _tracked_files() -> List[str]:
    try:
        listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=layout.ROOT)
    except (OSError, subprocess.CalledProcessError):
        sys.exit("oldflame: error: a source archive can be made only from a git checkout.")
    return [name for name in os.fsdecode(listing).split("\0") if (layout.ROOT / name).is_file()]


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    name, files = f"oldflame-{metadata.version()}", _tracked_files()
    description = metadata.description().encode()
    header = tarfile.TarInfo(f"{name}/PKG-INFO")
    header.size = len(description)
    with tarfile.open(Path(sdist_directory) / f"{name}.tar.gz", "w:gz") as archive:
        for file in files:
            archive.add(layout.ROOT / file, f"{name}/{file}")
        archive.addfile(header, io.BytesIO(description))
    return f"{name}.tar.gz"
