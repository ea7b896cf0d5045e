#include "ops/conv/channels_last.hpp"

#include <algorithm>
#include <variant>

#include "ops/copy/copy.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/scratch_loan.hpp"
#include "ops/gemm/plan.hpp"

namespace oldflame::ops::gemm {
namespace channels_last {
namespace {

// Estimated: what a copy reads and writes in a clock, for each multiprocessor of a P100 or V100.
constexpr double kCopyBytesPerClock = 6;

// Contiguous but for its channels, which vary fastest.
Tensor laid_at(DevicePtr address, Tensor tensor, int channels) {
  tensor.data = address;
  int64_t stride = tensor.stride[channels] = 2;
  stride *= tensor.extent[channels];
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (axis == channels) continue;
    tensor.stride[axis] = stride;
    stride *= tensor.extent[axis];
  }
  return tensor;
}

// The bytes that its copy takes, or 0 if it needs none.
int64_t copy_bytes(const Tensor& tensor, int channels) {
  bool suits = tensor.data % 16 == 0 && tensor.stride[channels] == 2;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    suits = suits && (axis == channels || stride_of(tensor, axis) % 16 == 0);
  }
  return suits ? 0 : 2 * tensor.elements();
}

// Copies and products, which are weighed before any of them runs.
class Job {
 public:
  Job(Context& context, int channels) : context_(context), loan_(context), channels_(channels) {}

  int64_t room() const { return loan_.room_for(1); }

  // What stands for the tensor from now on, `offset` bytes into the loan if it is a copy.
  Tensor suited(const Tensor& tensor, int64_t offset) {
    const int64_t bytes = copy_bytes(tensor, channels_);
    if (bytes == 0) return tensor;
    const Tensor copy = laid_at(loan_.tensor(tensor.type, tensor, offset).data, tensor, channels_);
    steps_.emplace_back(Copy{copy, tensor});
    clocks_ += kLaunchClocks + 2 * bytes / (kCopyBytesPerClock * context_.info().multiprocessors);
    return copy;
  }

  void add(const std::vector<ImplicitGemm>& products) {
    steps_.insert(steps_.end(), products.begin(), products.end());
    clocks_ += clocks_of_all(context_, products);
  }

  bool run_if_under(double clocks) {
    if (clocks_ >= clocks) return false;
    for (const auto& step : steps_) {
      if (const Copy* copy = std::get_if<Copy>(&step)) {
        run(context_, *copy);
      } else {
        run_implicit_gemm(context_, std::get<ImplicitGemm>(step));
      }
    }
    return true;
  }

  static double clocks_of_all(const Context& context, std::span<const ImplicitGemm> products) {
    double clocks = 0;
    for (const ImplicitGemm& c : products) clocks += kLaunchClocks + clocks_of(context, c);
    return clocks;
  }

 private:
  Context& context_;
  ScratchLoan loan_;
  int channels_;
  std::vector<std::variant<Copy, ImplicitGemm>> steps_;
  double clocks_ = 0;
};

bool applies(const Context& context, const Method& method, const Tensor& first,
             const Tensor& second, int channels) {
  const int target = context.info().target;
  const bool has_kernels = (first.type == DType::kF16 || first.type == DType::kBF16) &&
                           (target >= 70 || (target == 60 && method.fp16_accumulation));
  return has_kernels && (method.kind == Method::kFastest || method.kind == Method::kAnyHalves) &&
         first.elements() > 0 && second.elements() > 0 && first.extent[channels] % 8 == 0 &&
         second.extent[channels] % 8 == 0 &&
         copy_bytes(first, channels) + copy_bytes(second, channels) > 0;
}

double clocks_to_beat(const Context& context, std::span<const ImplicitGemm> direct) {
  if (direct[0].method.kind == Method::kAnyHalves) return HUGE_VAL;
  return Job::clocks_of_all(context, direct);
}

}  // namespace
}  // namespace channels_last

bool try_channels_last(Context& context, const Convolution& op,
                       std::span<const ImplicitGemm> direct) {
  using namespace channels_last;
  const int channels = op.sliding.axes;
  const int batches = channels + 1;
  if (!channels_last::applies(context, op.method, op.in, op.weights, channels)) return false;
  const double clocks = clocks_to_beat(context, direct);
  channels_last::Job job(context, channels);

  // The weights are copied once, and the images as many at a time as fit beside them.
  const int64_t images = op.in.extent[batches];
  const int64_t weights_bytes = copy_bytes(op.weights, channels);
  const int64_t image_bytes = copy_bytes(op.in, channels) / images;
  if (weights_bytes + image_bytes > job.room()) return false;
  const int64_t most = image_bytes == 0 ? images : (job.room() - weights_bytes) / image_bytes;
  const int64_t each = divide_up(images, divide_up(images, most));
  Convolution part = op;
  part.weights = job.suited(op.weights, 0);
  for (int64_t first = 0; first < images; first += each) {
    const int64_t count = std::min(each, images - first);
    part.in = job.suited(op.in.slice(batches, first, count), weights_bytes);
    part.out = op.out.slice(batches, first, count);
    if (op.residual && op.residual->extent[batches] > 1) {
      part.residual = op.residual->slice(batches, first, count);
    }
    job.add(implicit_gemms(part));
  }
  return job.run_if_under(clocks);
}

// The images are the depth here, so all must fit at once: a sum in pieces would be rounded twice.
bool try_channels_last(Context& context, const ConvolutionBackwardFilter& op,
                       std::span<const ImplicitGemm> direct) {
  using namespace channels_last;
  const int channels = op.sliding.axes;
  if (!channels_last::applies(context, op.method, op.elements, op.places, channels) ||
      op.out.elements() == 0 || op.out.extent[channels] % 8 != 0) {
    return false;
  }
  const double clocks = clocks_to_beat(context, direct);
  channels_last::Job job(context, channels);
  const int64_t elements_bytes = copy_bytes(op.elements, channels);
  if (elements_bytes + copy_bytes(op.places, channels) > job.room()) return false;
  ConvolutionBackwardFilter copied = op;
  copied.elements = job.suited(op.elements, 0);
  copied.places = job.suited(op.places, elements_bytes);
  job.add(implicit_gemms(copied));
  return job.run_if_under(clocks);
}

}  // namespace oldflame::ops::gemm
