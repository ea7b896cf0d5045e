"""A minimal conda client. Arguments: the folder that holds py-rattler, a prefix, package specs."""

import asyncio
import os
import sys
from pathlib import Path
from typing import List

from tools.setup import pins


async def install(prefix: Path, specs: List[str]) -> None:
    import rattler

    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await rattler.solve(
        [pins.CHANNEL],
        specs,
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def main(library: str, prefix: str, *specs: str) -> None:
    sys.path.insert(0, library)
    try:
        asyncio.run(install(Path(prefix), list(specs)))
    except Exception as error:  # rattler's errors share no narrower base
        sys.exit(f"py-rattler: {error}")
    # rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
