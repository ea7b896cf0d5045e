#include "binaries/elf.hpp"

namespace oldflame::binaries {

std::vector<Extent> fatbin_sections(Source& source) {
  return base::sections_named(source, {".nv_fatbin", "__nv_relfatbin"});
}

std::optional<CubinHeader> read_cubin_header(std::string_view head) {
  if (head.size() < sizeof(Elf64_Ehdr)) return std::nullopt;
  const auto header = base::elf_header(head);
  if (!header || header->e_machine != base::kCudaMachine) return std::nullopt;
  if (header->e_ident[EI_ABIVERSION] < 8) {  // e_version is the toolkit's: 118 for CUDA 11.8
    return CubinHeader{static_cast<int>(header->e_flags & 0xFF),
                       header->e_version < 130 ? static_cast<int>(header->e_version / 10) : 0};
  }
  // CUDA 12 writes this layout from sm_100 up, and CUDA 13 for all.
  const int arch = static_cast<int>(header->e_flags >> 8 & 0xFF);
  return CubinHeader{arch, arch >= 100 ? 12 : 13};
}

}  // namespace oldflame::binaries
