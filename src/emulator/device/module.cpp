#include "emulator/device/module.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>

#include "emulator/compile/compile.hpp"
#include "emulator/error.hpp"
#include "emulator/ptx/availability.hpp"
#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

void check_cubin(const Cubin& cubin, const cards::Card& card, const cards::DriverBranch& driver) {
  if (!cards::cubin_runs_on(cubin.arch, card.capability)) {
    refuse(Result::kNoBinaryForGpu, "a cubin for sm_{} does not run on a {}, which is sm_{}",
           cubin.arch, card.name, card.capability);
  }
  // A driver loads the cubins of all toolkits of its own major version.
  if (cubin.toolkit / 10 > driver.cuda_version / 1000) {
    refuse(Result::kInvalidImage, "driver {} is too old for a cubin of CUDA {}.{}", driver.branch,
           cubin.toolkit / 10, cubin.toolkit % 10);
  }
}

void keep_if_asked(std::string_view kernel, std::string_view ptx) {
  const char* const folder = settings().keep_ptx;
  if (folder == nullptr || *folder == '\0') return;
  const std::string path = text_of("{}/{}.ptx", folder, kernel);
  if (!(std::ofstream(path) << ptx << std::flush)) {
    refuse(Result::kInvalidValue, "cannot write '{}' for OLDFLAME_EMULATOR_KEEP_PTX", path);
  }
}

}  // namespace

void Twins::add(std::string_view cubin, std::string_view ptx) { ptx_[std::string(cubin)] = ptx; }

const std::string& Twins::ptx_of(std::string_view cubin) const {
  // The registered bytes may go on beyond the end that the ELF header gives.
  const auto found = ptx_.lower_bound(cubin);
  if (found == ptx_.end() || !found->first.starts_with(cubin)) {
    refuse(Result::kInvalidImage, "the emulator cannot run a cubin whose PTX was not given to {}",
           cuda::kPairImagesSymbol);
  }
  return found->second;
}

Module::Module(const void* image, const Twins& twins, const cards::Card& card,
               const cards::DriverBranch& driver, GlobalMemory& memory)
    : memory_(memory) {
  if (is_cubin(image)) {
    const std::string_view bytes = cubin_bytes(image);
    cubin_ = read_cubin(bytes);
    check_cubin(*cubin_, card, driver);
    text_ = twins.ptx_of(bytes);
  } else {
    text_ = static_cast<const char*>(image);
    if (text_.find(".version") == std::string::npos) {
      refuse(Result::kInvalidImage, "the image is neither a cubin nor PTX");
    }
  }
  outline_ = ptx::outline_of(text_, cubin_ ? std::numeric_limits<int>::max() : driver.max_ptx);
  if (!cubin_ && !outline_.entries.empty()) keep_if_asked(outline_.entries[0].name, text_);
  check_ptx(card);
  place_variables();
}

Module::~Module() {
  for (const auto& [name, address] : globals_) memory_.free(address);
}

void Module::check_ptx(const cards::Card& card) const {
  if (outline_.target > card.capability) {
    refuse(Result::kInvalidPtx, ".target sm_{} is higher than the card's sm_{}", outline_.target,
           card.capability);
  }
  ptx::check_availability(outline_);
  check_opcodes(outline_);
  for (const ptx::Entry& entry : outline_.entries) {
    if (entry.shared_bytes > kMaxSharedBytes) {
      refuse_ptx(entry.body_line, "{} uses too much shared data ({} bytes, {} at most)", entry.name,
                 entry.shared_bytes, kMaxSharedBytes);
    }
  }
}

void Module::place_variables() {
  for (const ptx::Variable& variable : outline_.variables) {
    if (variable.space == ".shared" || variable.bytes == 0) continue;
    const Allocation& allocation = memory_.allocate(variable.bytes);
    std::memset(allocation.host, 0xFF, variable.bytes);
    copy_complemented(allocation.host, variable.initial.data(), variable.initial.size());
    globals_[variable.name] = allocation.address;
  }
}

Kernel& Module::kernel(std::string_view name) {
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  const auto entry = std::ranges::find(outline_.entries, name, &ptx::Entry::name);
  if (entry == outline_.entries.end()) throw Error(Result::kNotFound);
  std::optional<KernelResources> machine_code;
  if (cubin_) {
    const auto found = cubin_->kernels.find(name);
    if (found == cubin_->kernels.end()) throw Error(Result::kNotFound);
    machine_code = found->second;
  }
  return kernels_[entry->name] = {&*entry, compile(outline_, *entry, globals_), machine_code};
}

bool Module::owns(const Kernel* kernel) const {
  return std::ranges::any_of(kernels_, [&](const auto& known) { return &known.second == kernel; });
}

}  // namespace oldflame::emulator
