"""Fetches or exports each model once, and says how to run Python with ONNX Runtime."""

import os
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from tools import layout
from tools.files import atomically
from tools.models.fetch import FetchError, download
from tools.setup.torch_programs import environment_over

READY_MADE = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
EXPORTED = ("resnet-50", "vit", "gpt2", "whisper-tiny", "detr", "unet-f16")
DETECTORS = ("yolo", "yolo-nms")
_VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
# What the well-known programs read, by the name that it gets here.
PROGRAM_FILES = {
    "piper.onnx": _VOICE,
    "piper.onnx.json": (_VOICE[0], f"{_VOICE[1]}.json"),
    "kokoro.onnx": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    **{
        f"minilm/{name}.json": ("Xenova/all-MiniLM-L6-v2", f"{name}.json")
        for name in ("config", "special_tokens_map", "tokenizer", "tokenizer_config")
    },
}
FOLDER = layout.MODELS / "onnx"


def python_path(runtime: str) -> str:
    """For the tools' Python. `runtime` is a folder that tools/setup/onnx.py fills."""
    folders = (layout.ONNX_RUNTIMES / runtime, layout.ONNX_PACKAGES, layout.ROOT)
    return os.pathsep.join(map(str, folders))


def program_file(name: str) -> Path:
    """Raises FetchError."""
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        return path if path.exists() else download(*PROGRAM_FILES[name]).replace(path)


def model_file(name: str) -> Path:
    """Raises FetchError."""
    path = FOLDER / f"{name}.onnx"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            return path
        if name in READY_MADE:
            return download(*READY_MADE[name]).replace(path)
        with atomically(path) as partial, tempfile.TemporaryDirectory(dir=FOLDER) as downloads:
            _export(name, partial, downloads)
    return path


def _export(name: str, path: Path, downloads: str) -> None:
    prefix, script = layout.TORCH, Path(__file__).with_name("export.py")
    if name in DETECTORS:
        prefix, script = environment_over(layout.TORCH), script.with_name("export_yolo.py")
    if not layout.ONNX_EXPORT.exists() or not prefix.exists():
        raise FetchError("the exporter is missing; `make test-full` installs it")
    variables = {"PYTHONPATH": str(layout.ONNX_EXPORT), "HF_HUB_CACHE": downloads}
    result = subprocess.run(
        [prefix / "bin" / "python", "-s", script, name, path],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise FetchError(f"{name} could not be exported:\n{result.stderr[-2000:]}")
