"""Builds one of the images of deploy/Containerfile, as localhost/oldflame-TARGET."""

import argparse
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tools import image_files, layout

BUILDERS = ("docker", "podman", "buildah")


def build_command(builder: str, target: str, context: Path, base: str | None) -> list[str]:
    command = [builder, "build", "--file", str(context / "Containerfile"), "--target", target]
    if base:
        command += ["--build-arg", f"BASE={base}"]
    return [*command, "--tag", f"localhost/oldflame-{target}", str(context)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.images", description=__doc__)
    parser.add_argument("target", choices=list(image_files.TARGETS))
    parser.add_argument("--base", metavar="IMAGE", help="any image with glibc 2.28 or newer")
    parser.add_argument("--builder", choices=BUILDERS, help="by default the first on PATH")
    parser.add_argument("--files-only", action="store_true", help="gather, and build nothing")
    arguments = parser.parse_args()
    context = layout.ROOT / "dist" / f"image-{arguments.target}"
    shutil.rmtree(context, ignore_errors=True)
    try:
        image_files.stage(arguments.target, context)
    except (OSError, subprocess.CalledProcessError) as error:
        rule = "image" if arguments.target == "llama" else f"image-{arguments.target}"
        sys.exit(f"Cannot gather the image's files: {error}\n`make {rule}` builds them first.")

    builder = arguments.builder or next(filter(shutil.which, BUILDERS), BUILDERS[0])
    command = build_command(builder, arguments.target, context, arguments.base)
    how = f"The files are in {context}. To build the image:\n  {shlex.join(command)}"
    if arguments.files_only:
        print(how)
    elif not shutil.which(builder):
        sys.exit(f"{builder} is not on PATH. Install one of {', '.join(BUILDERS)}.\n{how}")
    elif subprocess.call(command) != 0:
        sys.exit(f"{builder} failed; it may need sudo.\n{how}")


if __name__ == "__main__":
    main()
