"""Tokens a second for Llama-2-7B Q4_0, projected from counts. See docs/reference/performance.md."""

from dataclasses import dataclass

from tools.cost import facts, shapes
from tools.cost.facts import ASSUMED, LAYERS, PROMPT_TOKENS, Card, Figures, divide_up

WEIGHTS = "Q4_0"
OUTPUT_WEIGHTS = "Q6_K"
# What a prompt's layer stores is taken to be read twice, from memory and not from the cache.
PASSES_OVER_STORED_BYTES = 3


@dataclass(frozen=True)
class Pass:
    """Mat-vecs of one type, and the little else that runs with them."""

    bytes: float
    cycles: float
    launches: int

    def memory_seconds(self, card: Card) -> float:
        return self.bytes / card.bytes_per_second

    def issue_seconds(self, card: Card) -> float:
        return self.cycles / card.cycles_per_second

    def busy_seconds(self, card: Card) -> float:
        return max(self.memory_seconds(card), self.issue_seconds(card))


def _pass_of(report: Figures, target: str, case_name: str, weight_type: str) -> Pass:
    case = report["operators"][target][case_name]
    kernel = report["matvec"][target][weight_type]
    threads = sum(one["blocks"] * one["threads"] for one in case["kernels"])
    outside = threads * kernel["instructions_outside_loop"] / facts.issue_rate(target)
    inside = case["multiply_adds"] * kernel["cycles_per_1000_products"] / 1000
    return Pass(case["least_bytes"] * kernel["bytes_ratio"], inside + outside, case["launches"])


def _fixed_seconds(launches: int) -> float:
    return 1e-6 * (launches * ASSUMED.launch_gap_us + ASSUMED.host_us_per_step)


def decode(report: Figures, card: Card) -> Figures:
    passes = [_pass_of(report, card.target, "decode.layer", WEIGHTS)] * LAYERS
    passes.append(_pass_of(report, card.target, "decode.output", OUTPUT_WEIGHTS))
    memory = sum(one.memory_seconds(card) for one in passes)
    issue = sum(one.issue_seconds(card) for one in passes)
    fixed = _fixed_seconds(sum(one.launches for one in passes))
    size = sum(one.bytes for one in passes)
    goal = card.goal["decode"]
    return {
        "tokens_per_second": 1 / (sum(one.busy_seconds(card) for one in passes) + fixed),
        "tokens_per_second_without_overlap": 1 / (memory + issue + fixed),
        "published": card.published["decode"],
        "goal": goal,
        "ceiling": 1e9 * card.gb_per_s / size,
        "gigabytes": size / 1e9,
        "memory_ms": 1e3 * memory,
        "issue_ms": 1e3 * issue,
        "fixed_ms": 1e3 * fixed,
        "bandwidth_share_assumed": card.bytes_per_second / (1e9 * card.gb_per_s),
        "bandwidth_share_for_goal": size / (1 / goal - fixed) / (1e9 * card.gb_per_s),
    }


def _matmul_cycles(report: Figures, card: Card, rows: int, depth: int) -> float:
    """Blocks go round the multiprocessors in waves, and the last costs as much as a full one."""
    tile = shapes.of(card.target, WEIGHTS)
    blocks = divide_up(rows, tile["tile_rows"]) * divide_up(PROMPT_TOKENS, tile["tile_columns"])
    charged = divide_up(blocks, card.multiprocessors) * card.multiprocessors
    each: float = report["matmul"][card.target][WEIGHTS]["cycles_per_1000_products"] / 1000
    return charged * tile["tile_rows"] * tile["tile_columns"] * depth * each


def causal_scores(target: str, tokens: int) -> int:
    """In the tiles of one head that are not wholly masked."""
    shape = shapes.of(target)
    rows, keys = shape["attention_rows"], shape["attention_keys"]
    return rows * keys * sum(divide_up(end, keys) for end in range(rows, tokens + rows, rows))


def prefill(report: Figures, card: Card) -> Figures:
    cases = report["operators"][card.target]
    model = cases["decode.layer"]["shape"]
    width, hidden = model["heads"] * model["head_size"], model["hidden"]
    matrices = [(width, width)] * 4 + [(hidden, width)] * 2 + [(width, hidden)]
    matmul_cycles = sum(_matmul_cycles(report, card, rows, depth) for rows, depth in matrices)
    each = report["prefill_attention"][card.target]["F16"]["cycles_per_1000_products"] / 1000
    attention_cycles = 2 * width * causal_scores(card.target, PROMPT_TOKENS) * each

    # The emulator runs a slice of the layer, whose stores grow with its heads and its tokens.
    part = cases["prefill.layer"]
    scale = model["heads"] * PROMPT_TOKENS / (part["shape"]["heads"] * part["shape"]["tokens"])
    moved = PASSES_OVER_STORED_BYTES * scale * part["stored_bytes"]
    output = _pass_of(report, card.target, "decode.output", OUTPUT_WEIGHTS)

    matmul = LAYERS * matmul_cycles / card.cycles_per_second
    attention = LAYERS * attention_cycles / card.cycles_per_second
    rest = LAYERS * moved / card.bytes_per_second + output.busy_seconds(card)
    rest += _fixed_seconds(LAYERS * part["launches"] + output.launches)
    cycles_at_boost = 1e6 * card.boost_mhz * card.multiprocessors
    return {
        "tokens_per_second": PROMPT_TOKENS / (matmul + attention + rest),
        "published": card.published["prefill"],
        "goal": card.goal["prefill"],
        "ceiling": PROMPT_TOKENS * cycles_at_boost / (LAYERS * (matmul_cycles + attention_cycles)),
        "matmul_ms": 1e3 * matmul,
        "attention_ms": 1e3 * attention,
        "rest_ms": 1e3 * rest,
        "mhz_assumed": card.hertz / 1e6,
    }
