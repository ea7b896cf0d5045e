"""Writes the tarball and the wheel to dist/, from what is in build/bin and build/lib/oldflame."""

import argparse
import sys
from pathlib import Path

from tools import layout
from tools.package import archives

WRITERS = {"tarball": archives.write_tarball, "wheel": archives.write_wheel}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.package", description=__doc__)
    parser.add_argument("--output", type=Path, default=layout.ROOT / "dist", metavar="FOLDER")
    parser.add_argument("--only", choices=list(WRITERS))
    arguments = parser.parse_args()
    for needed in (layout.OLDFLAME, layout.NOTICES):
        if not needed.exists():
            sys.exit(f"{needed} is missing. Run `make package`.")
    for kind in [arguments.only] if arguments.only else WRITERS:
        path = WRITERS[kind](arguments.output)
        print(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
