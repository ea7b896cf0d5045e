// Checks the kernels against CPU references on the present card.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/device.hpp"

namespace oldflame::selftest {

struct Result {
  std::string name;     // "matmul Q4_0 512x40x1"
  bool passed = false;  // kernels ran, and no error exceeds its tolerance
  double error = 0;     // the worst error as a share of its tolerance
  int64_t launches = 0;
  std::string problem;  // why it failed
};

// Which checks to run. A check of kQuick is part of every run, and one of kFull only of a full run.
enum class Scope {
  kGgml,     // one of each kind of kernel that ggml's hosts use
  kTensors,  // the same for PyTorch and ONNX Runtime
  kQuick,    // both
  kFull,     // every kernel; the last result fails if one was never launched
};

// `progress` hears of each result as it comes. An error from the card is a failed result, but a
// full card throws runtime::OutOfMemory.
std::vector<Result> run(runtime::Device& device, Scope scope,
                        const std::function<void(const Result&)>& progress = {});

// Runs the checks, unless this card, driver and build have passed them before and `again` is false.
// A pass is remembered in the user's cache folder. Its launches are not counted. Throws
// std::runtime_error, with the remedy, if the card gives wrong results.
void check_once(runtime::Device& device, Scope scope, bool again);

// check_once() as OLDFLAME_SELF_CHECK asks: by default, for real cards only. A card that has
// failed is not checked again: each later call throws the same error.
void check_before_first_use(runtime::Device& device, Scope scope);

}  // namespace oldflame::selftest
