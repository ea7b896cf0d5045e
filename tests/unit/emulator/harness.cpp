#include "harness.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "base/files.hpp"

namespace oldflame::emulator_test {

Driver::Driver(const std::string& machine, Variables variables) : variables_(std::move(variables)) {
  variables_["OLDFLAME_EMULATE"] = machine;
  unsetenv("CUDA_VISIBLE_DEVICES");
  for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  const base::TemporaryFolder folder("oldflame-emulator");
  const auto copy = folder.path() / "libcuda.so.1";
  std::filesystem::copy_file(OLDFLAME_EMULATOR_LIBRARY, copy);
  library_ = dlopen(copy.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) throw std::runtime_error(dlerror());
#define OLDFLAME_FIND(name, parameters)                   \
  name = reinterpret_cast<decltype(name)>(symbol(#name)); \
  if (name == nullptr) throw std::runtime_error("no export " #name);
  OLDFLAME_CUDA_REQUIRED_CALLS(OLDFLAME_FIND)
#undef OLDFLAME_FIND
}

Driver::~Driver() {
  for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  dlclose(library_);
}

void* Driver::symbol(const char* name) const { return dlsym(library_, name); }

void must(Result result) {
  if (result != Result::kSuccess)
    throw std::runtime_error("driver error " + std::to_string(static_cast<int>(result)));
}

std::string Header::text() const {
  return ".version " + version + "\n.target sm_" + std::to_string(target) + "\n.address_size 64\n" +
         declarations + "\n";
}

std::string entry_of(const std::string& name, const std::string& body,
                     const std::string& directives) {
  return ".visible .entry " + name + "(.param .u64 pointer) " + directives + R"( {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<40>, %t; .reg .b64 %d<8>, %data, %mine;
  ld.param.u64 %data, [pointer]; cvta.to.global.u64 %data, %data;
  mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %data;
)" + body +
         "\n  ret;\n}\n";
}

std::string module_of(const std::string& body, const Header& header) {
  return header.text() + entry_of("test", body, header.directives);
}

std::string output_of(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the tests make these commands themselves
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  pclose(pipe);
  return output;
}

std::optional<std::string> assemble(const std::string& ptx, int arch) {
  const base::TemporaryFolder folder("oldflame-emulator");
  const std::string in = folder.path() / "in.ptx";
  const std::string out = folder.path() / "out.cubin";
  std::ofstream(in) << ptx;
  output_of("'" OLDFLAME_PTXAS "' -arch=sm_" + std::to_string(arch) + " '" + in + "' -o '" + out +
            "'");
  std::ifstream cubin(out, std::ios::binary);
  if (!cubin) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(cubin), {});
}

testing::AssertionResult faulted(const Outcome& outcome, Result result, const std::string& text) {
  if (outcome.result == result && outcome.errors.find(text) != std::string::npos &&
      std::ranges::count(outcome.errors, '\n') == 1) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "result " << static_cast<int>(outcome.result) << ": " << outcome.errors;
}

testing::AssertionResult passed(const Outcome& outcome) {
  if (outcome.result == Result::kSuccess && outcome.errors.empty())
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "result " << static_cast<int>(outcome.result) << ": " << outcome.errors;
}

Gpu::Gpu(const std::string& machine, const Variables& variables) : Driver(machine, variables) {
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxPushCurrent_v2(context));
  stream = new_stream();
}

Gpu::~Gpu() { cuDevicePrimaryCtxRelease(0); }

DevicePtr Gpu::allocate(size_t bytes) {
  DevicePtr address = 0;
  must(cuMemAlloc_v2(&address, bytes));
  return address;
}

DevicePtr Gpu::upload(const Words& words) {
  const DevicePtr address = allocate(words.size() * 4);
  must(cuMemcpyHtoDAsync_v2(address, uploaded_.emplace_back(words).data(), words.size() * 4,
                            stream));
  return address;
}

Words Gpu::download(DevicePtr address, size_t count) {
  Words words(count);
  must(cuMemcpyDtoHAsync_v2(words.data(), address, count * 4, stream));
  must(cuStreamSynchronize(stream));
  return words;
}

uint32_t* Gpu::pinned(size_t count) {
  void* address = nullptr;
  must(cuMemHostAlloc(&address, count * 4, cuda::kHostAllocPortable));
  std::fill_n(static_cast<uint32_t*>(address), count, 0);
  return static_cast<uint32_t*>(address);
}

cuda::Stream Gpu::new_stream(unsigned flags) {
  cuda::Stream created = nullptr;
  must(cuStreamCreate(&created, flags));
  return created;
}

Result Gpu::try_load(const std::string& image) {
  std::array<char, 512> buffer{};
  std::array options = {cuda::JitOption::kErrorLogBuffer, cuda::JitOption::kErrorLogBufferBytes};
  std::array<void*, 2> values = {buffer.data(), reinterpret_cast<void*>(buffer.size())};
  const Result result =
      cuModuleLoadDataEx(&module, image.c_str(), 2, options.data(), values.data());
  log = buffer.data();
  return result;
}

cuda::Function Gpu::function(const char* name) {
  cuda::Function found = nullptr;
  must(cuModuleGetFunction(&found, module, name));
  return found;
}

cuda::Function Gpu::load(const std::string& image) {
  if (try_load(image) != Result::kSuccess) throw std::runtime_error(log);
  return function();
}

Result Gpu::launch(cuda::Function kernel, DevicePtr data, Shape shape) {
  std::array<void*, 1> arguments = {&data};
  return cuLaunchKernel(kernel, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes, stream,
                        arguments.data(), nullptr);
}

Outcome Gpu::run(cuda::Function kernel, const Words& words, Shape shape) {
  const DevicePtr data = upload(words);
  testing::internal::CaptureStderr();
  Outcome outcome{launch(kernel, data, shape)};
  if (outcome.result == Result::kSuccess) outcome.result = cuStreamSynchronize(stream);
  outcome.errors = testing::internal::GetCapturedStderr();
  if (outcome.result == Result::kSuccess) outcome.words = download(data, words.size());
  return outcome;
}

Outcome Gpu::run(const std::string& body, Shape shape, const Header& header) {
  return run(load(module_of(body, header)), Words(shape.threads), shape);
}

}  // namespace oldflame::emulator_test
