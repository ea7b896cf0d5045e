// The one exception that the entry points turn into a driver result.
#pragma once

#include <stdexcept>
#include <string>

#include "abi/cuda.hpp"
#include "emulator/text.hpp"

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
[[noreturn]] void refuse(Result code, fmt::format_string<const Args&...> text,
                         const Args&... args) {
  throw Error(code, text_of(text, args...));
}

template <typename... Args>
[[noreturn]] void refuse_ptx(int line, fmt::format_string<const Args&...> text,
                             const Args&... args) {
  refuse(Result::kInvalidPtx, "PTX line {}: {}", line, text_of(text, args...));
}

}  // namespace oldflame::emulator
