// A loaded module and its kernels.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cards/emulation.hpp"
#include "emulator/compile/symbols.hpp"
#include "emulator/device/cubin.hpp"
#include "emulator/execute/launch.hpp"
#include "emulator/ptx/outline.hpp"

namespace oldflame::emulator {

struct Kernel {
  const ptx::Entry* entry;
  std::shared_ptr<const Program> program;
  std::optional<KernelResources> machine_code;  // if the module is a cubin
  mutable bool wide_banks = false;              // the one setting that a handle can change

  // Refuses what the card would. `arguments` points to each parameter's bytes.
  [[nodiscard]] Launch prepare(const cards::Card& card, const Extents& grid, const Extents& block,
                               uint32_t dynamic_shared_bytes, void** arguments) const;
};

// The PTX that each cubin was assembled from, by the cubin's bytes.
class Twins {
 public:
  void add(std::string_view cubin, std::string_view ptx);
  [[nodiscard]] const std::string& ptx_of(std::string_view cubin) const;

 private:
  std::map<std::string, std::string, std::less<>> ptx_;
};

class Module {
 public:
  // Refuses what the card or driver would.
  Module(const void* image, const Twins& twins, const cards::Card& card,
         const cards::DriverBranch& driver, GlobalMemory& memory);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  // Decodes the kernel on first use.
  Kernel& kernel(std::string_view name);
  [[nodiscard]] bool owns(const Kernel* kernel) const;

 private:
  void check_ptx(const cards::Card& card) const;
  void place_variables();

  GlobalMemory& memory_;
  std::optional<Cubin> cubin_;
  std::string text_;
  ptx::Outline outline_;
  Symbols globals_;
  std::map<std::string_view, Kernel> kernels_;
};

}  // namespace oldflame::emulator
