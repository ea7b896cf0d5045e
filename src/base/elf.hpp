// Reading 64-bit little-endian ELF files. The functions give nothing for any other file, and throw
// Damage for one that is malformed.
#pragma once

#include <elf.h>

#include <functional>
#include <vector>

#include "base/source.hpp"

namespace oldflame::base {

inline constexpr uint16_t kCudaMachine = 190;  // EM_CUDA, which our oldest headers lack

struct Extent {
  uint64_t offset, size;
};

// How the dynamic loader sees a file.
struct Linkage {
  enum class Kind { kOther, kLibrary, kProgram };
  Kind kind = Kind::kOther;
  std::string soname;
  std::vector<std::string> needed;
  std::string search_path;  // RUNPATH, or else RPATH
};

// From a file's first 64 bytes.
std::optional<Elf64_Ehdr> elf_header(std::string_view head);

Linkage read_linkage(Source& source);

using SectionVisitor = std::function<void(std::string_view name, const Elf64_Shdr& section)>;
void for_each_section(Source& source, const SectionVisitor& visit);

// Where the contents of these sections lie in the file.
std::vector<Extent> sections_named(Source& source, std::initializer_list<std::string_view> wanted);

}  // namespace oldflame::base
