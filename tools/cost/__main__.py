"""Writes build/cost.json and its chart, prints tables, and fails if a count has got worse."""

import argparse
import json
import sys

from tools import layout
from tools.cost import baseline, chart, manual, report, sass, tables


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.cost", description=__doc__)
    parser.add_argument("--accept", action="store_true", help="rewrite the baseline and the manual")
    arguments = parser.parse_args()
    if not sass.NVDISASM.exists() or not layout.OLDFLAME.exists():
        sys.exit("This needs the build and nvdisasm. On Debian, `make cost` provides both.")
    try:
        figures = report.make()
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))

    path = layout.BUILD / "cost.json"
    path.write_text(json.dumps(figures, indent=2) + "\n")
    drawing = chart.svg_of(figures)
    path.with_suffix(".svg").write_text(drawing)
    print(tables.text_of(figures))
    print(f"Wrote {path.relative_to(layout.ROOT)}. See docs/reference/performance.md.")
    if arguments.accept:
        baseline.PATH.write_text(baseline.text_of(figures))
        chart.PATH.write_text(drawing)
        for page in manual.PAGES:
            page.write_text(manual.regenerated(page, figures))
    elif worse := baseline.regressions(figures, baseline.PATH.read_text()):
        sys.exit("\n".join(["Worse than the baseline:", *worse, baseline.REMEDY]))


if __name__ == "__main__":
    main()
