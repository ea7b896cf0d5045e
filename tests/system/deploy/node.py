"""A Kubernetes cluster of one node in a sandbox: the real programs, and a stand-in for NVIDIA's."""

import json
import re

from tests.system.deploy.engine import DRIVER, DRIVER_IN_CONTAINER, PAUSE
from tests.system.deploy.sandbox import ENGINES, KUBERNETES, eventually
from tools import layout

ADDRESS = "10.99.0.1"  # in the sandbox's own network, which leads nowhere
MACHINE = "/var/lib/emulated/machine"
NAMING_THE_MACHINE = "OLDFLAME_EMULATOR_MACHINE=/emulated/machine"
CONFIG = "/var/lib/kubeconfig"

# As NVIDIA's runtime does, it adds the driver to a container that names cards, and then calls runc.
INJECTION = f"""
if [.process.env[] | select(startswith("NVIDIA_VISIBLE_DEVICES="))]
    | length > 0 and last != "NVIDIA_VISIBLE_DEVICES=void" then
  .process.env += ["{NAMING_THE_MACHINE}"] | .mounts += [
    {{source: "{DRIVER}", destination: "{DRIVER_IN_CONTAINER}", options: ["bind", "ro"]}},
    {{source: "/var/lib/emulated", destination: "/emulated", options: ["bind", "ro"]}}]
else . end
"""
RUNTIME = f"""#!/bin/sh -e
for word; do
  if [ "$before" = --bundle ]; then
    jq '{INJECTION}' "$word/config.json" >"$word/injected"
    mv "$word/injected" "$word/config.json"
  fi
  before=$word
done
exec runc "$@"
"""
CONTAINERD = f"""
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}:latest"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{ENGINES}/usr/lib/cni"
conf_dir = "/var/lib/pod-network"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/var/lib/nvidia-runtime"
"""
POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "isGateway": True,
            "ipam": {"type": "host-local", "subnet": "10.98.0.0/24"},
        }
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "healthzPort": 0,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "1s",
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/volume-plugins",
}
KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [
        {
            "name": "test",
            "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True},
        }
    ],
    "users": [{"name": "test", "user": {"token": "test"}}],
    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    "current-context": "test",
}
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}


class Node:
    def __init__(self, engine):
        self.box = engine.box
        self.box.variables["KUBECONFIG"] = self.box.write(CONFIG, KUBECONFIG, 0o600)
        self.box.run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
        self._start_api_server()
        self._start_containerd()
        for image in (PAUSE, engine.image("device-plugin"), engine.image("llama")):
            engine.podman("save", "--quiet", "--output=/var/lib/image.tar", image)
            self.box.run("ctr", "--namespace=k8s.io", "images", "import", "/var/lib/image.tar")
            self.box.run("rm", "/var/lib/image.tar")
        self.until(lambda: self.kubectl("get", "--raw=/readyz", check=False), "the API server")
        common = (f"--kubeconfig={CONFIG}", "--leader-elect=false", "--secure-port=0")
        self.box.start("kube-scheduler", *common)
        controllers = "daemonset,garbagecollector,nodelifecycle"
        self.box.start("kube-controller-manager", *common, f"--controllers={controllers}")
        self._start_kubelet()
        self.apply(RUNTIME_CLASS)

    def _start_api_server(self):
        key = "/var/lib/accounts.key"
        self.box.run(KUBERNETES / "bin" / "openssl", "genrsa", "-out", key, "2048")
        self.box.start("etcd", "--data-dir=/run/etcd")
        self.box.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={ADDRESS}",
            "--cert-dir=/var/lib/certificates",
            "--token-auth-file=" + self.box.write("/var/lib/tokens", "test,test,1,system:masters"),
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.97.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_containerd(self):
        self.box.write("/var/lib/nvidia-runtime", RUNTIME, 0o755)
        self.box.write("/var/lib/pod-network/pods.conflist", POD_NETWORK)
        self.box.start("containerd", "--config", self.box.write("/var/lib/cri.toml", CONTAINERD))
        self.until(
            lambda: self.box.run("ctr", "version", check=False).returncode == 0, "containerd"
        )

    def _start_kubelet(self):
        self._kubelet = self.box.start(
            "kubelet",
            "--config=" + self.box.write("/var/lib/kubelet.json", KUBELET),
            f"--kubeconfig={CONFIG}",
            f"--node-ip={ADDRESS}",
        )

    def restart_kubelet(self):
        self.box.run("sh", "-c", f"kill -KILL {self._kubelet}")
        self._start_kubelet()

    def set_cards(self, machine):
        """What the driver shows to processes that start from now on."""
        self.box.write(f"{MACHINE}.new", machine)
        self.box.run("mv", f"{MACHINE}.new", MACHINE)

    def until(self, condition, what):
        def explain():
            pods = self.kubectl("get", "pods,events", "--output=wide", check=False)
            return f"{self.box.logs()}\n{pods[-5000:]}\n{self.plugin_log()}"

        return eventually(condition, what, explain=explain)

    def kubectl(self, *arguments, **options):
        return self.box.run("kubectl", *arguments, **options).stdout

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def apply(self, manifest):
        self.kubectl("apply", "--filename", self.box.write("/var/lib/manifest.json", manifest))

    def install_chart(self, *settings):
        """Replaces the release, if there is one, and leaves the node with no other pod."""
        self.kubectl("delete", "pods", "--selector=!app.kubernetes.io/name", "--grace-period=1")
        self.box.run("helm", "uninstall", "oldflame", "--ignore-not-found", "--cascade=foreground")
        self.until(lambda: not self.get("pods,daemonsets")["items"], "the pods to end")
        chart = layout.ROOT / "deploy" / "helm" / "oldflame"
        for file in filter(lambda path: path.is_file(), chart.rglob("*")):
            self.box.write(f"/var/lib/chart/{file.relative_to(chart)}", file)
        options = [f"--set={setting}" for setting in settings]
        self.box.run("helm", "install", "oldflame", "/var/lib/chart", *options)
        self.until(lambda: any(map(is_ready, self.get("pods")["items"])), "the plugin's pod")

    def plugin_pod(self):
        (pod,) = self.get("pods", "--selector=app.kubernetes.io/name=oldflame")["items"]
        return pod

    def plugin_log(self):
        return self.kubectl("logs", "daemonset/oldflame", "-c", "device-plugin", check=False)

    def units(self, resource):
        """(capacity, allocatable)"""
        status = self.get("node", "node")["status"]
        return tuple(int(status[kind].get(resource, 0)) for kind in ("capacity", "allocatable"))

    def tenants(self, metric):
        """From the chart's metrics: {tenant: (card, value)}."""
        text = self.box.fetch(f"http://{self.plugin_pod()['status']['podIP']}:9477/metrics")
        pattern = rf'^oldflame_tenant_{metric}{{card="(.*?)",tenant="(.*?)".*}} (\S+)$'
        return {name: (card, float(value)) for card, name, value in re.findall(pattern, text, re.M)}


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
