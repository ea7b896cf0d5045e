#include "emulator/execute/operation.hpp"

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "emulator/execute/float_mode.hpp"
#include "emulator/execute/warp.hpp"
#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

using Catalogue = std::unordered_map<std::string_view, const Operation*>;

bool cpu_has_avx2() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("f16c");
}

// The best of several timings, since other processes interrupt some of them.
auto time_on_denormals(const Operation& fma, const Operation& end) {
  constexpr uint16_t kSlot = kSlotBytes / kOperandUnit;
  struct alignas(64) {
    std::array<uint32_t, kLanes> result, denormal, large;
  } registers{};
  registers.denormal.fill(0x00000F00);
  registers.large.fill(0x70000000);
  std::vector<Instruction> code(32, {fma.run, {0, kSlot, 2 * kSlot, 2 * kSlot}});
  code.push_back({end.run});

  const CardFloatMode mode;
  Warp warp;
  auto best = std::chrono::steady_clock::duration::max();
  for (int trial = 0; trial < 8; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    code[0].run(code.data(), reinterpret_cast<std::byte*>(&registers), warp, false);
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return best;
}

Catalogue make_catalogue() {
  const bool use_avx2 = !settings().no_avx2 && cpu_has_avx2();
  Catalogue catalogue;
  for (const auto group : {use_avx2 ? avx2::collective_operations : baseline::collective_operations,
                           use_avx2 ? avx2::float_operations : baseline::float_operations,
                           use_avx2 ? avx2::half_operations : baseline::half_operations,
                           use_avx2 ? avx2::integer_operations : baseline::integer_operations,
                           use_avx2 ? avx2::memory_operations : baseline::memory_operations}) {
    for (const Operation& operation : group()) catalogue.emplace(operation.name, &operation);
  }
  // Many Intel CPUs take a microcode assist of over a hundred cycles to multiply a denormal.
  const Operation*& fma = catalogue.at("fma.f32");
  const Operation* widening = catalogue.at("fma.widening");
  const Operation& end = *catalogue.at("end");
  if (settings().wide_fma || time_on_denormals(*widening, end) * 2 < time_on_denormals(*fma, end)) {
    fma = widening;
  }
  return catalogue;
}

}  // namespace

const Operation* find_operation(std::string_view name) {
  // Never destroyed, since the host may call the driver from its own exit handlers.
  static const Catalogue& catalogue = *new Catalogue(make_catalogue());
  const auto found = catalogue.find(name);
  return found == catalogue.end() ? nullptr : found->second;
}

}  // namespace oldflame::emulator
