"""Puts llama.cpp's CUDA kernels and cuBLAS's through the timing model: `make cost-peers`.

Only their cycles are kept, in peer_cycles.json. The emulator cannot run them, so their paths are
found from the code alone. A kernel is charged the shortest path through its main loop and on to a
store, which favours the peer.
"""

import heapq
import json
import os
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from tools import layout
from tools.cost import facts, peer, sass, schedule, timing
from tools.cost.facts import CARD_OF_TARGET, MODEL, WARP, Figures
from tools.cost.multiprocessor import Code
from tools.cost.schedule import Trip

_WORK = layout.BUILD / "peer-kernels"
_WHEELS = layout.PEER_KERNELS / "nvidia"
_TOOLKIT = layout.PEER_KERNELS / "toolkit" / "usr"
_GGML = layout.PEER_KERNELS / "source" / "vendor" / "llama.cpp" / "ggml"
_TYPES = ("Q4_0", "Q4_K", "Q6_K")
_ARITHMETICS = (("FFMA",), ("HFMA2", "HMUL2"), ("IDP",), ("HMMA",), ("XMAD",))


@dataclass(frozen=True)
class _Kernel:
    """`source` is a file of ggml or a library of cuBLAS. `tile` is a block's work in one trip."""

    source: str
    name: str
    threads: int
    tile: tuple[int, int, int] = (0, 0, 0)  # rows, columns and depth


# Which of its kernels cuBLAS picks for large GEMMs is assumed.
_CUBLAS = {
    "sm_35": _Kernel("libcublas.so.11", "sgemm_sm35_ldg_tn_128x8x256x16x32", 512, (128, 256, 8)),
    "sm_52": _Kernel("libcublasLt.so.11", "maxwell_sgemm_128x128_tn", 256, (128, 128, 8)),
    "sm_60": _Kernel("libcublasLt.so.11", "maxwell_hgemm_128x128_tn", 128, (128, 128, 8)),
    "sm_70": _Kernel(
        "libcublasLt.so.11", "volta_s884gemm_fp16_128x128_ldg8_tn", 128, (128, 128, 32)
    ),
}
# A source is cut at the template before this text. What follows would instantiate all its kernels.
_ENDS = {"mmvq.cu": "calc_launch_params(", "convert.cu": "dequantize_block_cuda("}


def _kernels_for(target: str) -> dict[str, _Kernel]:
    """Those that llama.cpp launches on this target, with the shapes that it gives them."""

    def mmq(kind: str, rows: int, columns: int) -> _Kernel:
        name = f"mul_mat_q<GGML_TYPE_{kind}, {columns}, false, GGML_PREC_Q8, false, true>"
        return _Kernel("mmq.cuh", name, 256, (rows, columns, 256))

    found = {}
    for kind in _TYPES:
        depth = 128 * (8 if kind == "Q6_K" else 16)
        name = f"mul_mat_vec_q<GGML_TYPE_{kind}, 1, false>"
        found[f"gemv.{kind}"] = _Kernel("mmvq.cu", name, 128, (1, 1, depth))
        if target == "sm_61":
            found[f"gemm.{kind}"] = mmq(kind, 128 if kind == "Q4_0" else 64, 64)
        else:
            name = f"dequantize_block_q{kind[1:]}<{'float' if target < 'sm_60' else 'half'}>"
            found[f"dequantize.{kind}"] = _Kernel("convert.cu", name, 64 if kind == "Q6_K" else 32)
        if target >= "sm_60" and kind != "Q4_0":
            found[f"experts.{kind}"] = mmq(kind, 128 if target == "sm_70" else 64, 32)
    if target in _CUBLAS:
        found["gemm"] = _CUBLAS[target]
    if target == "sm_70":
        name = "flash_attn_ext_f16<128, 128, 64, 1, false, false, false>"
        found["attention"] = _Kernel("fattn-mma-f16.cuh", name, 128, (64, 64, 256))
    else:
        name = "flash_attn_tile<128, 128, 32, 1, false>"
        found["attention"] = _Kernel("fattn-tile.cuh", name, 256, (32, 64, 256))
    return found


def _compile(kernel: _Kernel, target: str, cubin: Path) -> None:
    text = f'#include "{kernel.source}"'
    if kernel.source in _ENDS:
        text = (_GGML / "src" / "ggml-cuda" / kernel.source).read_text()
        text = text[: text.rindex("\ntemplate", 0, text.index(_ENDS[kernel.source]))]
    source = cubin.with_suffix(".cu")
    source.write_text(f"{text}\nvoid* wanted = (void*){kernel.name};\n")
    home = _TOOLKIT / "lib" / "nvidia-cuda-toolkit"
    includes = [_GGML / "include", _GGML / "src", _GGML / "src" / "ggml-cuda"]
    includes += _WHEELS.glob("*/include")
    compiler = layout.PEER_COMPILER / "bin" / "x86_64-conda-linux-gnu-g++"
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-use_fast_math", "-extended-lambda", "-w"]
    flags += ["-Wno-deprecated-gpu-targets"]
    flags += ["--dont-use-profile", f"--libdevice-directory={home / 'libdevice'}"]
    flags += [f"-arch={target}", f"-ccbin={compiler}", *(f"-I{path}" for path in includes)]
    path = os.pathsep.join(map(str, (_TOOLKIT / "bin", home / "bin", os.defpath)))
    command = [str(home / "bin" / "nvcc"), *flags, "-cubin", str(source), "-o", str(cubin)]
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)


def _extract(kernel: _Kernel, target: str, cubin: Path) -> None:
    folder = cubin.with_suffix("")
    folder.mkdir(exist_ok=True)
    library = _WHEELS / "cublas" / "lib" / kernel.source
    ending = f".{'sm_50' if target == 'sm_52' else target}.cubin"
    command: list[str | Path] = [_TOOLKIT / "bin" / "cuobjdump", "--extract-elf", ending, library]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    for path in folder.iterdir():
        if f".text.{kernel.name}" in sass.sections_of(path.read_bytes()):
            path.rename(cubin)
        else:
            path.unlink()


def _machine_code(label: str, kernel: _Kernel, target: str) -> sass.Kernel:
    cubin = _WORK / f"{target}-{label.replace('.', '-')}.cubin"
    if not cubin.exists():
        (_extract if kernel.source.startswith("lib") else _compile)(kernel, target, cubin)
    stem = re.split(r"\W", kernel.name)[0]
    kernels = sass.disassemble(cubin)
    return kernels.get(stem) or next(code for name, code in kernels.items() if f"{stem}I" in name)


def _shortest_path(code: sass.Kernel, start: int, goal: int | None) -> Trip:
    """To the position `goal`, or else through a store to the end."""
    blocks = {block.start: block for block in code.basic_blocks}
    queue: list[tuple[int, int, bool, list[int]]] = [(0, start, False, [])]
    seen = set()
    while queue:
        _, at, stored, path = heapq.heappop(queue)
        if at == goal or (at < 0 and stored and goal is None):
            return [code.instructions[position] for position in path]
        if at not in blocks or (at, stored) in seen:
            continue
        seen.add((at, stored))
        block = blocks[at]
        stored = stored or sass.count(code[block], "ST", "STG", "CAL") > 0
        last = code.instructions[block.stop - 1]
        following = [-1] if last.opcode == "EXIT" else [last.target] if last.target else []
        if not following or last.predicated or "," in last.operands or "CC" in last.operands:
            following.append(block.stop)
        for position in following:
            heapq.heappush(queue, (len(path) + len(block), position, stored, [*path, *block]))
    raise ValueError("a kernel of the peer has no path that stores a result")


def _products_of(one: sass.Instruction, opcodes: tuple[str, ...]) -> int:
    """A step of the tensor cores does twice as many with FP16 sums."""
    doubled = one.opcode == "HMMA" and "F32" not in one.modifiers
    return (one.opcode in opcodes) * schedule.PRODUCTS.get(one.opcode, 1) * (1 + doubled)


def _main_loop(code: sass.Kernel, kernel: _Kernel) -> tuple[range, Trip]:
    """With its inner loops written out until the trip does a tile's multiply-adds."""
    rows, columns, depth = kernel.tile
    wanted = rows * columns * depth // kernel.threads

    def work(loop: range) -> int:
        return max(sum(_products_of(i, opcodes) for i in code[loop]) for opcodes in _ARITHMETICS)

    if kernel.source == "mmvq.cu":
        loop = max(code.innermost_loops(), key=len)
        return loop, code[loop]
    fitting = (loop for loop in code.loops if work(loop) <= 1.1 * wanted)
    loop = max(fitting, key=lambda loop: (work(loop), -len(loop)))
    inner = [one for one in code.innermost_loops() if sass.contains(loop, one) and work(one)]
    if inner == [loop]:
        last = next(block for block in code.basic_blocks if block.stop == loop.stop)
        return loop, _shortest_path(code, loop.start, last.start) + code[last]
    within = sum(map(work, inner))
    trips = round((wanted - work(loop)) / within) + 1
    trip: Trip = []
    at = loop.start
    for one in inner:
        trip += code[range(at, one.start)] + code[one] * trips
        at = one.stop
    return loop, trip + code[range(at, loop.stop)]


def _count(label: str, target: str) -> Figures:
    kernel = _kernels_for(target)[label]
    code = _machine_code(label, kernel, target)
    trip: Trip = []
    if any(kernel.tile):
        loop, trip = _main_loop(code, kernel)
        outside = _shortest_path(code, 0, loop.start) + _shortest_path(code, loop.stop, None)
    else:
        outside = _shortest_path(code, 0, None)
    threads = kernel.threads
    warps = CARD_OF_TARGET[target].resident_warps(threads, code.registers, code.shared_bytes)
    most = warps * WARP // threads
    main, rest = Code(trip, target), Code(outside, target)
    cycles = {
        "trip": timing.sampled(most, lambda n: main.cycles_repeated(n, threads)),
        "rest": timing.sampled(most, lambda n: rest.cycles_repeated(n, threads)),
        "once": timing.sampled(most, lambda n: rest.cycles_once(n, threads)),
    }
    return {
        "tile": kernel.tile,
        "threads": threads,
        "registers": code.registers,
        "resident_blocks": most,
        "trip_instructions": len(trip),
        "trip_products": schedule.products(trip),
        "rest_instructions": len(outside),
    } | {name: [round(value) for value in values] for name, values in cycles.items()}


def main() -> None:
    _WORK.mkdir(parents=True, exist_ok=True)
    keys = [(label, target) for target in facts.TARGETS for label in _kernels_for(target)]
    with ProcessPoolExecutor() as pool:
        counts = pool.map(_count, *zip(*keys, strict=True))
        found = {
            f"{target} {label}": one for (label, target), one in zip(keys, counts, strict=True)
        }
    found["constants"] = {name: asdict(MODEL)[name] for name in peer.SIMULATED_WITH}
    rows = (f"{json.dumps(name)}: {json.dumps(figures)}" for name, figures in found.items())
    peer.PATH.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    print(f"Wrote {peer.PATH.relative_to(layout.ROOT)}.")


if __name__ == "__main__":
    main()
