// CUDA's parts of ELF files: the sections that hold fat binaries, and the headers of cubins.
#pragma once

#include <vector>

#include "base/elf.hpp"
#include "binaries/source.hpp"
#include "cards/cards.hpp"

namespace oldflame::binaries {

using base::Extent;
using base::Linkage;
using base::read_linkage;

// Nothing for a file that is no 64-bit little-endian ELF. Throws Damage.
std::vector<Extent> fatbin_sections(Source& source);

struct CubinHeader {
  cards::Arch arch;
  int cuda_major;  // of the toolkit that made it, at least; 0 if unknown
};

// From a file's first 64 bytes; none if it is no cubin.
std::optional<CubinHeader> read_cubin_header(std::string_view head);

}  // namespace oldflame::binaries
