// Drives the emulator as a program drives the real driver: through dlopen and the exported calls.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "abi/cuda.hpp"

namespace oldflame::emulator_test {

// The lists of calls name the driver's types without their namespace.
using namespace cuda;
using Variables = std::map<std::string, std::string>;
using Words = std::vector<uint32_t>;

// A private copy of the library, named libcuda.so.1, so that each test has a machine of its own.
class Driver {
 public:
  explicit Driver(const std::string& machine, Variables variables = {});
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  [[nodiscard]] void* symbol(const char* name) const;

#define OLDFLAME_POINTER(name, parameters) Result(*name) parameters = nullptr;
  OLDFLAME_CUDA_REQUIRED_CALLS(OLDFLAME_POINTER)
#undef OLDFLAME_POINTER

 private:
  Variables variables_;
  void* library_;
};

// Throws unless the call succeeded.
void must(Result result);

struct Header {
  int target = 35;
  std::string version = "6.0";
  std::string declarations;  // at module scope
  std::string directives;    // after the parameters

  [[nodiscard]] std::string text() const;
};

// A kernel of one pointer parameter. Its body starts with that pointer in %data, %tid.x in %t and
// %data + 4 * %t in %mine, and may use %p0-7, %h0-7, %r0-39 and %d0-7.
std::string entry_of(const std::string& name, const std::string& body,
                     const std::string& directives = {});
// A module with one such kernel, named "test".
std::string module_of(const std::string& body, const Header& header = {});

// The cubin that ptxas makes of `ptx`, or nothing if it refuses.
std::optional<std::string> assemble(const std::string& ptx, int arch);
std::string output_of(const std::string& command);

struct Shape {
  unsigned threads = 32;
  unsigned blocks = 1;
  unsigned shared_bytes = 0;
};

struct Outcome {
  Result result;
  std::string errors;  // what went to the standard error stream
  Words words;
};

// Whether the kernel ended with `result` and one line of explanation that has `text`.
testing::AssertionResult faulted(const Outcome& outcome, Result result, const std::string& text);
testing::AssertionResult passed(const Outcome& outcome);

// A driver with the first card's context current, and a stream.
class Gpu : public Driver {
 public:
  explicit Gpu(const std::string& machine = "k80", const Variables& variables = {});
  ~Gpu();

  DevicePtr allocate(size_t bytes);
  // The first only queues its copy, and the second waits for the stream.
  DevicePtr upload(const Words& words);
  Words download(DevicePtr address, size_t count);
  uint32_t* pinned(size_t count);
  cuda::Stream new_stream(unsigned flags = cuda::kStreamNonBlocking);

  // Leaves the module in `module` and the JIT's complaint in `log`.
  Result try_load(const std::string& image);
  cuda::Function function(const char* name = "test");
  cuda::Function load(const std::string& image);
  Result launch(cuda::Function kernel, DevicePtr data, Shape shape = {});

  // Runs a kernel on a copy of `words`.
  Outcome run(cuda::Function kernel, const Words& words, Shape shape = {});
  Outcome run(const std::string& body, Shape shape = {}, const Header& header = {});

#define OLDFLAME_POINTER(name, parameters, ...) \
  Result(*name) parameters = reinterpret_cast<Result(*) parameters>(symbol(#name));
  OLDFLAME_CUDA_OPTIONAL_CALLS(OLDFLAME_POINTER)
#undef OLDFLAME_POINTER

  cuda::Context context = nullptr;
  cuda::Stream stream = nullptr;
  cuda::Module module = nullptr;
  std::string log;

 private:
  std::list<Words> uploaded_;
};

// function(0), function(1), ...
template <typename Function>
Words tabulate(uint32_t count, Function function) {
  Words words;
  for (uint32_t i = 0; i < count; ++i) words.push_back(function(i));
  return words;
}

}  // namespace oldflame::emulator_test
