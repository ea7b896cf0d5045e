"""NVIDIA's old driver libraries and disassembler, unpacked from Debian's non-free packages.

apt works on a state of its own here, so this needs no root and leaves the system as it was.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable, List

from tools import layout
from tools.setup import pins
from tools.setup.steps import SetupError, call

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
PACKAGES = [package for package, _ in pins.DEBIAN_FILES.values()]

# Read after the system's configuration, whose proxies and certificates still apply.
APT_CONFIGURATION = """
Dir::State "{work}/state";
Dir::State::status "/dev/null";
Dir::Cache "{work}/cache";
Dir::Etc::SourceList "{work}/sources.list";
Dir::Etc::SourceParts "{work}/empty";
Dir::Etc::Preferences "{work}/preferences";
Dir::Etc::PreferencesParts "{work}/empty";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Update::Error-Mode "any";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def install() -> None:
    with tempfile.TemporaryDirectory(prefix="oldflame-apt-") as tree:
        extract_non_free(PACKAGES, Path(tree))
        _keep_pinned_files(Path(tree))


def extract_non_free(packages: List[str], tree: Path) -> None:
    failure = SetupError("apt's sources name no Debian mirror.")
    for mirror in _mirrors():
        with tempfile.TemporaryDirectory(prefix="oldflame-apt-") as work:
            try:
                _download(packages, mirror, Path(work))
                extract(Path(work).glob("*.deb"), tree)
                return
            except SetupError as error:
                failure = error
    raise failure


def _mirrors() -> List[str]:
    """The machine's sources that may be Debian's archive; the signature check settles it."""
    release = _os_release()
    if "ID=debian" not in release or not shutil.which("apt-get"):
        raise SetupError("this machine does not run Debian.")
    suites = {"stable", "oldstable", "testing", "unstable", "sid"}
    suites |= {line.partition("=")[2] for line in release if line.startswith("VERSION_CODENAME=")}
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    listing = subprocess.run([*query, "Component: main"], stdout=subprocess.PIPE).stdout.decode()
    sources = (line.rpartition(" ") for line in listing.splitlines())
    mirrors = {uri for uri, _, suite in sources if suite in suites}
    return sorted(mirrors, key=lambda uri: (not uri.endswith("/debian/"), uri))


def _os_release() -> List[str]:
    path = Path("/etc/os-release")
    return path.read_text().replace('"', "").splitlines() if path.exists() else []


def download_with_needs(packages: List[str], work: Path) -> List[Path]:
    """The archives of `packages` from main, and of all that they need and this machine lacks."""
    release = _os_release()
    if f"VERSION_CODENAME={pins.DEBIAN_SUITE}" not in release or not _mirrors():
        raise SetupError(f"this machine does not run Debian {pins.DEBIAN_SUITE}.")
    mirror = _mirrors()[0]
    apt = [*_private_apt(mirror, "main", work), "-o", "Dir::State::status=/var/lib/dpkg/status"]
    remedy = f"The mirror {mirror} must serve packages for {pins.DEBIAN_SUITE}."
    call([*apt, "update"], remedy)
    options = ["--download-only", "--reinstall", "--no-install-recommends"]
    call([*apt, "-o", "Debug::NoLocking=1", "install", *options, *packages], remedy)
    return sorted((work / "cache" / "archives").glob("*.deb"))


def extract(archives: Iterable[Path], tree: Path) -> None:
    for archive in archives:
        call(["dpkg-deb", "--extract", archive, tree], f"Check the free space for {tree}.")


def install_qemu() -> None:
    """Only the one program, which needs no library."""
    with tempfile.TemporaryDirectory(prefix="oldflame-apt-") as work:
        tree = Path(work) / "tree"
        extract(download_with_needs([pins.QEMU_DEBIAN], Path(work)), tree)
        layout.QEMU.parent.mkdir(exist_ok=True)
        shutil.copy(tree / "usr" / "bin" / "qemu-x86_64-static", layout.QEMU)


def _private_apt(mirror: str, component: str, work: Path) -> List[str]:
    for folder in ("state/lists/partial", "cache/archives/partial", "empty"):
        (work / folder).mkdir(parents=True)
    if os.geteuid() == 0:
        shutil.chown(work, "_apt")  # root's apt downloads as this user
    (work / "apt.conf").write_text(APT_CONFIGURATION.format(work=work))
    (work / "sources.list").write_text(
        f"deb [arch=amd64 signed-by={KEYRING}] {mirror} {pins.DEBIAN_SUITE} {component}\n"
    )
    return ["apt-get", "-qq", "--config-file", str(work / "apt.conf")]


def _download(packages: List[str], mirror: str, work: Path) -> None:
    apt = _private_apt(mirror, "non-free", work)
    remedy = f"The mirror {mirror} must serve non-free packages for {pins.DEBIAN_SUITE}."
    call([*apt, "update"], remedy)
    call([*apt, "download", *packages], remedy, cwd=work)


def _keep_pinned_files(tree: Path) -> None:
    layout.DEBIAN.mkdir(exist_ok=True)
    for name, (package, packaged_name) in pins.DEBIAN_FILES.items():
        found = [path for path in tree.rglob(packaged_name) if not path.is_symlink()]
        if not found:
            raise SetupError(f"{package} holds no {packaged_name}.")
        shutil.copy(found[0], layout.DEBIAN / name)
