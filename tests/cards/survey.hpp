// Asking the emulator that this process has loaded what is held of it, and how it has been used.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

#include "abi/cuda.hpp"

namespace oldflame::testing {

inline cuda::Survey survey() {
  void* const emulator = dlopen("liboldflame-emulator.so", RTLD_NOW | RTLD_NOLOAD);
  if (emulator == nullptr) throw std::runtime_error("the emulator is not loaded");
  cuda::Survey result{};
  reinterpret_cast<cuda::TakeSurvey*>(dlsym(emulator, cuda::kTakeSurveySymbol))(&result);
  dlclose(emulator);
  return result;
}

}  // namespace oldflame::testing
