"""Stands for `ollama serve` from 0.30 on, which conda-forge does not have.

It finds devices and gives each one a model by the rules that were read in Ollama's source, with a
real llama.cpp, and prints what happened as JSON. STAND_IN_MODEL names the model.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

LIBRARIES = Path(sys.argv[0]).resolve().parent.parent / "lib" / "ollama"
SERVER = LIBRARIES / "llama-server"
DEVICE_LINE = re.compile(r"^\s+(.+?):\s+(.+?)\s+\((\d+) MiB, \d+ MiB free\)", re.MULTILINE)
# Ollama guesses a device's library from these words, and otherwise calls it by its description.
KNOWN_LIBRARIES = ("cuda", "rocm", "hip", "metal", "apple", "vulkan")


def variables_for(folder, device=None):
    """Other devices are hidden only from a runner whose library Ollama knows."""
    files = sorted(folder.glob("libggml-*.so*"))
    backend = next(f for f in files if not f.name.startswith(("libggml-base", "libggml-cpu")))
    variables = os.environ | {"GGML_BACKEND_PATH": str(backend)}
    if device and device["library"] == "cuda":
        variables["CUDA_VISIBLE_DEVICES"] = str(device["id"])
    return variables


def devices_of(folder, only=None):
    command = SERVER, "--list-devices", "--offline"
    listing = subprocess.check_output(command, env=variables_for(folder, only), text=True)
    for index, (name, description, mebibytes) in enumerate(DEVICE_LINE.findall(listing)):
        words = f"{name} {description}".lower()
        library = next((known for known in KNOWN_LIBRARIES if known in words), description)
        if int(mebibytes) > 0:
            yield {"name": name, "id": index, "library": library, "folder": folder.name}


def is_valid(device):
    """A CUDA device must still be listed when it is the only visible one."""
    return device["library"] != "cuda" or any(devices_of(LIBRARIES / device["folder"], device))


def place_on(device, model):
    """Runs a model that fits on one device. Returns the PCI address of the card that got it."""
    # This llama-bench loads its backends at start, as Ollama's build of llama-server does.
    command = SERVER.resolve().with_name("llama-bench"), "--model", model, "--verbose"
    work = "-p", "0", "-n", "1", "-r", "1", "-t", "1", "--no-warmup"
    result = subprocess.run(
        [*command, *work, "--split-mode", "none", "--main-gpu", "0"],
        env=variables_for(LIBRARIES / device["folder"], device),
        capture_output=True,
        text=True,
        check=True,
    )
    return re.search(r"using device .*\((\S+)\) - \d+ MiB free", result.stderr)[1]


def main():
    wanted = os.environ.get("OLLAMA_LLM_LIBRARY")
    folders = sorted({file.parent for file in LIBRARIES.glob("*/*ggml-*")})
    devices = [d for f in folders if wanted in (None, f.name) for d in devices_of(f) if is_valid(d)]
    model = os.environ.get("STAND_IN_MODEL")
    report = {
        "devices": devices,
        "flash_attention": os.environ.get("OLLAMA_FLASH_ATTENTION") == "1",
        "placed": [place_on(device, model) for device in devices if model],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
