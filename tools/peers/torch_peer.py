"""PyTorch's cuBLAS matmul, attention and int4 mat-vec, at the shapes of our cases."""

import importlib
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tools.peers.comparison import Record, Row, UnavailableError

FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
GROUP_SIZE = 32  # as in Q4_0
INNER_TILES = 2  # the fewest, which suits every depth that is a multiple of 32
SAMPLES = 9
SAMPLE_SECONDS = 0.01

# Does a case once, on memory of its own, and returns the result.
Turn = Callable[[], Any]


@dataclass(frozen=True)
class Peer:
    name: str
    make_turn: Callable[[Any, Record, str], Turn]  # from torch, a case and a device


def load_torch() -> Any:
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        raise UnavailableError(f"this Python cannot import it ({error})") from None
    if not torch.cuda.is_available():
        raise UnavailableError(f"version {torch.__version__} sees no CUDA device")
    return torch


def matmul(torch: Any, case: Record, device: str) -> Turn:
    """Quantised weights are given as FP16, as if dequantising them were free."""
    shape = case["shape"]
    dtype = getattr(torch, FLOAT_TYPES.get(case["type"], "float16"))
    weights = torch.randn(shape["rows"], shape["depth"], dtype=dtype, device=device)
    x = torch.randn(shape["columns"], shape["depth"], dtype=dtype, device=device)
    return lambda: torch.nn.functional.linear(x, weights)


def int4_matvec(torch: Any, case: Record, device: str) -> Turn:
    rows, depth, columns = (case["shape"][name] for name in ("rows", "depth", "columns"))
    codes = torch.randint(0, 256, (rows, depth // 2), dtype=torch.uint8, device=device)
    packed = torch.ops.aten._convert_weight_to_int4pack(codes, INNER_TILES)
    scales = torch.rand(depth // GROUP_SIZE, rows, 2, dtype=torch.bfloat16, device=device)
    x = torch.randn(columns, depth, dtype=torch.bfloat16, device=device)
    return lambda: torch.ops.aten._weight_int4pack_mm(x, packed, GROUP_SIZE, scales)


def attention(torch: Any, case: Record, device: str) -> Turn:
    shape = case["shape"]
    # The queries of a decoding group are rows of one head, so that the cache is read once.
    rows = shape["queries"] * shape["heads"] // shape["key_heads"]
    q, k, v = (
        torch.randn(1, shape["key_heads"], n, shape["head_size"], dtype=torch.half, device=device)
        for n in (rows, shape["keys"], shape["keys"])
    )
    causal = case["name"].endswith(".causal")
    return lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def peer_for(case: Record) -> Peer | None:
    family, kind = case["name"].split(".")[0], case["type"]
    if family == "matmul" or (family == "matvec" and kind in FLOAT_TYPES):
        return Peer(f"cuBLAS {kind if kind in FLOAT_TYPES else 'F16'}", matmul)
    if family == "matvec" and kind == "Q4_0":
        return Peer("PyTorch int4", int4_matvec)
    if family == "attention" and kind == "F16":
        return Peer("PyTorch attention", attention)
    return None


def seconds_of(torch: Any, turns: list[Turn]) -> float:
    """As we time ours: the turns are replayed as one graph, and the median sample counts."""
    if not all(turn().isfinite().all() for turn in turns):
        raise RuntimeError("its result is not finite")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in turns:
            turn()

    def sample(replays: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / replays

    replays = 1 + int(SAMPLE_SECONDS / sample(3))
    sample(5 * replays)
    return statistics.median(sample(replays) for _ in range(SAMPLES)) / len(turns)


def compare(cases: Iterable[Record], notice: Callable[[str], None]) -> list[Row]:
    """Runs on PyTorch's first device."""
    torch = load_torch()
    rows = []
    for case in cases:
        peer = peer_for(case)
        if peer is None or "measured" not in case:
            continue
        ours = case["measured"]
        try:
            turns = [peer.make_turn(torch, case, "cuda") for _ in range(ours["copies"])]
            rows.append(Row(case["name"], peer.name, ours["seconds"], seconds_of(torch, turns)))
        except (RuntimeError, AttributeError) as error:
            # Old cards and old versions lack some operators.
            reason = str(error).partition("\n")[0]
            notice(f"{peer.name} is skipped for {case['name']}: {reason}")
    return rows
