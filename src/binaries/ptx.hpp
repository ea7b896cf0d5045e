// The directives at the head of a PTX module.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cards/cards.hpp"

namespace oldflame::binaries {

inline constexpr std::string_view kVersionDirective = ".version";

struct PtxHeader {
  int isa;  // major * 10 + minor
  cards::Arch arch;
  char suffix;                       // the a of sm_90a, or 0
  size_t version_at, version_bytes;  // of the number, in the text
};

// None unless `text` starts with .version and .target, after any space and comments.
std::optional<PtxHeader> read_ptx_header(std::string_view text);

// Stamps `isa` on the text without changing its length. Throws Damage if it has no header.
void lower_ptx(std::string& text, int isa);

// The name of the first kernel, or else of the first function; empty if there is neither.
std::string_view first_kernel(std::string_view text);

// Why the text cannot be PTX of version `isa`, as far as a short list of features tells. It stands
// in for the driver's compiler where that is absent.
std::optional<std::string> newer_feature(std::string_view text, int isa);

}  // namespace oldflame::binaries
