// Asking the emulator that this process has loaded what is held of it, or to fail a call.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

#include "abi/cuda.hpp"

namespace oldflame::testing {

template <typename Function>
Function* of_emulator(const char* symbol) {
  void* const emulator = dlopen("liboldflame-emulator.so", RTLD_NOW | RTLD_NOLOAD);
  if (emulator == nullptr) throw std::runtime_error("the emulator is not loaded");
  auto* const function = reinterpret_cast<Function*>(dlsym(emulator, symbol));
  dlclose(emulator);  // the runtime still holds it
  return function;
}

inline cuda::Survey survey() {
  cuda::Survey result{};
  of_emulator<cuda::TakeSurvey>(cuda::kTakeSurveySymbol)(&result);
  return result;
}

inline void fail_as_in(const char* rule) { of_emulator<cuda::Fail>(cuda::kFailSymbol)(rule); }

}  // namespace oldflame::testing
