"""The installed ONNX Runtime package: whether we serve it, and how it looks under `--as-cuda`.

It runs as Python starts, and so imports nothing heavy.
"""

from __future__ import annotations

import re
import sys
from importlib.machinery import ModuleSpec
from typing import Any

OLDEST = "1.23.2"
GPU_PACKAGE = "onnxruntime-gpu"


def refusal(version: str) -> str | None:
    """Why that release cannot take our plug-in, if it cannot."""

    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    if numbers(version) >= numbers(OLDEST):
        return None
    return (
        f"Oldflame needs onnxruntime {OLDEST} or newer, and this is {version}. Run: "
        f"pip uninstall -y onnxruntime {GPU_PACKAGE} && pip install 'onnxruntime>={OLDEST}'"
    )


def _plain_package() -> Any:
    """Its distribution, if it can run on a card."""
    from importlib import metadata

    from oldflame import survey

    try:
        plain = metadata.distribution("onnxruntime")
    except metadata.PackageNotFoundError:
        return None
    return plain if not refusal(plain.version) and survey.count_cards() else None


class _GpuPackageFinder:
    """It answers only to the name, so pip's lists show what is really installed."""

    def find_distributions(self, context: Any = None) -> list[Any]:
        name = getattr(context, "name", None) or ""
        plain = _plain_package() if re.sub(r"[-_.]+", "-", name).lower() == GPU_PACKAGE else None
        return [plain] if plain else []

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Some programs look for the package as if it were a module."""
        if name != GPU_PACKAGE:
            return None
        from importlib import metadata

        return ModuleSpec(name, None) if any(metadata.distributions(name=name)) else None

    def invalidate_caches(self) -> None:
        pass


def offer_gpu_package() -> None:
    """Programs that ask for CUDA only if onnxruntime-gpu is installed find the plain package."""
    sys.meta_path.append(_GpuPackageFinder())
