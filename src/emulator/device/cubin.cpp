#include "emulator/device/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

constexpr uint16_t kCudaMachine = 190;
constexpr std::string_view kCodePrefix = ".text.";
constexpr std::string_view kSharedPrefix = ".nv.shared.";

template <typename T>
T read_at(std::string_view bytes, uint64_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) {
    refuse(Result::kInvalidImage, "the cubin is cut short");
  }
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

Elf64_Ehdr read_header(std::string_view bytes) {
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != kCudaMachine) {
    refuse(Result::kInvalidImage, "the image is an ELF file, but not a 64-bit cubin");
  }
  return header;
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

Cubin read_cubin(std::string_view bytes) {
  const Elf64_Ehdr header = read_header(bytes);
  const auto section = [&](size_t index) {
    return read_at<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  Cubin cubin{static_cast<cards::Arch>(header.e_flags & 0xFFU), static_cast<int>(header.e_version)};
  const uint64_t names = section(header.e_shstrndx).sh_offset;
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr entry = section(index);
    std::string_view name = bytes.substr(std::min(names + entry.sh_name, bytes.size()));
    name = name.substr(0, name.find('\0'));
    if (name.starts_with(kCodePrefix)) {
      // The top byte of a code section's info field is its register count.
      cubin.kernels[std::string(name.substr(kCodePrefix.size()))].registers = entry.sh_info >> 24U;
    } else if (name.starts_with(kSharedPrefix)) {
      cubin.kernels[std::string(name.substr(kSharedPrefix.size()))].shared_bytes = entry.sh_size;
    }
  }
  return cubin;
}

}  // namespace oldflame::emulator
