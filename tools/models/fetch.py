"""Fetches the small real model that the demo and the tests use, and prints its path."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from huggingface_hub import hf_hub_download

from tools import layout
from tools.models.convert import CHECKPOINT_FILES, convert

DOWNLOADS = layout.MODELS / "downloads"


class FetchError(Exception):
    pass


def download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name, local_dir=DOWNLOADS / repository))
    except Exception as error:  # the client passes on those of its HTTP and storage libraries
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise FetchError(reason) from error


def converted(
    repository: str, names: Sequence[str], make: Callable[[Path, Path], None], path: Path
) -> Path:
    """`path`, which `make(checkpoint, path)` writes from the named files unless it exists."""
    layout.MODELS.mkdir(parents=True, exist_ok=True)
    with FileLock(layout.MODELS / "lock"):
        if not path.exists():
            for name in names:
                download(repository, name)
            make(DOWNLOADS / repository, path)
            shutil.rmtree(DOWNLOADS / repository)
    return path


@dataclass(frozen=True)
class ReadyMade:
    repository: str
    file_name: str

    def fetch(self, path: Path) -> None:
        download(self.repository, self.file_name).replace(path)


@dataclass(frozen=True)
class Checkpoint:
    repository: str
    file_name: str
    pre_tokenizer: str

    def fetch(self, path: Path) -> None:
        for name in CHECKPOINT_FILES:
            download(self.repository, name)
        _say(f"Converting it to {path}")
        convert(DOWNLOADS / self.repository, self.pre_tokenizer, path)


# Best first. All are F16, so that the tests can quantise them to any type.
SOURCES: tuple[ReadyMade | Checkpoint, ...] = (
    ReadyMade("bartowski/SmolLM2-135M-Instruct-GGUF", "SmolLM2-135M-Instruct-f16.gguf"),
    Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2-135M-Instruct-f16.gguf", "smollm"),
    Checkpoint("openai-community/gpt2", "gpt2-f16.gguf", "gpt-2"),
)


def real_model() -> Path:
    """The cached model, or else that of the first source that can be had."""
    layout.MODELS.mkdir(parents=True, exist_ok=True)
    with FileLock(layout.MODELS / "lock"):
        paths = [layout.MODELS / source.file_name for source in SOURCES]
        return next(filter(Path.exists, paths), None) or _fetch_first_available()


def _fetch_first_available() -> Path:
    for source in SOURCES:
        path = layout.MODELS / source.file_name
        _say(f"Fetching {source.repository} from Hugging Face")
        try:
            source.fetch(path)
        except FetchError as error:
            _say(f"  not available: {error}")
            continue
        shutil.rmtree(DOWNLOADS)
        return path
    raise FetchError(
        "no model could be fetched. Check that huggingface.co can be reached (HTTPS_PROXY names a "
        "proxy, HF_ENDPOINT a mirror), or use a GGUF file of your own:\n"
        "  make demo DEMO_FLAGS='--model FILE'"
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        print(real_model())
    except FetchError as problem:
        sys.exit(f"Fetching failed: {problem}")
