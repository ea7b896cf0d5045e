#include "ops/probe/probe.hpp"

#include <stdexcept>

#include "kernels/probe/probe.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {

using kernels::kProbeThreads;

void probe_copy(Context& context, DevicePtr out, DevicePtr in, int64_t bytes) {
  if (bytes <= 0 || (out | in | bytes) % 16 != 0) {
    throw std::invalid_argument("copy probe: addresses and size must be multiples of 16");
  }
  const int64_t pieces = bytes / 16;
  require("copy probe", refuse_if_too_many(pieces));
  context.launch({"probe", "probe_copy"},
                 {divide_up(pieces, kProbeThreads * kernels::kProbePieces), kProbeThreads,
                  static_cast<double>(bytes), static_cast<double>(2 * bytes)},
                 kernels::CopyProbeParams{out, in, static_cast<uint32_t>(pieces)});
}

int64_t probe_fma(Context& context, const Tensor& out, int trips) {
  const int64_t threads = out.elements();
  if (out.type != DType::kF32 || !out.is_contiguous() || threads % kProbeThreads != 0) {
    require("FMA probe", refuse("output", out, "be contiguous F32 of whole blocks"));
  }
  const int64_t multiply_adds = threads * trips * kernels::kProbeChains * kernels::kProbeSteps;
  context.launch(
      {"probe", "probe_fma"},
      {threads / kProbeThreads, kProbeThreads, static_cast<double>(multiply_adds),
       static_cast<double>(4 * threads)},
      kernels::FmaProbeParams{out.data, kProbeFactor, kProbeAddend, static_cast<uint32_t>(trips)});
  return multiply_adds;
}

}  // namespace oldflame::ops
