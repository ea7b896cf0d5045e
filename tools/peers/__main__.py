"""Sets `oldflame bench` beside the peers on this machine: PyTorch, and llama-bench's own backend.

Both sides use the first card; choose another with CUDA_VISIBLE_DEVICES.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from tools import layout
from tools.peers import llama_peer, torch_peer
from tools.peers.comparison import Record, Row, UnavailableError, json_from


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.peers", description=__doc__)
    add = parser.add_argument
    add("--oldflame", default=layout.OLDFLAME, metavar="PROGRAM", help="default: this build's")
    add("--report", type=Path, metavar="FILE", help="a saved `oldflame bench --json` to use")
    add("--model", type=Path, metavar="GGUF", help="the model for llama-bench")
    add("--llama-bench", default="llama-bench", metavar="PROGRAM", help="to run under Oldflame")
    add("--peer-llama-bench", metavar="PROGRAM", help="with another backend; default: the same")
    add("--llama-flags", type=shlex.split, default=[], metavar="TEXT", help="given to both")
    add("--json", action="store_true", help="put JSON alone on standard output")
    arguments = parser.parse_args()
    for path in (arguments.report, arguments.model):
        if path is not None and not path.is_file():
            parser.error(f"there is no file {path}")
    return arguments


def measured_device(arguments: argparse.Namespace) -> Record:
    try:
        if arguments.report is not None:
            report = json.loads(arguments.report.read_text(encoding="utf-8-sig"))
        elif os.environ.get("OLDFLAME_EMULATE"):
            raise UnavailableError("the emulator gives no times; unset OLDFLAME_EMULATE")
        else:
            report = json_from([arguments.oldflame, "bench", "--json"])
        device: Record = report["devices"][0]
        if device["method"] != "measured":
            raise UnavailableError("the report holds the emulator's counts; make one on a card")
    except (OSError, ValueError, LookupError, TypeError):
        raise UnavailableError("the report is not a card's `oldflame bench --json`") from None
    return device


def llama_rows(arguments: argparse.Namespace) -> list[Row]:
    if arguments.model is None:
        raise UnavailableError("it needs a model; name one with --model")
    ours, theirs = arguments.llama_bench, arguments.peer_llama_bench or arguments.llama_bench
    for program in (ours, theirs):
        if shutil.which(program) is None:
            raise UnavailableError(f"there is no program {program}; name one with --llama-bench")
    oldflame = [arguments.oldflame]
    return llama_peer.compare(oldflame, ours, theirs, arguments.model, arguments.llama_flags)


def table(card: str, rows: list[Row]) -> str:
    lines = [
        f"Measured on {card}. A speed-up above 1 means that Oldflame is faster.",
        f"{'case':<28}{'peer':<22}{'ours, us':>13}{'theirs, us':>13}{'speed-up':>10}",
    ]
    lines += [
        f"{row.case:<28}{row.peer:<22}{row.our_seconds * 1e6:>13.1f}"
        f"{row.peer_seconds * 1e6:>13.1f}{row.speedup:>10.2f}"
        for row in rows
    ]
    return "\n".join(lines)


def main() -> None:
    arguments = parse_arguments()
    try:
        device = measured_device(arguments)
    except UnavailableError as error:
        sys.exit(f"error: {error}")

    notices: list[str] = []

    def notice(text: str) -> None:
        notices.append(text)
        print(text, file=sys.stderr)

    rows: list[Row] = []
    # PyTorch comes last, since it keeps its card memory until we exit.
    peers: dict[str, Callable[[], list[Row]]] = {
        "llama-bench": lambda: llama_rows(arguments),
        "PyTorch": lambda: torch_peer.compare(device["cases"], notice),
    }
    for name, compare in peers.items():
        try:
            rows += compare()
        except UnavailableError as error:
            notice(f"{name} is skipped: {error}")

    if arguments.json:
        records = [asdict(row) | {"speedup": row.speedup} for row in rows]
        print(json.dumps({"card": device["card"], "rows": records, "skipped": notices}, indent=2))
    elif rows:
        print(table(device["card"], rows))
    if not rows:
        sys.exit("error: no peer could be run; see the notices above")


if __name__ == "__main__":
    main()
