"""A server on a free loopback port that lasts for one `with` block."""

import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

LOOPBACK = "127.0.0.1"
SETTLE_SECONDS = 0.3
STOP_SECONDS = 10
LOG_TAIL_LINES = 20


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    log_path: Path
    http: requests.Session

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def failure(self, what: str) -> ServerError:
        tail = "\n".join(self.log().splitlines()[-LOG_TAIL_LINES:])
        return ServerError(f"the server {what}. Its log, {self.log_path}, ends:\n{tail}")


@contextmanager
def serving(
    command: Sequence[str | Path], log_path: Path, env: Mapping[str, str], patience: float = 300
) -> Iterator[Server]:
    """Runs `command` with --host and --port added, and yields once its model is loaded."""
    port = free_port()
    words = [*command, "--host", LOOPBACK, "--port", str(port)]
    with listening(words, port, "/health", log_path, env, patience) as server:
        yield server
        # llama-server can hang if it is signalled while it tidies up after a request.
        time.sleep(SETTLE_SECONDS)


@contextmanager
def listening(
    command: Sequence[str | Path],
    port: int,
    health_path: str,
    log_path: Path,
    env: Mapping[str, str],
    patience: float,
) -> Iterator[Server]:
    """Runs `command`, and yields once it answers a request for `health_path`."""
    with log_path.open("wb") as log, requests.Session() as http:
        http.trust_env = False  # a proxy cannot reach our loopback address
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            server = Server(process, f"http://{LOOPBACK}:{port}", log_path, http)
            _wait_until_ready(server, health_path, patience)
            yield server
        finally:
            stop(process)


def stop(process: subprocess.Popen[bytes] | subprocess.Popen[str]) -> None:
    """Asks first, so that the launcher can end its child and write its statistics."""
    # llama-server takes a second request as an order to exit at once.
    for request in (signal.SIGTERM, signal.SIGTERM, signal.SIGKILL):
        process.send_signal(request)
        try:
            process.wait(STOP_SECONDS)
            return
        except subprocess.TimeoutExpired:
            continue


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _wait_until_ready(server: Server, health_path: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not _is_healthy(server, health_path):
        if server.process.poll() is not None:
            raise server.failure(f"exited with status {server.process.returncode}")
        if time.monotonic() > deadline:
            raise server.failure(f"was not ready after {patience:.0f} s")
        time.sleep(0.1)


def _is_healthy(server: Server, health_path: str) -> bool:
    try:
        return server.http.get(server.url + health_path, timeout=5).ok
    except requests.RequestException:
        return False
