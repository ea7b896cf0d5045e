// Operators that PyTorch does not have, under torch.ops.oldflame.
#pragma once

#include "torch/native.hpp"

namespace oldflame::pytorch {

inline torch::Library& own_library() {
  static auto& library =
      *new torch::Library(torch::Library::FRAGMENT, "oldflame", std::nullopt, __FILE__, __LINE__);
  return library;
}

// Defines one, and gives it a kernel for our device as native() does.
template <typename Function>
void define_native(const char* schema, Function function) {
  own_library().def(schema);
  native("oldflame::" + std::string(schema, std::string_view(schema).find('(')), function);
}

}  // namespace oldflame::pytorch
