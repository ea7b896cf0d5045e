"""The images, built with buildah and run with podman and Apptainer. OLDFLAME_EMULATE is unset."""

import json

import pytest

from tests.system.deploy.chat import MESSAGES, answer_of, expected_answer
from tests.system.deploy.engine import BASE, CARDS, DRIVER
from tests.system.deploy.sandbox import eventually, not_tested
from tools import layout

pytestmark = pytest.mark.full

SERVER_FLAGS = ("--host", "0.0.0.0", "--port", "8080", "-m", "/models/chat.gguf")
TRAINING = """
import torch
torch.manual_seed(0)
x, weights = torch.randn(8, 16), torch.randn(16, 4, requires_grad=True)
moved = weights.detach().to("oldflame:0").requires_grad_()
(x @ weights).tanh().sum().backward()
(x.to("oldflame:0") @ moved).tanh().sum().backward()
torch.testing.assert_close(moved.grad.cpu(), weights.grad)
try:
    torch.empty(1 << 30, device="oldflame:0")
except torch.OutOfMemoryError:
    print("trained, and held to the cap")
"""

# It makes its session as Immich does, and a worker that it forks runs it.
INFERENCE = """
import os, sys, onnxruntime, numpy
from onnxruntime.datasets import get_example
assert "CUDAExecutionProvider" in onnxruntime.get_available_providers()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
arena = {"arena_extend_strategy": "kSameAsRequested"}
session = onnxruntime.InferenceSession(
    get_example("sigmoid.onnx"),
    providers=["CUDAExecutionProvider", "CPUExecutionProvider"],
    provider_options=[arena | {"device_id": "0"}, arena],
    sess_options=onnxruntime.SessionOptions(),
)
x = numpy.linspace(-3, 3, 60, dtype="f").reshape(3, 4, 5)
numpy.testing.assert_allclose(session.run(None, {"x": x})[0], 1 / (1 + numpy.exp(-x)), 1e-5)
del session
print(open(os.environ["OLDFLAME_STATS"]).read())
"""
# An application's own image, with ONNX Runtime, an entry point and a PYTHONPATH that it needs.
APPLICATION = f"""
FROM {BASE}
COPY --from=localhost/oldflame-onnxruntime /opt/host /opt/host
COPY application.py /usr/src/
ENV PYTHONPATH=/usr/src NVIDIA_DRIVER_CAPABILITIES=compute,video,utility
ENTRYPOINT ["/opt/host/bin/python", "-m", "application"]
"""


@pytest.fixture(autouse=True)
def no_containers_left(engine):
    yield
    engine.podman("rm", "--all", "--force", "--time=0")


def start(engine, name, url, *arguments):
    engine.podman("run", "--detach", f"--name={name}", f"--device={CARDS}", *arguments)
    eventually(
        lambda: engine.box.fetch(url),
        f"the container {name}",
        explain=lambda: engine.podman("logs", name).output[-3000:],
    )


def tenants_seen_by(engine, name):
    return json.loads(engine.podman("exec", name, "oldflame", "status", "--json").stdout)["tenants"]


def test_the_image_is_small_and_asks_for_no_cuda_version(engine, record_property):
    (image,) = json.loads(engine.podman("image", "inspect", engine.image("llama")).stdout)
    variables = dict(entry.split("=", 1) for entry in image["Config"]["Env"])
    assert {name: value for name, value in variables.items() if "NVIDIA" in name} == {
        "NVIDIA_VISIBLE_DEVICES": "void",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }
    assert not [name for name in variables if "CUDA" in name or "EMULAT" in name]
    assert image["Config"]["User"] == "10001:10001"
    record_property("megabytes", image["Size"] / 1e6)
    assert image["Size"] < 500e6


def test_the_documented_command_answers_a_chat_request(engine):
    engine.podman("volume", "create", "models")
    folder = engine.podman("volume", "inspect", "models", "--format={{.Mountpoint}}").stdout.strip()
    engine.box.run("cp", "/var/lib/models/chat.gguf", folder)
    url = "http://127.0.0.1:8080"
    options = ("-v", "models:/models", "-p", "8080:8080")
    start(engine, "chat", f"{url}/health", *options, engine.image("llama"), *SERVER_FLAGS)
    assert answer_of(engine.box, url) == expected_answer()
    (tenant,) = tenants_seen_by(engine, "chat")
    assert tenant["gpu_seconds"] > 0
    engine.podman("stop", "--time=30", "chat")
    assert engine.podman("wait", "chat").stdout.strip() == "0"


def test_what_stays_on_the_cpu_finds_its_libraries(engine):
    options = ("--rm", "--network=none", "-v/var/lib/models:/models", "--entrypoint=llama-bench")
    flags = ("-m", "/models/chat.gguf", "-p", "64", "-n", "0", "-r", "1", "-t", "1")
    assert "BLAS" in engine.podman("run", *options, engine.image("llama"), *flags).stdout


def test_without_a_card_it_says_how_to_pass_one_in(engine):
    command = ("run", "--rm", "--network=none", "-v/var/lib/models:/models", engine.image("llama"))
    result = engine.podman(*command, *SERVER_FLAGS, check=False)
    assert result.returncode == 1
    assert "--gpus all" in result.stderr


def test_the_services_of_the_compose_file_share_a_card(engine):
    """Compose reads the file, and podman is given what it makes of it."""
    box, image = engine.box, engine.image("llama")
    file = box.write("/var/lib/compose.yaml", layout.ROOT / "deploy" / "compose.yaml")
    compose = ("env", "MODELS=/var/lib/models", "docker-compose", "--file", file)
    services = json.loads(box.run(*compose, "config", "--format=json").stdout)["services"]
    for name, service in services.items():
        assert service["image"] == image
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["0"]
        (port,) = service["ports"]
        options = [f"-p{port['host_ip']}:{port['published']}:{port['target']}"]
        options += [f"-e{variable}={value}" for variable, value in service["environment"].items()]
        options += [f"-v{volume['source']}:{volume['target']}" for volume in service["volumes"]]
        options += [f"--entrypoint={program}" for program in service.get("entrypoint") or []]
        url = f"http://127.0.0.1:{port['published']}/health"
        start(engine, name, url, *options, image, *service["command"])

    assert answer_of(box, "http://127.0.0.1:8080") == expected_answer()
    (embedding,) = json.loads(box.fetch("http://127.0.0.1:8081/embedding", {"content": "a card"}))
    assert any(embedding["embedding"][0])
    tenants = tenants_seen_by(engine, "chat")
    assert [(t["name"], t["memory_limit_bytes"], t["weight"]) for t in tenants] == [
        ("chat", 8 << 30, 3),
        ("embeddings", 2 << 30, 1),
    ]
    assert tenants[0]["card"] == tenants[1]["card"]
    assert all(t["gpu_seconds"] > 0 and t["memory_bytes"] > 0 for t in tenants)
    assert 'tenant="chat"' in box.fetch("http://127.0.0.1:9477/metrics")

    engine.podman("kill", "chat")
    engine.podman("wait", "chat")
    assert [tenant["name"] for tenant in tenants_seen_by(engine, "embeddings")] == ["embeddings"]


def test_a_process_that_enters_a_container_joins_its_tenant(engine):
    options = ("--hostname=box", "-v/var/lib/models:/models", "-p8080:8080", engine.image("llama"))
    start(engine, "box", "http://127.0.0.1:8080/health", *options, *SERVER_FLAGS)
    engine.podman("exec", "-d", "box", "oldflame", "serve", "/models/chat.gguf", "--port", "8081")

    def processes():
        return {tenant["name"]: tenant["processes"] for tenant in tenants_seen_by(engine, "box")}

    eventually(lambda: processes() == {"box": 2}, "one tenant of two processes", explain=processes)


def test_ollama(engine):
    url = "http://127.0.0.1:11434"
    options = ["-eOLLAMA_HOST=0.0.0.0", "-eOLLAMA_NO_CLOUD=1", "-p11434:11434", "-vollama:/models"]
    engine.box.write("/var/lib/models/Modelfile", "FROM chat.gguf")
    start(engine, "ollama", url, *options, "-v/var/lib/models:/files", engine.image("ollama"))
    engine.podman("exec", "ollama", "ollama", "create", "small", "-f", "/files/Modelfile")

    def answer(**settings):
        settings |= {"temperature": 0, "num_predict": 4, "num_ctx": 256, "num_thread": 1}
        request = {"model": "small", "messages": MESSAGES, "stream": False, "options": settings}
        return json.loads(engine.box.fetch(f"{url}/api/chat", request))["message"]["content"]

    on_card = answer()
    assert "100% GPU" in engine.podman("exec", "ollama", "ollama", "ps").stdout
    assert tenants_seen_by(engine, "ollama")[0]["gpu_seconds"] > 0
    assert on_card == answer(num_gpu=0) != ""


def test_pytorch(engine):
    options = ("--rm", "--network=none", f"--device={CARDS}")
    limits = ("-eOLDFLAME_STRICT=1", "-eOLDFLAME_MEMORY=1G")
    result = engine.podman(
        "run", *options, *limits, engine.image("pytorch"), "python", "-c", TRAINING
    )
    assert "trained, and held to the cap" in result.stdout
    assert "no kernel ran" not in result.stderr


def assert_infers_on_the_card(engine, *command):
    options = ("--rm", "--network=none", f"--device={CARDS}", "-eOLDFLAME_STRICT=1")
    more = ("-eOLDFLAME_STATS=/tmp/stats.json", "-eOLDFLAME_SELF_CHECK=never")
    result = engine.podman("run", *options, *more, "-eORT_DISABLE_TELEMETRY=1", *command)
    stats = json.loads(result.stdout)
    assert (stats["launches"], stats["fallbacks"]) == (1, {})


def test_onnxruntime(engine):
    assert_infers_on_the_card(engine, engine.image("onnxruntime"), "python", "-c", INFERENCE)


def test_the_recipe_adds_oldflame_to_an_applications_image(engine):
    box, folder = engine.box, "/var/lib/application"
    engine.image("onnxruntime")
    box.write(f"{folder}/application.py", INFERENCE)
    box.write(f"{folder}/Containerfile", APPLICATION)
    box.run("buildah", "build", "--tag=localhost/application", folder)
    recipe = box.write(f"{folder}/recipe", layout.ROOT / "deploy" / "application.Containerfile")
    given = ("--file", recipe, "--build-arg=APPLICATION=localhost/application")
    box.run("buildah", "build", *given, "--tag=localhost/with-oldflame", folder)
    assert_infers_on_the_card(engine, "localhost/with-oldflame")
    (image,) = json.loads(engine.podman("image", "inspect", "localhost/with-oldflame").stdout)
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,video,utility" in image["Config"]["Env"]


def test_apptainer(engine):
    box = engine.box
    engine.podman("save", "--quiet", "--output=/var/lib/llama.tar", engine.image("llama"))
    box.run(
        "apptainer", "build", "--sandbox", "/var/lib/llama", "docker-archive:/var/lib/llama.tar"
    )
    trial = box.run("apptainer", "exec", "/var/lib/llama", "sh", "-c", ":", check=False)
    if trial.returncode != 0:
        not_tested(f"the machine refuses Apptainer: {trial.stderr}")
    # --nv binds the driver's libraries into this folder.
    binds = f"--bind={DRIVER}:/.singularity.d/libs/libcuda.so.1,/var/lib/models:/models"
    server = ("--port", "8090", "-m", "/models/chat.gguf")
    box.start("apptainer", "run", binds, "--env=OLDFLAME_MEMORY=2G", "/var/lib/llama", *server)
    url = "http://127.0.0.1:8090"
    eventually(lambda: box.fetch(f"{url}/health"), "llama-server", explain=box.logs)
    assert answer_of(box, url) == expected_answer()
    status = box.run("apptainer", "exec", binds, "/var/lib/llama", "oldflame", "status", "--json")
    (tenant,) = json.loads(status.stdout)["tenants"]
    assert tenant["memory_limit_bytes"] == 2 << 30
    assert tenant["gpu_seconds"] > 0
