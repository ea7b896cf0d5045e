#include "ops/core/real_tensors.hpp"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

namespace oldflame::ops {
namespace {

Refusal refuse_other_shapes(const Tensor& like, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr && tensor->extent != like.extent) {
      return refuse(name, *tensor, "have the shape of " + describe(like));
    }
  }
  return {};
}

}  // namespace

Refusal refuse_span(const Tensor& tensor) {
  int64_t span = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.stride[axis] < 0) return refuse("tensor", tensor, "have no negative stride");
    span += std::max<int64_t>(tensor.extent[axis] - 1, 0) * tensor.stride[axis];
  }
  // Threads past the end of a line still count on.
  constexpr int64_t kMargin = 1 << 16;
  return refuse_if_too_many(std::max(span / element_bytes(tensor), tensor.elements()) + kMargin);
}

Refusal refuse_unless_like(const Tensor& like, std::string_view name, const Tensor& tensor) {
  if (like.type != DType::kF64) return refuse_unless_float(name, tensor);
  if (tensor.type == DType::kF64) return {};
  return refuse(name, tensor, "be F64 to go with " + describe(like));
}

Refusal refuse_types(const Tensor& like, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor == nullptr) continue;
    if (auto no = refuse_unless_like(like, name, *tensor)) return no;
    if (auto no = refuse_span(*tensor)) return no;
  }
  return {};
}

Refusal refuse_shapes(const Tensor& like, NamedTensors roles) {
  if (auto no = refuse_other_shapes(like, roles)) return no;
  return refuse_types(like, roles);
}

Refusal refuse_lines(const Tensor& like, int axis, NamedTensors roles) {
  if (auto no = refuse_other_shapes(like, roles)) return no;
  for (const auto& [name, tensor] : roles) {
    if (tensor == nullptr) continue;
    if (auto no = refuse_unless_like(like, name, *tensor)) return no;
    Tensor line = *tensor;
    line.extent = Tensor().extent;
    line.extent[axis] = like.extent[axis];
    if (auto no = refuse_span(line)) return no;
  }
  return refuse_if_too_many(like.slice(axis, 0, 1).elements());
}

Refusal refuse_vectors(const Tensor& like, int64_t count, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr &&
        (tensor->elements() != count || (count > 0 && !tensor->is_contiguous()))) {
      return refuse(name, *tensor, "be " + std::to_string(count) + " contiguous elements");
    }
  }
  return refuse_types(like, roles);
}

std::optional<Tensor> part_of(const std::optional<Tensor>& vector, int64_t first, int64_t count) {
  if (!vector) return {};
  return Tensor::contiguous(vector->data + first * element_bytes(*vector), vector->type, {count});
}

bool is_in_fours(const Tensor& tensor, int axis) {
  const Tensor rows = tensor.transposed(0, axis);
  return is_float(rows.type) && rows.extent[0] % 4 == 0 && rows.has_contiguous_rows() &&
         rows.rows_aligned_to(4 * static_cast<int>(element_bytes(rows)));
}

bool is_in_fours(const std::optional<Tensor>& vector) {
  return !vector || is_in_fours(*part_of(vector, 0, vector->elements()));
}

Teams plan_teams(int64_t items, int64_t share, int64_t abreast, int most_threads) {
  const auto power = [](int64_t n, int64_t most) {
    return std::bit_ceil<uint64_t>(std::clamp<int64_t>(n, 1, most));
  };
  const uint64_t width = power(abreast, 32);
  uint64_t lanes = power(divide_up(items, share), most_threads / static_cast<int64_t>(width));
  // Eight lanes use whole sectors.
  if (width == 1) lanes = std::max(lanes, power(items, 8));
  return {{static_cast<uint32_t>(std::countr_zero(width)),
           static_cast<uint32_t>(std::countr_zero(lanes))},
          std::max(static_cast<int>(lanes * width), 128)};
}

Grid grid_of_teams(const Teams& teams, int64_t blocks, const Tensor& tensor) {
  const auto elements = static_cast<double>(tensor.elements());
  const auto threads = static_cast<double>(blocks * teams.threads);
  return {blocks, teams.threads,
          elements * (tensor.type == DType::kF64 ? 1500 : 60) + 300 * threads,
          elements * 6 * static_cast<double>(element_bytes(tensor))};
}

Tensor as_volume(const Tensor& tensor, int axes) {
  return tensor.transposed(axes + 1, 4).transposed(axes, 3);
}

Refusal refuse_images(const Tensor& like, int axes, NamedTensors roles) {
  if (axes < 1 || axes > kernels::kImageAxes) return "an image has one to three axes";
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr &&
        (tensor->rank() > axes + 2 || tensor->extent[axes] != like.extent[axes] ||
         tensor->extent[axes + 1] != like.extent[axes + 1])) {
      return refuse(name, *tensor, "end with the channels and batches of " + describe(like));
    }
  }
  return refuse_types(like, roles);
}

void merge_batches(std::initializer_list<Tensor*> volumes) {
  for (const Tensor* volume : volumes) {
    const int64_t channels = volume->extent[3];
    if (channels % kernels::kThreadChannels == 0 || volume->extent[4] == 1) return;
    if (channels > 1 && volume->stride[4] != channels * volume->stride[3]) return;
  }
  for (Tensor* volume : volumes) {
    if (volume->extent[3] == 1) volume->stride[3] = volume->stride[4];
    volume->extent[3] *= std::exchange(volume->extent[4], 1);
  }
}

Image image_of(const Tensor& volume) {
  Image image = {.elements = vector_of(volume),
                 .channel_step = step_of(volume, 3),
                 .batch_step = step_of(volume, 4)};
  for (int axis = 0; axis < kernels::kImageAxes; ++axis) {
    image.extent[axis] = static_cast<uint32_t>(volume.extent[axis]);
    image.step[axis] = step_of(volume, axis);
  }
  return image;
}

PixelWalk walk_over(const Tensor& volume, int thread_channels) {
  const Extents& n = volume.extent;
  const int64_t spacing = divide_up(n[3], thread_channels);
  const bool channels_lead = step_of(volume, 3) == 1;
  return {.lead = Divisor::of(channels_lead ? spacing : 1),
          .extent = {Divisor::of(n[0]), Divisor::of(n[1]), Divisor::of(n[2])},
          .trail = Divisor::of(channels_lead ? 1 : spacing),
          .spacing = static_cast<uint32_t>(spacing),
          .channels = static_cast<uint32_t>(n[3]),
          .threads = static_cast<uint32_t>(n[0] * n[1] * n[2] * spacing * n[4])};
}

Grid grid_of_pixels(const PixelWalk& walk, double taps) {
  constexpr int kThreads = kernels::kImageThreads;
  return {divide_up(walk.threads, kThreads), kThreads, walk.threads * (600 + 200 * taps),
          walk.threads * 64 * (1 + taps)};
}

void clear(Context& context, const Tensor& tensor) {
  if (tensor.elements() == 0) return;
  context.stream().fill(tensor.data, 0, tensor.elements() * element_bytes(tensor));
}

}  // namespace oldflame::ops
