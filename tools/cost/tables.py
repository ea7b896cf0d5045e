"""The cost report as Markdown tables."""

from collections.abc import Iterable

from tools.cost.facts import CARDS, Figures
from tools.cost.models import MODELS, TESTS

# Each is a heading, a figure's name and its format.
Columns = list[tuple[str, str, str]]

_LOOP: Columns = [
    ("Cycles/1000", "cycles_per_1000_products", ".1f"),
    ("Registers", "registers", "d"),
    ("Spill", "spill_bytes", "d"),
    ("Conflicts", "register_conflict_share", ".0%"),
    ("Occupancy", "occupancy", ".0%"),
    ("Lead", "least_load_lead", "d"),
]
_MATVEC: Columns = [
    ("Instr/weight", "instructions_per_weight", ".2f"),
    *_LOOP,
    ("In flight", "bytes_in_flight", ",d"),
    ("Needed", "bytes_to_cover_latency", ",d"),
    ("Issue load", "issue_load", ".0%"),
]
_TILED: Columns = [("Math share", "math_share", ".1%"), *_LOOP]
_GEMM: Columns = [*_TILED, ("Over cuBLAS", "versus_cublas", ".2f")]
_ATTENTION: Columns = [("Instr/product", "instructions_per_product", ".3f"), *_TILED]
_LAYER: Columns = [
    ("Launches", "launches", "d"),
    ("Products/clock", "products_a_clock", ".1f"),
    ("Waves full", "wave_fill", ".1%"),
    ("Epilogue/output", "epilogue_per_output", ".1f"),
]
_OPERATORS: Columns = [
    ("Launches", "launches", "d"),
    ("PTX/product", "instructions_per_product", ".2f"),
    ("Bytes ratio", "bytes_ratio", ".3f"),
    ("Reads", "reads", ".2f"),
    ("Activation bytes", "activation_bytes", ",d"),
    ("Traffic ratio", "traffic_ratio", ".2f"),
    ("Scratch", "scratch_bytes", ",d"),
    ("Bank conflicts", "bank_conflicts", ",d"),
]
_ERRORS: Columns = [(test, f"{test}_error", "+.0%") for test in ("pp512", "tg128", "gemm")]


def _table(title: str, subjects: Iterable[tuple[str, Figures]], columns: Columns) -> str:
    rows = [["", *(heading for heading, _, _ in columns)]]
    for subject, figures in subjects:
        cells = (
            format(figures[name], form) if name in figures else "" for _, name, form in columns
        )
        rows.append([subject, *cells])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * width for width in (first, *widths)])
    lines = (
        " | ".join([subject.ljust(first), *map(str.rjust, cells, widths)])
        for subject, *cells in rows
    )
    return f"{title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def text_of(report: Figures) -> str:
    def counted(title: str, section: str, columns: Columns) -> str:
        subjects = (
            (f"{target} {subject}", figures)
            for target, of_target in report[section].items()
            for subject, figures in of_target.items()
        )
        return _table(title, subjects, columns)

    def projected(model: str) -> str:
        rows = []
        for card, versus in report["versus"].items():
            figures = versus.get(model, versus)
            rows += [(f"{card} {side}", figures[side]) for side in ("ours", "peer")]
            rows.append((f"{card} ratio", figures))
            rows += [(f"{card} wanted", CARDS[card].wanted)] * (figures is versus)
        title = f"{MODELS[model].title} in tokens/s, PROJECTED by the timing model and not measured"
        return _table(title, rows, [(test, test, ".2f") for test in TESTS])

    errors = "The model's speed for llama.cpp and cuBLAS, over the published one"
    return "\n".join(
        [
            counted("Mat-vec main loop, counted in the cubins", "matvec", _MATVEC),
            counted("Tiled matmul main loop, counted in the cubins", "matmul", _TILED),
            counted(
                "Prefill attention tile, counted in the cubins", "prefill_attention", _ATTENTION
            ),
            counted("Prefill layer and its GEMMs, by the timing model", "prefill_layer", _LAYER),
            counted("General product main loop, counted in the cubins", "gemm", _GEMM),
            counted("Convolution main loop, counted in the cubins", "convolution", _TILED),
            counted("Whole operators, counted by the emulator", "operators", _OPERATORS),
            *map(projected, MODELS),
            _table(errors, report["calibration"].items(), _ERRORS),
        ]
    )
