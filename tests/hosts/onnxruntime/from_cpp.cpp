// A program that uses ONNX Runtime alone: from_cpp RUNTIME PLUG-IN MODEL prints y for a fixed x.
// It loads the runtime's library itself, since each release gives its symbols another version.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdio>

int main(int count, char** words) try {
  if (count != 4) return 2;
  void* const runtime = dlopen(words[1], RTLD_NOW);
  if (runtime == nullptr) throw std::runtime_error(dlerror());
  const auto base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(runtime, "OrtGetApiBase"));
  Ort::InitApi(base()->GetApi(ORT_API_VERSION));
  Ort::Env env;
  env.RegisterExecutionProviderLibrary("oldflame", words[2]);
  {
    Ort::SessionOptions options;
    for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
      if (device.EpName() != std::string("OldflameExecutionProvider")) continue;
      options.AppendExecutionProvider_V2(env, {device}, Ort::KeyValuePairs());
      break;
    }
    Ort::Session session(env, words[3], options);
    std::array<float, 4> x = {1, -2, 3, 4};
    const std::array<int64_t, 2> shape = {2, 2};
    const Ort::Value input =
        Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                 x.data(), x.size(), shape.data(), shape.size());
    const char* const in = "x";
    const char* const out = "y";
    const auto outputs = session.Run(Ort::RunOptions(), &in, &input, 1, &out, 1);
    for (size_t i = 0; i < x.size(); ++i) std::printf("%g ", outputs[0].GetTensorData<float>()[i]);
  }
  env.UnregisterExecutionProviderLibrary("oldflame");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
