"""Makes the namespaces of a Sandbox, and is their first process until standard input closes."""

import os
import signal
import subprocess
import sys

NAMESPACES = (
    os.CLONE_NEWUSER
    | os.CLONE_NEWNET
    | os.CLONE_NEWNS
    | os.CLONE_NEWPID
    | os.CLONE_NEWIPC
    | os.CLONE_NEWUTS
)
PREPARATION = """
mount --make-rprivate /
mount -t proc proc /proc
mount -t sysfs sysfs "$1/sys" && mount --rbind /sys/fs/cgroup "$1/sys/fs/cgroup"
mount --no-mtab --move "$1/sys" /sys
for folder in /run /var/log /var/cache /var/tmp /dev/shm; do mount -t tmpfs tmpfs $folder; done
mount --bind "$1/lib" /var/lib
mount --make-rshared /
hostname node
ip link set lo up
"""


def main():
    os.setgroups([])
    os.unshare(NAMESPACES)
    print("unshared", flush=True)
    sys.stdin.readline()  # the parent maps our users meanwhile
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    if first := os.fork():
        print(first, flush=True)
        os.close(1)
        os.waitpid(first, 0)
        return
    subprocess.run(["sh", "-ec", PREPARATION, "sh", sys.argv[1]], check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans are reaped at once
    print("ready", flush=True)
    sys.stdin.read()


main()
