"""Files that others publish: pretrained weights and a photograph."""

import importlib.util
import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

DOWNLOADS = Path(__file__).parents[3] / ".env" / "models" / "torch"


def checkpoint(repository, *patterns):
    try:
        folder = DOWNLOADS / repository
        return Path(snapshot_download(repository, allow_patterns=list(patterns), local_dir=folder))
    except Exception as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"cannot fetch {repository}: {error}")


def cat_photograph():
    """Stefan van der Walt's Chelsea (CC0), which comes with scikit-image."""
    return Path(importlib.util.find_spec("skimage").origin).parent / "data" / "chelsea.png"
