"""torch.compile's modes and options, which are Inductor's settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch._inductor import config

from oldflame import settings

# They ask for what is always so, or allow a search or a liberty that has nothing to act on here.
ALWAYS_MET = frozenset(
    {
        "coordinate_descent_check_all_directions",
        "coordinate_descent_tuning",
        "emulate_precision_casts",
        "fallback_random",
        "fx_graph_cache",
        "max_autotune",
        "max_autotune_gemm",
        "max_autotune_pointwise",
        "shape_padding",
    }
)
REPLAY, EPILOGUES = "triton.cudagraphs", "epilogue_fusion"


class Options(NamedTuple):
    fusion: bool
    replay: bool
    epilogues: bool


def options_from(given: Mapping[str, Any]) -> Options:
    usual = config.get_config_copy()
    for name, value in given.items():
        if name not in (*ALWAYS_MET, REPLAY, EPILOGUES) and value != usual.get(name):
            raise NotImplementedError(
                f"torch.compile's option {name}={value!r} is one of Inductor's, and Oldflame "
                f"compiles for this card in its place. Leave it out; {REPLAY} and {EPILOGUES} work."
            )
    if settings.is_on("OLDFLAME_SAFE"):
        return Options(fusion=False, replay=False, epilogues=False)
    return Options(True, *(bool(given.get(name, usual[name])) for name in (REPLAY, EPILOGUES)))
