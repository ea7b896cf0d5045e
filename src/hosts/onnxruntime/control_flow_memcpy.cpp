#include <climits>

#include "onnxruntime/provider.hpp"
#include "ops/copy/concat.hpp"

namespace oldflame::onnx {
namespace {

// Without a kernel of ours, ONNX Runtime's MemcpyFromHost hands the next node a host address.
OrtStatus* create_copy(void* /*state*/, const OrtKernelInfo* /*info*/, OrtKernelImpl** kernel) {
  return status_of([&] {
    *kernel = new OrtKernelImpl{
        .ort_version_supported = ORT_API_VERSION,
        .Compute =
            [](OrtKernelImpl*, OrtKernelContext* raw) noexcept {
              return status_of([&] {
                const Ort::KernelContext context(raw);
                const Ort::ConstValue from = context.GetInput(0);
                copy_tensor(context.GetOutput(0, from.GetTensorTypeAndShapeInfo().GetShape()),
                            from);
              });
            },
        .Release = [](OrtKernelImpl* self) noexcept { delete self; }};
  });
}

OrtStatus* create_if(void* /*state*/, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  return Ort::GetEpApi().CreateIfKernel(info, kernel);
}

OrtStatus* join_iterations(OrtLoopKernelHelper* /*self*/, void* /*stream*/,
                           const OrtValue* const* parts, size_t count, void* output,
                           size_t output_bytes) noexcept {
  return status_of([&] {
    for (size_t i = 0; i < count; ++i) {
      const Ort::ConstValue part(parts[i]);
      const size_t bytes = part.GetTensorSizeInBytes();
      require(bytes * count == output_bytes, "a Loop's scanned output changed its shape");
      Card* const card = card_of(Ort::GetEpApi().Value_GetMemoryDevice(part));
      copy_bytes(card, static_cast<char*>(output) + i * bytes, card, part.GetTensorRawData(),
                 bytes);
    }
  });
}

OrtStatus* create_loop(void* /*state*/, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  static OrtLoopKernelHelper helper = {ORT_API_VERSION, [](OrtLoopKernelHelper*) noexcept {},
                                       join_iterations};
  return Ort::GetEpApi().CreateLoopKernel(info, &helper, kernel);
}

Value view_of(const OrtValue* tensor) {
  const auto info = Ort::ConstValue(tensor).GetTensorTypeAndShapeInfo();
  auto storage = std::make_shared<Storage>();
  storage->address = reinterpret_cast<DevicePtr>(Ort::ConstValue(tensor).GetTensorRawData());
  return Value::dense(std::move(storage), type_of(info.GetElementType()).value(), info.GetShape());
}

OrtStatus* transpose_scanned(OrtScanKernelHelper* /*self*/, const size_t* order, size_t rank,
                             const OrtValue* from, OrtSyncStream* /*stream*/,
                             OrtValue* to) noexcept {
  return status_of([&] {
    const Value in = view_of(from).permuted(Ints(order, order + rank));
    if (in.elements() == 0) return;
    Card* const card = card_of(Ort::GetEpApi().Value_GetMemoryDevice(to));
    require(card != nullptr, "a Scan's tensor is not on a card");
    const std::scoped_lock lock(card->mutex());
    run(card->main(), ops::BatchedCopy{{{view_of(to).tensor(), in.tensor()}}});
    card->main().stream().synchronize();
  });
}

OrtStatus* create_scan(void* /*state*/, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  static OrtScanKernelHelper helper = {ORT_API_VERSION, [](OrtScanKernelHelper*) noexcept {},
                                       transpose_scanned};
  return Ort::GetEpApi().CreateScanKernel(info, &helper, kernel);
}

}  // namespace

const OrtKernelRegistry* kernel_registry() {
  static const OrtKernelRegistry* const registry = [] {
    Ort::KernelRegistry made;
    const auto add = [&](const char* type, OrtKernelCreateFunc create, size_t host_inputs,
                         OrtMemType output = OrtMemTypeDefault) {
      Ort::KernelDefBuilder builder;
      builder.SetOperatorType(type).SetDomain("").SetSinceVersion(1, INT_MAX - 1);
      builder.SetExecutionProvider(kProviderName).SetOutputMemType(0, output);
      for (size_t i = 0; i < host_inputs; ++i) builder.SetInputMemType(i, OrtMemTypeCPUInput);
      Ort::ThrowOnError(made.AddKernel(builder.Build(), create, nullptr).release());
    };
    add("MemcpyFromHost", create_copy, 1);
    add("MemcpyToHost", create_copy, 0, OrtMemTypeCPUOutput);
    add("If", create_if, 1);
    add("Loop", create_loop, 2);
    add("Scan", create_scan, 0);
    return made.release();
  }();
  return registry;
}

}  // namespace oldflame::onnx
