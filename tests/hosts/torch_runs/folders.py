"""Where the programs that these tests run lie."""

from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
