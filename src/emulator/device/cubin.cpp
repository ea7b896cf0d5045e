#include "emulator/device/cubin.hpp"

#include <algorithm>
#include <cstring>

#include "base/elf.hpp"
#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

constexpr std::string_view kCodePrefix = ".text.";
constexpr std::string_view kSharedPrefix = ".nv.shared.";

Elf64_Ehdr read_header(std::string_view bytes) {
  const std::optional<Elf64_Ehdr> header = base::elf_header(bytes);
  if (!header || header->e_machine != base::kCudaMachine) {
    refuse(Result::kInvalidImage, "the image is an ELF file, but not a 64-bit cubin");
  }
  return *header;
}

}  // namespace

bool is_cubin(const void* image) {
  return std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) == 0;
}

std::string_view cubin_bytes(const void* image) {
  const auto* start = static_cast<const char*>(image);
  const Elf64_Ehdr header = read_header({start, sizeof(Elf64_Ehdr)});
  return {start, std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                          header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr))};
}

Cubin read_cubin(std::string_view bytes) try {
  const Elf64_Ehdr header = read_header(bytes);
  Cubin cubin{static_cast<cards::Arch>(header.e_flags & 0xFFU), static_cast<int>(header.e_version)};
  base::MemorySource source(bytes);
  base::for_each_section(source, [&](std::string_view name, const Elf64_Shdr& entry) {
    if (name.starts_with(kCodePrefix)) {
      // The top byte of a code section's info field is its register count.
      cubin.kernels[std::string(name.substr(kCodePrefix.size()))].registers = entry.sh_info >> 24U;
    } else if (name.starts_with(kSharedPrefix)) {
      cubin.kernels[std::string(name.substr(kSharedPrefix.size()))].shared_bytes = entry.sh_size;
    }
  });
  return cubin;
} catch (const base::Damage&) {
  refuse(Result::kInvalidImage, "the cubin is cut short");
}

}  // namespace oldflame::emulator
