"""buildah and podman in a sandbox, with the emulator where NVIDIA's CDI file puts the driver."""

import shutil
from pathlib import Path

from tests.system.deploy.sandbox import ENGINES
from tools import image_files, images, layout

BASE = "localhost/base"
PAUSE = "localhost/pause"
CARDS = "nvidia.com/gpu=all"
DRIVER = "/var/lib/driver/libcuda.so.1"
DRIVER_IN_CONTAINER = "/usr/lib/x86_64-linux-gnu/libcuda.so.1"
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
GLIBC = "libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1"

SETTINGS = f"""
[containers]
cgroups = "disabled"
default_sysctls = []
default_ulimits = []
[engine]
runtime = "runc"
runtime_supports_nocgroup = ["runc"]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
conmon_path = ["{ENGINES}/usr/bin/conmon"]
helper_binaries_dir = ["{ENGINES}/usr/lib/podman"]
[engine.runtimes]
runc = ["/var/lib/runc"]
[network]
network_backend = "cni"
cni_plugin_dirs = ["{ENGINES}/usr/lib/cni"]
network_config_dir = "/var/lib/networks"
"""
# The sandbox owns no cgroups, so its containers get none. podman says so with a flag of crun's,
# which runc does not know and does not need.
RUNC = f"""#!/bin/sh
for word; do
  shift
  [ "$word" = --cgroup-manager ] || [ "$before" = --cgroup-manager ] || set -- "$@" "$word"
  before=$word
done
exec {ENGINES}/usr/sbin/runc "$@"
"""
STORAGE = """
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
"""
CDI = {
    "cdiVersion": "0.5.0",
    "kind": "nvidia.com/gpu",
    "devices": [
        {
            "name": "all",
            "containerEdits": {
                "mounts": [
                    {
                        "hostPath": DRIVER,
                        "containerPath": DRIVER_IN_CONTAINER,
                        "options": ["ro", "nosuid", "nodev", "bind"],
                    }
                ]
            },
        }
    ],
}


class Engine:
    def __init__(self, box):
        self.box = box
        self._built = set()
        box.variables |= {
            "CONTAINERS_CONF": box.write("/var/lib/containers.conf", SETTINGS),
            "CONTAINERS_STORAGE_CONF": box.write("/var/lib/storage.conf", STORAGE),
        }
        box.write("/var/lib/runc", RUNC, 0o755)
        policy = {"default": [{"type": "insecureAcceptAnything"}]}
        box.write("/var/lib/home/.config/containers/policy.json", policy)
        box.write(DRIVER, layout.LIBRARIES / "liboldflame-emulator.so", 0o755)
        box.run("install", "-D", box.write("/var/lib/cdi.json", CDI), "/run/cdi/nvidia.json")
        for name in ("iptables", "ip6tables"):
            box.write(f"/var/lib/bin/{name}", f'#!/bin/sh\nexec {name}-nft "$@"\n', 0o755)
        box.variables["PATH"] = f"/var/lib/bin:{box.variables['PATH']}"
        self._build_base()

    def _build_base(self):
        """The machine's glibc and shell alone, so an image that needs more fails here."""
        root = "/var/lib/base/root"
        for name in GLIBC.split():
            self.box.write(f"{root}{SYSTEM_LIBRARIES}/{name}", SYSTEM_LIBRARIES / name, 0o755)
        for program in ("/lib64/ld-linux-x86-64.so.2", "/bin/sh"):
            self.box.write(root + program, Path(program), 0o755)
        self.box.write(f"{root}/pause", ENGINES / "usr/bin/catatonit", 0o755)
        self.box.run("install", "-d", "-m", "1777", f"{root}/tmp")
        for tag, last_line in ((BASE, ""), (PAUSE, 'ENTRYPOINT ["/pause", "-P"]')):
            self.box.write("/var/lib/base/Containerfile", f"FROM scratch\nCOPY root /\n{last_line}")
            self.box.run("buildah", "build", "--tag", tag, "/var/lib/base")

    def image(self, target):
        """Builds it as `make image` does, once."""
        if target not in self._built:
            context = Path("/var/lib/context")
            shutil.rmtree(self.box.outside(context), ignore_errors=True)
            image_files.stage(target, self.box.outside(context))
            self.box.adopt(context)
            self.box.run(*images.build_command("buildah", target, context, BASE), timeout=600)
            self._built.add(target)
        return f"localhost/oldflame-{target}"

    def podman(self, *arguments, **options):
        return self.box.run("podman", *arguments, **options)
