"""The cost report as Markdown tables."""

from collections.abc import Iterable

from tools.cost.facts import CARDS, Figures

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
_SPEEDS: Columns = [
    ("llama.cpp", "published", ".0f"),
    ("Goal", "goal", ".0f"),
    ("Projected", "tokens_per_second", ".0f"),
    ("Ceiling", "ceiling", ".0f"),
]
_DECODE: Columns = [
    *_SPEEDS,
    ("No overlap", "tokens_per_second_without_overlap", ".0f"),
    ("Memory ms", "memory_ms", ".1f"),
    ("Issue ms", "issue_ms", ".1f"),
    ("Fixed ms", "fixed_ms", ".1f"),
    ("Bandwidth assumed", "bandwidth_share_assumed", ".0%"),
    ("For goal", "bandwidth_share_for_goal", ".0%"),
]
_PREFILL: Columns = [
    *_SPEEDS,
    ("Matmul ms", "matmul_ms", ".0f"),
    ("Attention ms", "attention_ms", ".0f"),
    ("Rest ms", "rest_ms", ".0f"),
    ("MHz assumed", "mhz_assumed", ".0f"),
]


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

    def projected(phase: str, columns: Columns) -> str:
        subjects = ((CARDS[card].name, of) for card, of in report["projected"][phase].items())
        title = f"Llama-2-7B Q4_0 {phase} in tokens/s, PROJECTED from counts and not measured"
        return _table(title, subjects, columns)

    return "\n".join(
        [
            counted("Mat-vec main loop, counted in the cubins", "matvec", _MATVEC),
            counted("Tiled matmul main loop, counted in the cubins", "matmul", _TILED),
            counted("Prefill attention tile, counted in the cubins", "prefill_attention", _TILED),
            counted("General product main loop, counted in the cubins", "gemm", _TILED),
            counted("Convolution main loop, counted in the cubins", "convolution", _TILED),
            counted("Whole operators, counted by the emulator", "operators", _OPERATORS),
            projected("decode", _DECODE),
            projected("prefill", _PREFILL),
        ]
    )
