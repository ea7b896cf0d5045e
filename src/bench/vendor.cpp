#include "bench/vendor.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "bench/vendor_libraries.hpp"

namespace oldflame::bench {
namespace {

constexpr size_t kMostWorkspaceBytes = size_t{1} << 30;
// Of the largest result. This only tells another job from the same one, in any type.
constexpr double kAgreement = 0.02;

// The libraries work on the default stream, where we have no events. A sample is long enough for
// the host's clock.
double seconds_until_idle(const Work& work) {
  OLDFLAME_DRIVER_CALL(cuCtxSynchronize);
  const auto start = std::chrono::steady_clock::now();
  work();
  OLDFLAME_DRIVER_CALL(cuCtxSynchronize);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

bool agree(const selftest::Values& ours, const selftest::Values& theirs) {
  const double largest = std::max(std::ranges::max(ours), -std::ranges::min(ours));
  return std::ranges::equal(
      ours, theirs, [&](double a, double b) { return std::abs(a - b) <= kAgreement * largest; });
}

// Of the fastest way that gives the values which `out` holds.
double fastest_seconds(Store& store, const Tensor& out, const std::vector<Work>& ways,
                       const Schedule& schedule) {
  const selftest::Values ours = store.lab().values_of(out);
  std::string problem = "none of its algorithms takes this case";
  std::vector<std::pair<double, const Work*>> tried;
  for (const Work& way : ways) {
    store.context().stream().fill(out.data, 0xFF, plain_bytes(out));
    try {
      seconds_until_idle(way);
      if (!agree(ours, store.lab().values_of(out))) {
        throw std::runtime_error("its result differs from ours");
      }
      tried.emplace_back(seconds_until_idle(way), &way);
    } catch (const std::runtime_error& error) {
      problem = error.what();
    }
  }
  if (tried.empty()) throw std::runtime_error(problem);
  return time_work(seconds_until_idle, schedule, *std::ranges::min(tried).second).seconds;
}

}  // namespace

Symbols open_installed(const std::string& file) {
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return {};
  return [library](const char* name) { return dlsym(library, name); };
}

Vendor::Vendor(ops::Context& context, Opener open) : context_(context), open_(std::move(open)) {}

Vendor::~Vendor() {
  if (!cublas_ && !cudnn_) return;
  // If the context is lost, so is all that they held.
  const cuda::Api& api = driver::api();
  cuda::Context own = context_.device().context();
  const bool pushed = api.cuCtxPushCurrent_v2(own) == cuda::Result::kSuccess;
  cublas_.reset();
  cudnn_.reset();
  if (pushed) api.cuCtxPopCurrent_v2(&own);
}

std::optional<VendorTiming> Vendor::time(Store& store, const Workload& workload,
                                         const Schedule& schedule) {
  const ops::Step& step = workload.turns.front().front();
  const bool is_gemm = std::holds_alternative<ops::Gemm>(step);
  if (!open_ || !(is_gemm || std::holds_alternative<ops::Convolution>(step) ||
                  std::holds_alternative<ops::ConvolutionBackwardFilter>(step))) {
    return {};
  }
  const driver::ContextScope scope(context_.device().context());
  if (is_gemm && !cublas_) cublas_ = std::make_unique<Cublas>(open_);
  if (!is_gemm && !cudnn_) cudnn_ = std::make_unique<Cudnn>(open_);
  if (!(is_gemm ? cublas_->is_installed() : cudnn_->is_installed())) return {};

  VendorTiming timing = {is_gemm ? "cuBLAS" : "cuDNN"};
  const Tensor out = selftest::output_of(step);
  try {
    if (is_gemm) {
      const Work all_turns = [&] {
        for (const auto& turn : workload.turns)
          cublas_->multiply(std::get<ops::Gemm>(turn.front()));
      };
      timing.seconds = fastest_seconds(store, out, {all_turns}, schedule) /
                       static_cast<double>(workload.turns.size());
    } else {
      const runtime::Buffer workspace(
          context_.stream(), std::min(kMostWorkspaceBytes, context_.device().free_bytes() / 2),
          runtime::Reuse::kNever);
      timing.seconds = fastest_seconds(store, out, cudnn_->algorithms(step, workspace), schedule);
    }
  } catch (const std::runtime_error& error) {
    timing.problem = error.what();
  }
  return timing;
}

}  // namespace oldflame::bench
