#include "torch/indexing/gather_scatter.hpp"

#include <cstring>

#include "torch/graphs/graph.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

thread_local int trusting_scopes = 0;

void compose_trusting_indices(const c10::OperatorHandle& op, c10::Stack* stack) {
  const TrustedIndices trusted;
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

at::Tensor as_indices(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kInt ? tensor : tensor.to(at::kLong);
}

std::optional<ops::BadIndex> wait_for_bad_index(std::span<const ops::Index> indices) {
  std::optional<ops::BadIndex> bad;
  with_context([&](ops::Context& context) { bad = find_bad_index(context, indices); });
  return bad;
}

// The first is the gradient of max, topk, sort and their kin.
OLDFLAME_REGISTER(operators_with_own_indices) {
  for (const char* const name :
       {"value_selecting_reduction_backward", "repeat_interleave.self_Tensor"}) {
    for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
      library_for("aten", key)
          .impl(name, torch::CppFunction::makeFromBoxedFunction<&compose_trusting_indices>());
    }
  }
}

}  // namespace

TrustedIndices::TrustedIndices() { ++trusting_scopes; }
TrustedIndices::~TrustedIndices() { --trusting_scopes; }
bool TrustedIndices::apply() { return trusting_scopes > 0; }

std::optional<int64_t> first_bad_index(const at::Tensor& indices, int64_t size,
                                       std::optional<int64_t> ignored) {
  const at::Tensor whole = as_indices(indices);
  const ops::Index index = {.indices = view_of(whole), .size = size, .ignored = ignored};
  const auto bad = wait_for_bad_index({&index, 1});
  return bad ? std::optional(bad->value) : std::nullopt;
}

std::optional<std::string> complain_of(std::span<const ops::Index> indices,
                                       const std::function<std::string(size_t)>& complaint) {
  if (current_graph() == nullptr) {
    const auto bad = wait_for_bad_index(indices);
    return bad ? std::optional(with_value(complaint(bad->which), bad->value)) : std::nullopt;
  }
  for (size_t which = 0; which < indices.size(); ++which) {
    const LateReport report = late_report(complaint(which));
    run(ops::ReportBadIndex{indices[which], report.address, report.check});
  }
  return std::nullopt;
}

std::optional<std::string> complain_of(const at::Tensor& indices, int64_t size,
                                       const std::string& complaint,
                                       std::optional<int64_t> ignored) {
  const at::Tensor whole = as_indices(indices);
  const ops::Index index = {.indices = view_of(whole), .size = size, .ignored = ignored};
  return complain_of({&index, 1}, [&](size_t) { return complaint; });
}

std::optional<std::string> complain_of(const ops::Places& places, int64_t dim,
                                       std::string_view prefix) {
  return complain_of(places.indices, [&](size_t) {
    return c10::str(prefix, out_of_bounds(dim, places.indices[0].size));
  });
}

std::string out_of_bounds(int64_t dim, int64_t size) {
  return c10::str("index {} is out of bounds for dimension ", dim, " with size ", size);
}

void check_indices(const ops::Places& places, int64_t dim, std::string_view prefix) {
  if (TrustedIndices::apply()) return;
  const auto complaint = complain_of(places, dim, prefix);
  TORCH_CHECK_INDEX(!complaint, *complaint);
}

uint64_t element_bits(const at::Scalar& value, at::ScalarType type) {
  if (!type_of(type)) throw Unsupported(c10::str("there is no kernel for ", type));
  const at::Tensor element = at::scalar_tensor(value, at::dtype(type).device(at::kCPU));
  uint64_t bits = 0;
  std::memcpy(&bits, element.const_data_ptr(), element.element_size());
  return bits;
}

ops::Places slices_of(const at::Tensor& table, int64_t dim, const at::Tensor& indices, bool wrap) {
  TORCH_INTERNAL_ASSERT(indices.dim() <= 1);
  return ops::slices_at(view_of(table), axis_of(table, dim), view_of(indices), 1, wrap);
}

at::Tensor select_slices(const at::Tensor& table, int64_t dim, const at::Tensor& indices,
                         std::optional<int64_t> ignored) {
  ops::Places places = slices_of(table, dim, indices);
  places.indices[0].ignored = ignored;
  at::DimVector sizes(table.sizes());
  sizes[dim] = indices.numel();
  at::Tensor out = at::empty(sizes, table.options());
  run(ops::Gather{view_of(out), places});
  return out;
}

at::Tensor select_elements(const at::Tensor& table, int64_t dim, const at::Tensor& indices) {
  at::Tensor out = at::empty(indices.sizes(), table.options());
  run(ops::Gather{view_of(out),
                  ops::elements_at(view_of(table), axis_of(table, dim), view_of(indices), false)});
  return out;
}

void run_scatter(ops::Scatter op) {
  // With fewer elements to each index, the sort would cost more than it saves.
  constexpr int64_t kLeastSlice = 8;
  const ops::DType type = op.to.origin.type;
  const bool rounds =
      is_real(type) && (op.combine == ops::Combine::kAdd || op.combine == ops::Combine::kMultiply);
  const bool slices = std::ranges::all_of(op.to.indices, [&](const ops::Index& index) {
    return index.indices.elements() * kLeastSlice <= op.to.origin.elements();
  });
  op.in_order = at::globalContext().deterministicAlgorithms()
                    ? rounds || op.combine == ops::Combine::kAssign
                    : rounds && slices && kernels::block_size(type).bytes == 2;
  run(op);
}

}  // namespace oldflame::pytorch
