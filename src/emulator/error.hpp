// The one exception that the entry points turn into a driver result.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "abi/cuda.hpp"

namespace oldflame::emulator {

using cuda::Result;

// An empty message marks a refusal that correct programs provoke too, such as a full card.
class Error : public std::runtime_error {
 public:
  explicit Error(Result code, const std::string& message = {})
      : std::runtime_error(message), code_(code) {}
  [[nodiscard]] Result code() const { return code_; }

 private:
  Result code_;
};

template <typename... Args>
[[noreturn]] void refuse(Result code, fmt::format_string<Args...> text, Args&&... args) {
  throw Error(code, fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void refuse_ptx(int line, fmt::format_string<Args...> text, Args&&... args) {
  refuse(Result::kInvalidPtx, "PTX line {}: {}", line,
         fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace oldflame::emulator
