// A host for the tests of sharing: tenant STEPS [MIB [LAUNCHES]]. Each step takes up to MIB of card
// memory, replays some launches, checks their result and prints a dot. Status 3 is out of memory.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "ops/core/context.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "runtime/machine.hpp"
#include "runtime/recording.hpp"

int main(int argc, char** argv) try {
  using namespace oldflame;
  constexpr int64_t kValues = 2048;
  const auto argument = [&](int i, int usual) { return i < argc ? std::stoi(argv[i]) : usual; };
  ops::Context context(*runtime::machine().devices.at(0));
  runtime::Stream& stream = context.stream();
  const runtime::Buffer buffer(stream, kValues * sizeof(float));
  const ops::Tensor x = ops::Tensor::contiguous(buffer.address(), ops::DType::kF32, {kValues});
  const int launches = argument(3, 4);
  runtime::Recording count_up(stream, [&] {
    for (int i = 0; i < launches; ++i) {
      run(context, ops::Pointwise{ops::Function::kAddScaled, x, {1, x, 1}});
    }
  });
  std::vector<float> values(kValues);
  for (int step = 0; step < argument(1, 1); ++step) {
    const size_t bytes = (static_cast<size_t>(argument(2, 0)) << 20) / (step % 3 + 1);
    const runtime::Buffer held(stream, bytes, runtime::Reuse::kNever);
    stream.fill(x.data, 0, buffer.size());
    count_up.replay();
    stream.download(values.data(), x.data, buffer.size());
    stream.synchronize();
    if (std::ranges::count(values, static_cast<float>(launches)) != kValues) return 1;
    std::fputc('.', stdout);
    std::fflush(stdout);
  }
  return 0;
} catch (const oldflame::runtime::OutOfMemory& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 3;
}
