#include "torch/graphs/results.hpp"

#include <ATen/ATen.h>

#include <map>

namespace oldflame::pytorch {

std::vector<at::Tensor> in_other_storages(
    at::TensorList tensors, const std::function<c10::Storage(const at::Tensor&)>& replace) {
  std::map<const c10::StorageImpl*, c10::Storage> replacements;
  std::vector<at::Tensor> moved;
  moved.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    c10::Storage& storage = replacements[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = replace(tensor);
    const at::Tensor& made = moved.emplace_back(at::empty({0}, tensor.options()));
    c10::TensorImpl& layout = *made.unsafeGetTensorImpl();
    layout.set_storage_keep_dtype(storage);
    layout.set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    layout._set_conj(tensor.is_conj());
    layout._set_neg(tensor.is_neg());
  }
  return moved;
}

std::vector<at::Tensor> copy_results(at::TensorList results) {
  std::map<at::ScalarType, std::pair<std::vector<at::Tensor>, std::vector<at::Tensor>>> lists;
  std::vector<at::Tensor> copies = in_other_storages(results, [&](const at::Tensor& result) {
    const bool whole = result.storage().nbytes() % result.itemsize() == 0;
    const at::ScalarType type = whole ? result.scalar_type() : at::kByte;
    auto& [targets, sources] = lists[type];
    sources.push_back(at::empty({0}, result.options().dtype(type)).set_(result.storage()));
    return targets.emplace_back(at::empty_like(sources.back())).storage();
  });
  for (const auto& [type, list] : lists) at::_foreach_copy_(list.first, list.second);
  return copies;
}

}  // namespace oldflame::pytorch
