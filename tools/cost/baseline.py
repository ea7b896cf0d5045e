"""The committed counts, which a change may improve but not worsen."""

from pathlib import Path

from tools.cost.facts import Figures

PATH = Path(__file__).with_suffix(".tsv")
REMEDY = "If that is intended, run `make cost COST_FLAGS=--accept` and commit what it writes."

_LOOP = (
    "cycles_per_1000_products",
    "registers",
    "spill_bytes",
    "register_conflict_share",
    "occupancy",
    "least_load_lead",
    "median_load_lead",
)
GATED = {
    "matvec": ("instructions_per_weight", "instructions_outside_loop", *_LOOP, "bytes_in_flight"),
    "matmul": ("math_share", *_LOOP),
    "prefill_attention": ("instructions_per_product", "math_share", *_LOOP),
    "prefill_layer": ("launches", "products_a_clock", "wave_fill", "epilogue_per_output"),
    "gemm": ("math_share", *_LOOP),
    "convolution": ("math_share", *_LOOP),
    "operators": (
        "launches",
        "instructions",
        "loaded_bytes",
        "stored_bytes",
        "scratch_bytes",
        "bank_conflicts",
        "bytes_ratio",
        "reads",
    ),
}
MORE_IS_BETTER = {
    "math_share",
    "products_a_clock",
    "wave_fill",
    "occupancy",
    "least_load_lead",
    "median_load_lead",
    "bytes_in_flight",
}

_ABSENT = "-"


def _cell(value: float | None) -> str:
    if value is None:
        return _ABSENT
    return str(value) if isinstance(value, int) else f"{value:.4f}"


def text_of(report: Figures) -> str:
    """For each section, the names of its columns, then a row for each target and subject."""
    blocks = []
    for section, names in GATED.items():
        rows = [[section, "subject", *names]]
        for target, subjects in report[section].items():
            for subject, figures in subjects.items():
                rows.append([target, subject, *(_cell(figures.get(name)) for name in names)])
        blocks.append("".join("\t".join(row) + "\n" for row in rows))
    return "\n".join(blocks)


def _counts_in(text: str) -> dict[tuple[str, str], float]:
    counts = {}
    for block in text.split("\n\n"):
        (section, _, *names), *rows = (line.split("\t") for line in block.splitlines())
        for target, subject, *cells in rows:
            for name, cell in zip(names, cells, strict=True):
                if cell != _ABSENT:
                    counts[f"{section} {target} {subject}", name] = float(cell)
    return counts


def regressions(report: Figures, baseline: str) -> list[str]:
    """Counts that are worse than in the baseline, or that only one side has."""
    before, now = _counts_in(baseline), _counts_in(text_of(report))
    found = []
    for key in sorted(before.keys() | now.keys()):
        subject, name = key
        if key not in before or key not in now:
            found.append(f"{subject}: {name} is {'new' if key in now else 'gone'}")
        elif now[key] < before[key] if name in MORE_IS_BETTER else now[key] > before[key]:
            found.append(f"{subject}: {name} went from {before[key]:.10g} to {now[key]:.10g}")
    return found
