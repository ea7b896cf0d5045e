// What the operators that follow indices share. Nothing here checks an index unless it says so.
#pragma once

#include "ops/indexing/gather_scatter.hpp"
#include "torch/tensors.hpp"

namespace oldflame::pytorch {

// The bytes of the value as an element of this type. Raises if it does not fit.
uint64_t element_bits(const at::Scalar& value, at::ScalarType type);

// As index_select chooses them.
ops::Places slices_of(const at::Tensor& table, int64_t dim, const at::Tensor& indices,
                      bool wrap = false);
at::Tensor select_slices(const at::Tensor& table, int64_t dim, const at::Tensor& indices,
                         std::optional<int64_t> ignored = std::nullopt);
// As gather chooses them.
at::Tensor select_elements(const at::Tensor& table, int64_t dim, const at::Tensor& indices);

// Runs it in order if PyTorch asks for determinism, or if it adds whole slices of halves.
void run_scatter(ops::Scatter op);

// The first element that is neither from 0 to size - 1 nor `ignored`. It waits for the card.
std::optional<int64_t> first_bad_index(const at::Tensor& indices, int64_t size,
                                       std::optional<int64_t> ignored = std::nullopt);

// Checking indices before they are used. Each waits for the card, and gives the complaint with the
// first bad index in place of its "{}". In a capture they give nothing, and a replay raises late.
std::optional<std::string> complain_of(std::span<const ops::Index> indices,
                                       const std::function<std::string(size_t which)>& complaint);
std::optional<std::string> complain_of(const at::Tensor& indices, int64_t size,
                                       const std::string& complaint,
                                       std::optional<int64_t> ignored = std::nullopt);
// For the one tensor of indices that these places have.
std::optional<std::string> complain_of(const ops::Places& places, int64_t dim,
                                       std::string_view prefix = "");

// PyTorch's complaint.
std::string out_of_bounds(int64_t dim, int64_t size);

// While one lives, this thread's indices come from our own kernels, and need no check.
class TrustedIndices {
 public:
  TrustedIndices();
  TrustedIndices(const TrustedIndices&) = delete;
  TrustedIndices& operator=(const TrustedIndices&) = delete;
  ~TrustedIndices();

  static bool apply();
};

// Raises IndexError, in PyTorch's words after `prefix`, if an index is out of range.
void check_indices(const ops::Places& places, int64_t dim, std::string_view prefix = "");

// Where the nonzero elements lie in the flattened tensor. It waits for the card.
at::Tensor flat_nonzero(const at::Tensor& tensor);

}  // namespace oldflame::pytorch
