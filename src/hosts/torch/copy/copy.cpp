// Copies within a card, between cards, and to and from the host.
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <c10/core/DeviceGuard.h>

#include "ops/copy/copy.hpp"
#include "runtime/stats.hpp"
#include "torch/complex.hpp"
#include "torch/copy/float8.hpp"
#include "torch/fallback.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"
#include "torch/pinned.hpp"

namespace oldflame::pytorch {
namespace {

runtime::DevicePtr card_address(const at::Tensor& tensor) {
  return reinterpret_cast<runtime::DevicePtr>(tensor.const_data_ptr());
}

bool is_same_dense_layout(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          (a.strides() == b.strides() && a.is_non_overlapping_and_dense()));
}

void upload_bytes(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  Queue& queue = current_queue(to.device().index());
  const void* const source = from.const_data_ptr();
  if (Graph* const graph = graph_of(queue)) {
    const at::Tensor pinned = graph->upload_source(from, non_blocking);
    return queue.stream().upload(card_address(to), pinned.const_data_ptr(), to.nbytes());
  }
  if (is_pinned(source)) {
    queue.stream().upload(card_address(to), source, to.nbytes());
    return non_blocking ? hold_pinned(source, queue) : queue.stream().synchronize();
  }
  {
    const std::scoped_lock lock(queue.mutex);
    queue.uploads.upload(card_address(to), source, to.nbytes());
  }
  // The bytes have been taken, so only another stream could tell that they are still on their way.
  if (!non_blocking && card(to.device().index()).has_side_streams()) queue.stream().synchronize();
}

void download_bytes(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  Queue& queue = current_queue(from.device().index());
  void* const target = to.mutable_data_ptr();
  if (Graph* const graph = graph_of(queue)) graph->keep_download_target(to, non_blocking);
  const bool waits = !non_blocking || !is_pinned(target);
  if (waits) fetch_late_reports(queue);
  queue.stream().download(target, card_address(from), to.nbytes());
  if (!waits) return hold_pinned(target, queue);
  queue.stream().synchronize();
  runtime::flush_stats_if_due();
  raise_late_failure();
}

void send_bytes(const at::Tensor& to, const at::Tensor& from) {
  Queue& source = current_queue(from.device().index());
  Queue& target = current_queue(to.device().index());
  for (Graph* const graph : {graph_of(source), graph_of(target)}) {
    if (graph != nullptr) graph->refuse("copying between cards", "Capture a graph for each card.");
  }
  const std::scoped_lock lock(source.mutex, target.mutex);
  try {
    source.links
        .try_emplace(&target, source.stream(), source.context.scratch(), target.stream(),
                     target.context.scratch())
        .first->second.copy(card_address(to), card_address(from), to.nbytes());
  } catch (const runtime::OutOfMemory& error) {
    out_of_memory(error.what());
  }
}

void copy_between_devices(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (is_same_dense_layout(to, from)) {
    if (from.is_cpu()) return upload_bytes(to, from, non_blocking);
    return to.is_cpu() ? download_bytes(to, from, non_blocking) : send_bytes(to, from);
  }
  // Offloaded 8-bit weights cross the bus as they are.
  if (!to.is_cpu() && from.itemsize() < to.itemsize() &&
      is_float8_cast(to.scalar_type(), from.scalar_type())) {
    const at::Tensor codes = at::empty_like(to, to.options().dtype(from.dtype()));
    copy_between_devices(codes, from, non_blocking);
    cast_float8(to, codes);
    const c10::DeviceIndex index = to.device().index();
    if (!non_blocking && card(index).has_side_streams() && current_graph(index) == nullptr) {
      current_queue(index).stream().synchronize();
    }
    return;
  }
  // The source's side converts and arranges, unless only the host can.
  const bool host_converts =
      to.is_cpu() && !(type_of(to.scalar_type()) && type_of(from.scalar_type()));
  const at::ScalarType type = (host_converts ? from : to).scalar_type();
  const bool direct = to.is_non_overlapping_and_dense() && type == to.scalar_type();
  const at::Tensor landing = direct ? to : at::empty(to.sizes(), to.options().dtype(type));
  const at::Tensor staged = is_same_dense_layout(landing, from)
                                ? from
                                : at::empty_like(landing, from.options().dtype(type)).copy_(from);
  copy_between_devices(landing, staged, non_blocking && direct);
  if (!direct) to.copy_(landing);
}

// The iterator has put the dimensions in the order of the target's memory, and merged them.
void copy_elements(at::TensorIteratorBase& iterator, ops::DType to, ops::DType from) {
  if (iterator.ndim() > ops::kMaxRank) {
    const int outermost = iterator.ndim() - 1;
    copy_elements(*iterator.split(outermost), to, from);
    return copy_elements(iterator, to, from);
  }
  const auto operand = [&](int index, ops::DType type) {
    ops::Tensor view = ops::Tensor::contiguous(
        reinterpret_cast<ops::DevicePtr>(iterator.data_ptr(index)), type, {});
    std::ranges::copy(iterator.shape(), view.extent.begin());
    std::ranges::copy(iterator.strides(index), view.stride.begin());
    return view;
  };
  run(ops::Copy{operand(0, to), operand(1, from)});
}

ops::DType integers_of(size_t bytes) {
  using ops::DType;
  return bytes == 1   ? DType::kU8
         : bytes == 2 ? DType::kI16
         : bytes == 4 ? DType::kI32
                      : DType::kI64;
}

void copy_within_card(const at::Tensor& to, const at::Tensor& from) {
  if (to.is_complex() && from.is_complex()) {
    return copy_within_card(at::view_as_real(to), at::view_as_real(from));
  }
  if (to.is_complex()) {
    at::imag(to).zero_();
    return copy_within_card(at::real(to), from);
  }
  if (from.is_complex()) {
    if (to.scalar_type() == at::kBool) return copy_within_card(to, at::view_as_real(from).any(-1));
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
    return copy_within_card(to, at::real(from));
  }
  if (is_float8_cast(to.scalar_type(), from.scalar_type())) return cast_float8(to, from);
  std::optional<ops::DType> to_type = type_of(to.scalar_type());
  std::optional<ops::DType> from_type = type_of(from.scalar_type());
  if (!to_type && to.dtype() == from.dtype()) to_type = from_type = integers_of(to.itemsize());
  if (!to_type || !from_type) {
    note_fallback("aten::copy_",
                  c10::str("there is no kernel from ", from.dtype(), " to ", to.dtype()));
    return copy_between_devices(to, from.cpu(), /*non_blocking=*/false);
  }
  at::TensorIterator iterator = at::TensorIteratorConfig()
                                    .add_output(to)
                                    .add_const_input(from)
                                    .resize_outputs(false)
                                    .check_all_same_dtype(false)
                                    .build();
  const c10::DeviceGuard guard(to.device());
  copy_elements(iterator, *to_type, *from_type);
}

at::Tensor& copy_tensor(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  if (source._is_zerotensor()) return self.zero_();
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  const auto reachable = [](const at::Tensor& t) { return t.is_cpu() || t.is_privateuseone(); };
  if (!reachable(self) || !reachable(source)) return self.copy_(source.cpu());
  if (self.is_same(source)) return self;

  const at::Tensor to = as_stored(self);
  const at::Tensor from =
      source.sizes() == self.sizes() ? as_stored(source) : as_stored(source).expand(self.sizes());
  if (self.numel() == 0) return self;
  at::assert_no_internal_overlap(to);
  const bool conjugate = to.is_complex() && self.is_conj() != source.is_conj();
  const bool negate = self.is_neg() != source.is_neg();
  if (to.device() == from.device()) {
    copy_within_card(to, from);
  } else {
    copy_between_devices(to, from, non_blocking && !conjugate && !negate);
  }
  if (conjugate) at::imag(to).neg_();
  if (negate) (to.is_complex() ? at::view_as_real(to) : to).neg_();
  return self;
}

// The fallback's way back to the card.
at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) to.resize_(from.sizes());
  return to.copy_(from);
}

at::Scalar read_scalar(const at::Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  return at::_local_scalar_dense(self.as_strided({}, {}).cpu());
}

OLDFLAME_REGISTER(copy_operators) {
  torch::Library& aten = library_for("aten");
  aten.impl("copy_", TORCH_FN(copy_tensor));
  aten.impl("_copy_from_and_resize", TORCH_FN(copy_and_resize));
  aten.impl("_local_scalar_dense", TORCH_FN(read_scalar));
}

}  // namespace
}  // namespace oldflame::pytorch
