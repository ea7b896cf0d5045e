// The ggml libraries that the host has loaded.
#pragma once

#include <string>
#include <string_view>

namespace oldflame::ggml {

inline constexpr std::string_view kCoreLibrary = "libggml-base.so";
inline constexpr std::string_view kRegistryLibrary = "libggml.so";

// Loads nothing. A library or symbol that is absent throws std::runtime_error.
class HostLibrary {
 public:
  // Finds the library with this name, whichever major version follows it.
  explicit HostLibrary(std::string_view name);

  bool has(const char* symbol) const;

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  template <typename Function>
  void bind(const char* symbol, Function*& function) const {
    function = find<Function>(symbol);
  }

 private:
  void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;  // never closed, since we keep its functions
};

}  // namespace oldflame::ggml
