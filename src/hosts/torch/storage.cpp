#include "torch/storage.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <c10/core/DeviceGuard.h>

#include "torch/allocator.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

constexpr c10::DispatchKeySet kTensorKeys(c10::DispatchKey::PrivateUse1);

c10::Device place_of_new(std::optional<at::Device> device, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  return device.value_or(c10::Device(kDeviceType));
}

// torch.use_deterministic_algorithms() promises NaN, or the greatest integer, in new memory.
void fill_if_deterministic(const at::Tensor& like, size_t first_byte = 0) {
  const at::Context& context = at::globalContext();
  if (!context.deterministicAlgorithms() || !context.deterministicFillUninitializedMemory()) return;
  const auto first = static_cast<int64_t>(first_byte / like.itemsize());
  const auto count = static_cast<int64_t>(like.storage().nbytes() / like.itemsize()) - first;
  if (count <= 0) return;
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const at::Tensor fresh = like.as_strided({count}, {1}, first);
  // The CPU's allocation has filled itself.
  const at::Tensor element = at::empty({}, like.options().device(at::kCPU));
  if (!like.is_complex()) {
    fresh.fill_(element);
    return;
  }
  at::real(fresh).fill_(at::real(element));
  at::imag(fresh).fill_(at::imag(element));
}

at::Tensor make_empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                      std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                      std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(place_of_new(device, pinned));
  at::Tensor made = at::detail::empty_generic(sizes, &card_allocator(), kTensorKeys,
                                              c10::dtype_or_default(type), format);
  fill_if_deterministic(made);
  return made;
}

at::Tensor make_empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                              std::optional<at::ScalarType> type,
                              std::optional<at::Layout> /*layout*/,
                              std::optional<at::Device> device, std::optional<bool> pinned) {
  const c10::DeviceGuard guard(place_of_new(device, pinned));
  at::Tensor made = at::detail::empty_strided_generic(sizes, strides, &card_allocator(),
                                                      kTensorKeys, c10::dtype_or_default(type));
  fill_if_deterministic(made);
  return made;
}

// The storage grows first, so that running out of memory leaves the tensor as it was.
void lay_out(const at::Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(),
                                                                        self.storage_offset())
                           : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(),
                                                              self.storage_offset());
  if (c10::multiply_integers(sizes) > 0 && bytes > self.storage().nbytes()) {
    resize_storage(self.storage(), bytes);
  }
  if (strides.empty()) return self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

const at::Tensor& resize_tensor(const at::Tensor& self, at::IntArrayRef sizes,
                                std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format ", *format);
  const size_t old_bytes = self.storage().nbytes();
  if (self.sizes() != sizes || old_bytes == 0) lay_out(self, sizes, {});
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  fill_if_deterministic(self, old_bytes);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the schema asks for it
}

at::Tensor& set_storage(at::Tensor& self, at::Storage storage, int64_t offset,
                        at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  lay_out(self, sizes, strides);
  return self;
}

at::Tensor& set_nothing(at::Tensor& self) {
  return set_storage(self, at::empty({0}, self.options()).storage(), 0, {0}, {});
}

void record_stream(at::Tensor& self, c10::Stream stream) {
  card_allocator().recordStream(self.storage().data_ptr(), stream);
}

at::Tensor make_zeros(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                      std::optional<at::Layout> layout, std::optional<at::Device> device,
                      std::optional<bool> pinned) {
  return at::zeros(sizes, type, layout, device, pinned);
}

// PyTorch's own answer is no for a plug-in's device, and Module.to would then replace parameters
// that an optimiser, or a second layer, still holds.
bool can_take_data_of(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) &&
           (tensor.is_cpu() || tensor.is_privateuseone());
  };
  return (is_plain(self) && is_plain(from)) || self.key_set() == from.key_set();
}

}  // namespace

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr data = card_allocator().allocate(bytes);
  card_allocator().copy_data(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

OLDFLAME_REGISTER(storage_operators) {
  torch::Library& aten = library_for("aten");
  aten.impl("empty.memory_format", TORCH_FN(make_empty));
  aten.impl("empty_strided", TORCH_FN(make_empty_strided));
  aten.impl("_efficientzerotensor", TORCH_FN(make_zeros));
  aten.impl("resize_", TORCH_FN(resize_tensor));
  aten.impl("record_stream", TORCH_FN(record_stream));

  for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
    library_for("aten", key).impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data_of));
  }

  aten.impl("set_", TORCH_FN(set_nothing));
  aten.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  aten.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  aten.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  aten.impl("is_set_to", TORCH_FN(at::native::is_set_to));

  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

}  // namespace oldflame::pytorch
