// Handing out the results of a graph, whose own memory the next replay overwrites.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace oldflame::pytorch {

// The same layouts, in what `replace` gives for the first tensor of each storage.
std::vector<at::Tensor> in_other_storages(
    at::TensorList tensors, const std::function<c10::Storage(const at::Tensor&)>& replace);

// Copies that share memory as the originals do, in one launch for each floating-point type.
std::vector<at::Tensor> copy_results(at::TensorList results);

}  // namespace oldflame::pytorch
