#include "bench/vendor_libraries.hpp"

#include <fmt/format.h>

namespace oldflame::bench {
namespace {

constexpr float kOneFactor = 1;
constexpr float kZeroFactor = 0;

void* pointer_to(const Tensor& tensor) { return reinterpret_cast<void*>(tensor.data); }
int extent_of(const Tensor& tensor, int axis) { return static_cast<int>(tensor.extent[axis]); }

// The constants of cublas_api.h and library_types.h.
namespace cublas {
constexpr int kPlain = 0, kTransposed = 1;
constexpr int kDefaultMath = 0, kTensorOpMath = 1;
constexpr int kHalf = 2, kBfloat = 14;
}  // namespace cublas

// Those of cudnn.h.
namespace cudnn {
constexpr int kNchw = 0;
constexpr int kFloat = 0, kHalf = 2, kBfloat = 9;
constexpr int kCrossCorrelation = 1;
constexpr int kTensorOpMath = 1, kFmaMath = 3;

struct Pass {
  const char* name;
  int algorithms;
};
constexpr Pass kForward = {"Forward", 8}, kData = {"BackwardData", 6},
               kFilter = {"BackwardFilter", 7};

int type_of(const Tensor& tensor) {
  return tensor.type == DType::kF32 ? kFloat : tensor.type == DType::kF16 ? kHalf : kBfloat;
}

using Descriptor = std::shared_ptr<void>;

Descriptor create(const VendorLibrary& library, const char* kind) {
  void* made = nullptr;
  library.call(fmt::format("cudnnCreate{}Descriptor", kind), &made);
  return {made, [&library, name = fmt::format("cudnnDestroy{}Descriptor", kind)](void* own) {
            library.status_of(name, own);
          }};
}

struct Operand {
  Descriptor descriptor;
  void* data;
};

Operand image(const VendorLibrary& library, const Tensor& t) {
  Operand operand = {create(library, "Tensor"), pointer_to(t)};
  library.call("cudnnSetTensor4dDescriptor", operand.descriptor.get(), kNchw, type_of(t),
               extent_of(t, 3), extent_of(t, 2), extent_of(t, 1), extent_of(t, 0));
  return operand;
}

Operand filter(const VendorLibrary& library, const Tensor& t) {
  Operand operand = {create(library, "Filter"), pointer_to(t)};
  library.call("cudnnSetFilter4dDescriptor", operand.descriptor.get(), type_of(t), kNchw,
               extent_of(t, 3), extent_of(t, 2), extent_of(t, 1), extent_of(t, 0));
  return operand;
}

Descriptor convolution(const VendorLibrary& library, const ops::Sliding& s, DType type) {
  Descriptor descriptor = create(library, "Convolution");
  const auto at = [](const auto& values, int axis) { return static_cast<int>(values[axis]); };
  library.call("cudnnSetConvolution2dDescriptor", descriptor.get(), at(s.padding, 1),
               at(s.padding, 0), at(s.step, 1), at(s.step, 0), at(s.dilation, 1), at(s.dilation, 0),
               kCrossCorrelation, kFloat);
  library.call("cudnnSetConvolutionGroupCount", descriptor.get(), static_cast<int>(s.groups));
  // Version 7 refuses kFmaMath, and has no TF32 to be kept from.
  library.status_of("cudnnSetConvolutionMathType", descriptor.get(),
                    type == DType::kF32 ? kFmaMath : kTensorOpMath);
  return descriptor;
}

// The three passes take their operands alike.
std::vector<Work> ways(const VendorLibrary& library, Pass pass, const Operand& first,
                       const Operand& second, const Descriptor& sliding, const Operand& out,
                       const runtime::Buffer& workspace) {
  std::vector<Work> found;
  for (int algorithm = 0; algorithm < pass.algorithms; ++algorithm) {
    size_t bytes = 0;
    if (library.status_of(fmt::format("cudnnGetConvolution{}WorkspaceSize", pass.name),
                          library.handle(), first.descriptor.get(), second.descriptor.get(),
                          sliding.get(), out.descriptor.get(), algorithm, &bytes) != 0 ||
        bytes > workspace.size()) {
      continue;
    }
    found.emplace_back(
        [=, &library, &workspace, name = fmt::format("cudnnConvolution{}", pass.name)] {
          library.call(name, library.handle(), &kOneFactor, first.descriptor.get(), first.data,
                       second.descriptor.get(), second.data, sliding.get(), algorithm,
                       reinterpret_cast<void*>(workspace.address()), bytes, &kZeroFactor,
                       out.descriptor.get(), out.data);
        });
  }
  return found;
}

}  // namespace cudnn
}  // namespace

VendorLibrary::VendorLibrary(const Opener& open, std::initializer_list<const char*> files,
                             const char* create, const char* destroy)
    : destroy_(destroy) {
  for (const char* file : files) {
    symbols_ = open(file);
    if (!symbols_) continue;
    installed_ = true;
    if (status_of(create, &handle_) == 0) return;
    handle_ = nullptr;
  }
}

VendorLibrary::~VendorLibrary() {
  if (handle_ != nullptr) status_of(destroy_, handle_);
}

void* VendorLibrary::handle() const {
  if (handle_ == nullptr) {
    throw std::runtime_error("no installed version starts on this card; try an older one");
  }
  return handle_;
}

void VendorLibrary::check(const std::string& name, int status) {
  if (status != 0) throw std::runtime_error(fmt::format("{} gave status {}", name, status));
}

Cublas::Cublas(const Opener& open)
    : VendorLibrary(open,
                    {"libcublas.so.13", "libcublas.so.12", "libcublas.so.11", "libcublas.so.10"},
                    "cublasCreate_v2", "cublasDestroy_v2") {}

void Cublas::multiply(const ops::Gemm& op) const {
  using namespace cublas;
  const int columns = extent_of(op.out, 0);
  const int rows = extent_of(op.out, 1);
  const int depth = extent_of(op.a, 0);
  const bool single = op.a.type == DType::kF32;
  // To cuBLAS, whose matrices are column-major, `b` comes first.
  const auto form_of = [](const Tensor& x) {
    return x.stride[0] > x.stride[1] ? kTransposed : kPlain;
  };
  const int leading_b = form_of(op.b) == kPlain ? columns : depth;
  const int leading_a = form_of(op.a) == kPlain ? depth : rows;
  call("cublasSetMathMode", handle(), single ? kDefaultMath : kTensorOpMath);
  if (single) {
    return call("cublasSgemm_v2", handle(), form_of(op.b), form_of(op.a), columns, rows, depth,
                &kOneFactor, pointer_to(op.b), leading_b, pointer_to(op.a), leading_a, &kZeroFactor,
                pointer_to(op.out), columns);
  }
  const int type = op.a.type == DType::kF16 ? kHalf : kBfloat;
  call("cublasSgemmEx", handle(), form_of(op.b), form_of(op.a), columns, rows, depth, &kOneFactor,
       pointer_to(op.b), type, leading_b, pointer_to(op.a), type, leading_a, &kZeroFactor,
       pointer_to(op.out), type, columns);
}

Cudnn::Cudnn(const Opener& open)
    : VendorLibrary(open, {"libcudnn.so.9", "libcudnn.so.8", "libcudnn.so.7"}, "cudnnCreate",
                    "cudnnDestroy") {}

std::vector<Work> Cudnn::algorithms(const ops::Step& step, const runtime::Buffer& workspace) const {
  using namespace cudnn;
  handle();
  if (const auto* op = std::get_if<ops::ConvolutionBackwardFilter>(&step)) {
    return ways(*this, kFilter, image(*this, op->elements), image(*this, op->places),
                convolution(*this, op->sliding, op->out.type), filter(*this, op->out), workspace);
  }
  const auto& op = std::get<ops::Convolution>(step);
  const cudnn::Operand in = image(*this, op.in);
  const cudnn::Operand weights = filter(*this, op.weights);
  return ways(*this, op.transposed ? kData : kForward, op.transposed ? weights : in,
              op.transposed ? in : weights, convolution(*this, op.sliding, op.out.type),
              image(*this, op.out), workspace);
}

}  // namespace oldflame::bench
