// Which tensors of one buffer are packed for the matrix kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "ops/core/context.hpp"
#include "ops/core/tensor.hpp"

namespace oldflame::ggml {

// Hosts upload weights in pieces of any size and may read them back or view them, so a tensor is
// packed at its first GEMM and unpacked whenever anything else needs it. Tensors are known by
// their addresses, since the host may discard its descriptions. Used under the card's lock.
class PackedWeights {
 public:
  PackedWeights() = default;
  PackedWeights(const PackedWeights&) = delete;
  PackedWeights& operator=(const PackedWeights&) = delete;
  ~PackedWeights();

  // Changes whenever any tensor in the process may have changed its layout.
  static uint64_t generation();

  // Notes packable weights that have ops::packed_bytes() of room.
  void add(const ops::Tensor& weights);
  // Unpacks and forgets whatever overlaps a range that the host has given another use.
  void remove(ops::Context& context, ops::DevicePtr address, size_t bytes);

  // If `weights` is the whole of a noted tensor, sets its `packed` member and returns true. With
  // `may_pack`, it first packs the tensor unless a graph needs it plain.
  bool resolve(ops::Context& context, ops::Tensor& weights, bool may_pack);

  enum class Until {
    kNextProduct,
    kRemoved,  // a graph needs it plain, and would have it unpacked again on every run
  };
  void unpack(ops::Context& context, ops::DevicePtr address, size_t bytes, Until until);

  // The buffer is about to be overwritten whole.
  void assume_plain();

 private:
  struct Entry {
    ops::Tensor weights;
    bool stays_plain = false;
  };
  Entry* find_whole(const ops::Tensor& weights);

  std::map<ops::DevicePtr, Entry> entries_;  // by the address past their room
};

}  // namespace oldflame::ggml
