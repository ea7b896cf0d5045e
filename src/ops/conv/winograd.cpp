// Two tensors are transformed into scratch memory, patch by patch, as the values of polynomials at
// 6 x 6 points. Each point then has a GEMM of its own, and the third tensor is transformed back
// from the results. A convolution and its gradients differ only in which tensor that is.
#include "ops/conv/winograd.hpp"

#include <algorithm>
#include <bit>

#include "kernels/conv/winograd.hpp"
#include "ops/conv/flip_filter.hpp"
#include "ops/core/launching.hpp"
#include "ops/gemm/plan.hpp"

namespace oldflame::ops::gemm {
namespace winograd {
namespace {

using kernels::kPatch;
using kernels::kPoints;

constexpr int kTaps = 3;
constexpr int64_t kPatchBytes = int64_t{4} * kPoints * kPoints;
// With fewer, the GEMMs are too thin to pay for the transforms.
constexpr int64_t kFewestChannels = 16;
// Estimated: the share of the rated bandwidth reached.
constexpr double kBandwidthShare = 0.6;
// The estimates are rough, and direct sums are more precise.
constexpr double kLeastGain = 1.15;

// The sixth point is infinity. These lose fewer bits than the usual 1 and 2.
constexpr std::array<double, kPoints - 1> kFinitePoints = {0, 0.625, -0.625, 1.5, -1.5};

// What one point makes of the elements along a patch's side, which tells the three tensors apart.
std::array<double, kPoints> factors_at(int point, int side) {
  const bool infinite = point == kPoints - 1;
  std::array<double, kPoints> factors = {};
  if (side == kPoints) {
    // The polynomial whose roots are the other points.
    factors[0] = 1;
    for (int other = 0; other < kPoints - 1; ++other) {
      if (other == point) continue;
      for (int i = kPoints - 1; i >= 0; --i) {
        factors[i] = (i > 0 ? factors[i - 1] : 0) - kFinitePoints[other] * factors[i];
      }
    }
  } else if (infinite) {
    factors[side - 1] = 1;
  } else {
    double power = 1;
    for (const double other : kFinitePoints) {
      if (side == kTaps && other != kFinitePoints[point]) power /= kFinitePoints[point] - other;
    }
    for (int i = 0; i < side; ++i, power *= kFinitePoints[point]) factors[i] = power;
  }
  return factors;
}

enum Part { kRows, kColumns, kDepth };
using Parts = std::array<int64_t, 3>;

// A run of each of the GEMMs' three indices.
struct Piece {
  Parts first = {}, count = {};

  bool operator==(const Piece&) const = default;
};

// A tensor [x, y, channels, images] as a matrix of patches. One index counts its channels, and the
// other the patches of all its images. Weights are images of one patch.
struct Patchwork {
  const Tensor& main() const { return *tensors[tensors[kLeft] ? kLeft : kResult]; }
  bool channels_inner() const {
    return main().stride[2] < main().stride[patches[0] * patches[1] > 1 ? 0 : 3];
  }
  int64_t count_in(const Piece& piece) const {
    return piece.count[of_channels] * piece.count[of_patches];
  }
  // In scratch memory.
  int64_t stride_in(const Piece& piece, Part part) const {
    const Part inner = channels_inner() ? of_channels : of_patches;
    return part == inner                               ? 4
           : part == of_channels || part == of_patches ? 4 * piece.count[inner]
                                                       : 0;
  }
  Piece own_part(const Piece& piece) const {
    Piece own;
    for (const Part part : {of_channels, of_patches}) {
      own.first[part] = piece.first[part];
      own.count[part] = piece.count[part];
    }
    return own;
  }

  std::array<std::optional<Tensor>, kRoles> tensors;
  Part of_channels, of_patches;
  int side;
  std::array<int64_t, 2> patches = {1, 1};
  std::array<int64_t, 2> origin = {};
  Activation activation = {};
};

void transform(Context& context, const Patchwork& work, const Piece& piece, DevicePtr points) {
  const Tensor& main = work.main();
  kernels::WinogradParams p = {.alpha = std::bit_cast<uint32_t>(1.F),
                               .beta = std::bit_cast<uint32_t>(1.F),
                               .activation = work.activation,
                               .count = static_cast<uint32_t>(work.count_in(piece)),
                               .side = static_cast<uint32_t>(work.side),
                               .across = main.stride[2] < std::abs(main.stride[0]),
                               .points = points};
  const auto add_digit = [&](kernels::Index& index, int axis, int64_t extent) {
    if (extent == 1) return;
    auto& digit = index.digit[index.digits++];
    digit.extent = Divisor::of(extent);
    digit.coordinates = axis < 2 ? kPatch << axis * kernels::kPatchCoordinateBits : 0;
    for (int role = 0; role < kRoles; ++role) {
      digit.stride[role] = stride_of(work.tensors[role], axis) * (axis < 2 ? kPatch : 1);
    }
  };
  const bool channels_inner = work.channels_inner();
  add_digit(channels_inner ? p.inner : p.outer, 2, main.extent[2]);
  for (const int axis : {0, 1, 3}) {
    add_digit(channels_inner ? p.outer : p.inner, axis,
              axis < 2 ? work.patches[axis] : main.extent[3]);
  }
  const Part inner = channels_inner ? work.of_channels : work.of_patches;
  p.inner_count = Divisor::of(piece.count[inner]);
  p.first_inner = piece.first[inner];
  p.first_outer = piece.first[channels_inner ? work.of_patches : work.of_channels];
  p.x = {{}, static_cast<int32_t>(work.origin[0]), static_cast<uint32_t>(main.extent[0])};
  p.y = {{}, static_cast<int32_t>(work.origin[1]), static_cast<uint32_t>(main.extent[1])};
  for (int role = 0; role < kRoles; ++role) {
    const std::optional<Tensor>& tensor = work.tensors[role];
    if (!tensor) continue;
    p.type[role] = tensor->type;
    p.x.stride[role] = stride_of(*tensor, 0);
    p.y.stride[role] = stride_of(*tensor, 1);
    p.data[role] = tensor->data + p.x.origin * p.x.stride[role] + p.y.origin * p.y.stride[role];
  }
  for (int point = 0; point < kPoints; ++point) {
    const auto factors = factors_at(point, work.side);
    std::copy(factors.begin(), factors.end(), p.matrix[point]);
  }
  context.launch({"winograd", work.tensors[kLeft] ? "input_transform" : "output_transform"},
                 {divide_up(p.count, kernels::kWinogradThreads), kernels::kWinogradThreads,
                  1500.0 * p.count, 4.0 * kPatchBytes * p.count},
                 p);
}

class Job {
 public:
  Job(Context& context, const Patchwork& left, const Patchwork& right, const Patchwork& result)
      : context_(context), works_{left, right, result} {
    for (const Patchwork& work : works_) {
      whole_[work.of_channels] = work.main().extent[2];
      whole_[work.of_patches] = work.patches[0] * work.patches[1] * work.main().extent[3];
    }
    // Cuts the longest index until a piece of all three tensors fits, to whole tiles if it can.
    piece_.count = whole_;
    Parts cuts = {1, 1, 1};
    while (kPatchBytes * patches_in(piece_) > static_cast<int64_t>(context.scratch_bytes())) {
      const auto part = std::ranges::max_element(piece_.count) - piece_.count.begin();
      cuts[part] += 1 + cuts[part] / 8;
      const int64_t even = divide_up(whole_[part], cuts[part]);
      piece_.count[part] = even > 64 ? round_up(even, even > 128 ? 128 : 64) : even;
    }
  }

  double clocks() const {
    const runtime::DeviceInfo& card = context_.info();
    const double lanes = cards::generation_of(card.capability).fp32_lanes * card.multiprocessors;
    // For a driver that does not report clocks: a P40, which has the least bandwidth to spare.
    const double bytes_per_fma = card.fma_per_second > 0 && card.bytes_per_second > 0
                                     ? card.bytes_per_second / card.fma_per_second
                                     : 0.06;
    const double bytes_per_clock = kBandwidthShare * bytes_per_fma * lanes;

    const auto cuts = [&](int part) { return divide_up(whole_[part], piece_.count[part]); };
    const auto share = [&](int part) { return 1.0 * whole_[part] / piece_.count[part]; };
    const double product =
        std::max(clocks_of(context_, product_of(piece_, {})),
                 static_cast<double>(kPatchBytes * patches_in(piece_)) / bytes_per_clock);
    double total = product * share(kRows) * share(kColumns) * share(kDepth) +
                   kLaunchClocks * cuts(kRows) * cuts(kColumns) * cuts(kDepth);
    // How often run() transforms each patch.
    const std::array<int64_t, 3> turns = {cuts(kDepth) > 1 ? cuts(kColumns) : 1,
                                          cuts(kDepth) * cuts(kColumns) > 1 ? cuts(kRows) : 1, 1};
    for (int i = 0; i < 3; ++i) {
      const Patchwork& work = works_[i];
      const double bytes = kPatchBytes + 4 * std::min(work.side * work.side, kPatch * kPatch);
      total += turns[i] * (bytes * work.count_in({{}, whole_}) / bytes_per_clock +
                           kLaunchClocks * cuts(work.of_channels) * cuts(work.of_patches));
    }
    return total;
  }

  void run() {
    Areas areas = {context_.scratch()};
    for (int i = 1; i < 3; ++i) {
      areas[i] = areas[i - 1] + kPatchBytes * works_[i - 1].count_in(piece_);
    }
    std::array<Piece, 2> spread;
    Piece piece;
    const auto each = [&](Part part, const auto& visit) {
      for (int64_t first = 0; first < whole_[part]; first += piece_.count[part]) {
        piece.first[part] = first;
        piece.count[part] = std::min(piece_.count[part], whole_[part] - first);
        visit();
      }
    };
    const auto multiply = [&] {
      for (const Role role : {kLeft, kRight}) {
        const Piece own = works_[role].own_part(piece);
        if (std::exchange(spread[role], own) == own) continue;
        transform(context_, works_[role], piece, areas[role]);
      }
      run_implicit_gemm(context_, product_of(piece, areas));
    };
    each(kRows, [&] {
      each(kColumns, [&] {
        each(kDepth, multiply);
        transform(context_, works_[kResult], piece, areas[kResult]);
      });
    });
  }

 private:
  using Areas = std::array<DevicePtr, 3>;

  int64_t patches_in(const Piece& piece) const {
    return works_[0].count_in(piece) + works_[1].count_in(piece) + works_[2].count_in(piece);
  }

  ImplicitGemm product_of(const Piece& piece, const Areas& areas) const {
    const auto digit = [&](int64_t extent, const auto& stride) -> Digits {
      return {
          {extent, {stride(works_[0]), stride(works_[1]), stride(works_[2]), stride(works_[2])}}};
    };
    const auto along_part = [&](Part part) {
      return digit(piece.count[part],
                   [&](const Patchwork& work) { return work.stride_in(piece, part); });
    };
    const bool adds = piece.first[kDepth] > 0;
    return {.data = {areas[0], areas[1], areas[2], adds ? areas[2] : 0},
            .type = {DType::kF32, DType::kF32, DType::kF32, DType::kF32, DType::kF32},
            .rows = along_part(kRows),
            .columns = along_part(kColumns),
            .depth = along_part(kDepth),
            .batches = digit(int64_t{kPoints} * kPoints,
                             [&](const Patchwork& work) { return 4 * work.count_in(piece); }),
            // Splits would take the scratch memory.
            .method = {.splits = 1}};
  }

  Context& context_;
  std::array<Patchwork, 3> works_;
  Parts whole_ = {};
  Piece piece_;
};

bool applies(const Sliding& s, const Method& method, const Tensor& weights, const Tensor& image,
             const Tensor& other_image) {
  const bool forced = method.kind == Method::kWinograd;
  if ((!forced && method.kind != Method::kFastest) || s.axes != 2 || s.groups != 1 ||
      !is_float(image.type) || image.elements() == 0 || other_image.elements() == 0 ||
      (!forced && std::min(weights.extent[2], weights.extent[3]) < kFewestChannels)) {
    return false;
  }
  for (const int axis : {0, 1}) {
    if (weights.extent[axis] != kTaps || s.step[axis] != 1 || s.dilation[axis] != 1 ||
        std::max(image.extent[axis], other_image.extent[axis]) >> kernels::kPatchCoordinateBits !=
            0) {
      return false;
    }
  }
  return !refuse_if_too_many(image.elements() / image.extent[2]);
}

std::array<int64_t, 2> patches_of(const Tensor& image) {
  return {divide_up(image.extent[0], kPatch), divide_up(image.extent[1], kPatch)};
}

bool run_if_faster(Context& context, Job job, const ImplicitGemm& direct) {
  if (direct.method.kind != Method::kWinograd &&
      kLeastGain * job.clocks() >= clocks_of(context, direct) + kLaunchClocks) {
    return false;
  }
  job.run();
  return true;
}

}  // namespace
}  // namespace winograd

bool try_winograd(Context& context, const Convolution& op, const ImplicitGemm& direct) {
  using namespace winograd;
  if (!applies(op.sliding, op.method, op.weights, op.out, op.in)) return false;
  Tensor weights = op.transposed ? op.weights.transposed(2, 3) : op.weights;
  Sliding s = op.sliding;
  if (op.transposed) flip_filter(weights, s);
  const std::array<int64_t, 2> origin = {-s.padding[0], -s.padding[1]};
  Patchwork result = {{}, kColumns, kRows, kPatch, patches_of(op.out), {}, op.activation};
  result.tensors[kResult] = op.out;
  if (op.bias) result.tensors[kAddend] = op.bias->transposed(0, 2);
  result.tensors[kResidual] = op.residual;
  return run_if_faster(context,
                       {context,
                        {{op.in}, kDepth, kRows, kPoints, result.patches, origin},
                        {{weights}, kDepth, kColumns, kTaps},
                        result},
                       direct);
}

bool try_winograd(Context& context, const ConvolutionBackwardFilter& op,
                  const ImplicitGemm& direct) {
  using namespace winograd;
  if (!applies(op.sliding, op.method, op.out, op.places, op.elements)) return false;
  const std::array<int64_t, 2> patches = patches_of(op.places);
  const std::array<int64_t, 2> origin = {-op.sliding.padding[0], -op.sliding.padding[1]};
  Patchwork result = {{}, kRows, kColumns, kTaps};
  result.tensors[kResult] = op.out;
  return run_if_faster(context,
                       {context,
                        {{op.elements}, kRows, kDepth, kPoints, patches, origin},
                        {{op.places}, kColumns, kDepth, kPatch, patches},
                        result},
                       direct);
}

}  // namespace oldflame::ops::gemm
