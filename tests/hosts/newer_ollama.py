"""Stands for `ollama serve` from 0.30 on, which conda-forge does not have.

It finds devices by the rules that were read in Ollama's source, with a real llama-server, and
prints them as JSON.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

LIBRARIES = Path(sys.argv[0]).resolve().parent.parent / "lib" / "ollama"
DEVICE_LINE = re.compile(r"^\s+(.+?):\s+(.+?)\s+\((\d+) MiB, \d+ MiB free\)", re.MULTILINE)
# Ollama applies limits of compute capability and driver to the devices that it takes for CUDA's.
KNOWN_LIBRARIES = ("cuda", "rocm", "hip", "metal", "apple", "vulkan")


def devices_of(folder):
    files = sorted(folder.glob("libggml-*.so*"))
    backend = next(f for f in files if not f.name.startswith(("libggml-base", "libggml-cpu")))
    listing = subprocess.check_output(
        [LIBRARIES / "llama-server", "--list-devices", "--offline"],
        env=os.environ | {"GGML_BACKEND_PATH": str(backend)},
        text=True,
    )
    for name, description, mebibytes in DEVICE_LINE.findall(listing):
        words = f"{name} {description}".lower()
        library = next((known for known in KNOWN_LIBRARIES if known in words), description)
        if int(mebibytes) > 0:
            yield {"name": name, "library": library, "folder": folder.name}


def main():
    wanted = os.environ.get("OLLAMA_LLM_LIBRARY")
    folders = sorted({file.parent for file in LIBRARIES.glob("*/*ggml-*")})
    devices = [d for f in folders if wanted in (None, f.name) for d in devices_of(f)]
    flash_attention = os.environ.get("OLLAMA_FLASH_ATTENTION") == "1"
    print(json.dumps({"devices": devices, "flash_attention": flash_attention}))


if __name__ == "__main__":
    main()
