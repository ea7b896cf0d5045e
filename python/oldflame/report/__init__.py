"""The small models that `oldflame report` runs in PyTorch and ONNX Runtime.

Each module is run with the name of a file, and writes its finding there as JSON: `error`, the
largest relative error against the CPU, or `skipped`, the reason why it could not be run.
"""

import json
import sys
from pathlib import Path


def write_finding(**finding: float | str | None) -> None:
    Path(sys.argv[1]).write_text(json.dumps(finding))


def write_worst(errors: list[float]) -> None:
    """JSON has no NaN or infinity, so they are written as null."""
    is_finite = all(error < float("inf") for error in errors)
    write_finding(error=max(errors) if is_finite else None)
