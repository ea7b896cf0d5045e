#include "bench/store.hpp"

#include <algorithm>

#include "kernels/qgemm/formats/packed.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/packing.hpp"

namespace oldflame::bench {
namespace {

constexpr int64_t kAlignment = 256;

}  // namespace

int64_t plain_bytes(const Tensor& tensor) { return tensor.rows() * tensor.row_bytes(); }

int64_t stored_bytes(const Tensor& tensor) {
  return tensor.packed ? static_cast<int64_t>(ops::packed_bytes(tensor)) : plain_bytes(tensor);
}

Tensor Store::random(DType type, Shape shape, double magnitude) {
  return copies(1, type, shape, magnitude).front();
}

std::vector<Tensor> Store::copies(int64_t count, DType type, Shape shape, double magnitude) {
  Tensor tensor = Tensor::contiguous(0, type, shape);
  tensor.packed = ops::is_packable(tensor);
  const int64_t bytes = stored_bytes(tensor);
  const int64_t stride = ops::round_up(bytes, kAlignment);
  runtime::Stream& stream = context().stream();
  tensor.data = buffers_.emplace_back(stream, count * stride, runtime::Reuse::kNever).address();

  const Tensor& pattern = pattern_for(tensor, magnitude);
  const int64_t filled = std::min(bytes, stored_bytes(pattern));
  stream.copy(tensor.data, pattern.data, filled);
  repeat(tensor.data, filled, bytes);
  stream.fill(tensor.data + bytes, 0, stride - bytes);
  repeat(tensor.data, stride, count * stride);

  std::vector<Tensor> all;
  for (; std::ssize(all) < count; tensor.data += stride) all.push_back(tensor);
  return all;
}

// A slice is the fewest rows whose packed bytes stand alone, and so may be repeated.
const Tensor& Store::pattern_for(const Tensor& tensor, double magnitude) {
  const std::tuple key(tensor.type, tensor.extent[0], tensor.packed, magnitude);
  if (const auto found = patterns_.find(key); found != patterns_.end()) return found->second;

  Tensor pattern = lab_.blank(tensor.type, {tensor.extent[0], kernels::kSliceRows});
  const selftest::Bytes bytes =
      selftest::random_bytes(tensor.type, pattern.elements(), magnitude, lab_.random());
  context().stream().upload(pattern.data, bytes.data(), bytes.size());
  context().stream().synchronize();
  if (tensor.packed) ops::pack_weights(context(), pattern);
  return patterns_.emplace(key, pattern).first->second;
}

void Store::repeat(ops::DevicePtr start, int64_t filled, int64_t bytes) {
  for (; filled < bytes; filled *= 2) {
    context().stream().copy(start + filled, start, std::min(filled, bytes - filled));
  }
}

}  // namespace oldflame::bench
