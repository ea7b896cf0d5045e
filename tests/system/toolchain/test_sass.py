"""The disassembly reader, on a kernel whose machine code is known in advance."""

import pytest

from tests.support.dependencies import debian_file
from tests.support.process import run
from tools.cost import sass

# A short loop within a longer one, and an array that an unknown index keeps out of registers.
PTX = """
.version 6.0
.target sm_35
.address_size 64
.visible .entry nested(.param .u64 data, .param .u32 trips) {
  .local .align 4 .b8 array[256];
  .reg .pred p;  .reg .u32 n, i, j, slot;  .reg .u64 at;  .reg .f32 x, y;
  ld.param.u64 at, [data];
  ld.param.u32 n, [trips];
  ld.global.v2.f32 {x, y}, [at];
  mov.u32 i, 0;
OUTER:
  .pragma "nounroll";
  mov.u32 j, 0;
INNER:
  .pragma "nounroll";
  fma.rn.f32 x, x, y, y;  fma.rn.f32 y, y, x, x;  fma.rn.f32 x, x, y, y;
  add.u32 j, j, 1;  setp.lt.u32 p, j, n;
  @p bra INNER;
  fma.rn.f32 y, y, x, x;
  mov.u32 slot, array;  add.u32 slot, slot, i;  st.local.f32 [slot], x;
  add.u32 i, i, 4;  setp.lt.u32 p, i, n;
  @p bra OUTER;
  mov.u32 slot, array;  add.u32 slot, slot, n;  ld.local.f32 x, [slot];
  st.global.v2.f32 [at], {x, y};
  ret;
}
"""


@pytest.mark.parametrize("target", ["sm_35", "sm_52", "sm_61", "sm_70"])
def test_finds_the_inner_loop_and_the_local_memory(target, tmp_path):
    debian_file("nvdisasm")
    (tmp_path / "k.ptx").write_text(PTX)
    run(sass.PTXAS, f"-arch={target}", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")

    kernel = sass.disassemble(tmp_path / "k.cubin")["nested"]

    [loop] = [loop for loop in kernel.innermost_loops() if sass.count(kernel[loop], "FFMA")]
    assert sass.count(kernel[loop], "FFMA") == 3
    assert sass.count(kernel[kernel.loop_around(loop)], "FFMA") == 4
    # With the addition, the comparison and the branch; Volta adds a shuffle that joins the warp.
    assert len(loop) == (7 if target == "sm_70" else 6)
    assert kernel.spill_bytes == 8
    assert 0 < kernel.registers <= 16
