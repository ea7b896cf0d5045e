#include "binaries/ptx.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "binaries/source.hpp"
#include "cards/cards.hpp"

namespace oldflame::binaries {
namespace {

struct Feature {
  std::string_view text;
  int isa;
};

// What came after PTX 6.3 and is not confined to cards after Volta, and the later targets.
constexpr auto kFeatures = std::to_array<Feature>({
    {"mma.sync.aligned.m8n8k4", 64},
    {".target sm_80", 70},
    {".target sm_86", 71},
    {", inlined_at ", 72},
    {"alloca.u", 73},
    {"stacksave.u", 73},
    {".target sm_87", 74},
    {".L1::", 74},
    {".L2::", 74},
    {"bmsk.", 76},
    {"szext.", 76},
    {"cvta.param.", 77},
    {".shared::cta", 78},
    {".target sm_89", 78},
    {".target sm_90", 78},
    {".target sm_90a", 80},
    {"%current_graph_exec", 80},
    {"lop3.and.", 82},
    {"lop3.or.", 82},
    {".mmio.", 82},
    {".param::", 83},
    {".b128", 83},
});

// Removes `prefix` if the text starts with it.
bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void skip_past(std::string_view& text, std::string_view end) {
  const size_t at = text.find(end);
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + end.size());
}

bool skip_comment(std::string_view& text) {
  const bool line = take(text, "//");
  if (!line && !take(text, "/*")) return false;
  skip_past(text, line ? "\n" : "*/");
  return true;
}

void skip_space(std::string_view& text) {
  do {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  } while (skip_comment(text));
}

// -1 unless the text starts with a digit.
int take_number(std::string_view& text, int most_digits) {
  int value = -1;
  for (; most_digits > 0 && !text.empty() && text[0] >= '0' && text[0] <= '9'; --most_digits) {
    value = std::max(value, 0) * 10 + (text[0] - '0');
    text.remove_prefix(1);
  }
  return value;
}

}  // namespace

std::optional<PtxHeader> read_ptx_header(std::string_view text) {
  std::string_view rest = text;
  skip_space(rest);
  if (!take(rest, kVersionDirective)) return std::nullopt;
  skip_space(rest);
  const size_t version_at = text.size() - rest.size();
  const int major = take_number(rest, 2);
  const int minor = take(rest, ".") ? take_number(rest, 1) : -1;
  const size_t version_bytes = text.size() - rest.size() - version_at;
  skip_space(rest);
  if (major < 1 || minor < 0 || !take(rest, ".target")) return std::nullopt;
  skip_space(rest);
  const int arch = take(rest, "sm_") || take(rest, "compute_") ? take_number(rest, 3) : -1;
  if (arch < 10) return std::nullopt;
  const char suffix = rest.starts_with('a') || rest.starts_with('f') ? rest[0] : '\0';
  return PtxHeader{major * 10 + minor, arch, suffix, version_at, version_bytes};
}

void lower_ptx(std::string& text, int isa) {
  const auto header = read_ptx_header(text);
  if (!header) throw Damage("its PTX does not start with .version and .target");
  if (header->isa <= isa) return;
  text.replace(header->version_at, header->version_bytes,
               fmt::format("{:<{}}", cards::dotted(isa), header->version_bytes));
}

std::string_view first_kernel(std::string_view text) {
  for (const std::string_view directive : {".entry", ".func"}) {
    std::string_view rest = text;
    skip_past(rest, directive);
    skip_space(rest);
    if (rest.starts_with('(')) skip_past(rest, ")");  // a function's result
    skip_space(rest);
    if (!rest.empty()) return rest.substr(0, rest.find_first_of("({; \t\r\n"));
  }
  return {};
}

std::optional<std::string> newer_feature(std::string_view text, int isa) {
  std::string code;  // without comments and strings
  while (!text.empty()) {
    if (skip_comment(text)) continue;
    if (take(text, "\"")) {
      skip_past(text, "\"");
      continue;
    }
    const std::string_view plain = text.substr(0, text.find_first_of("/\"", 1));
    code += plain;
    text.remove_prefix(plain.size());
  }
  for (const Feature& feature : kFeatures) {
    if (feature.isa > isa && code.find(feature.text) != std::string::npos) {
      return fmt::format("it uses '{}', which came with PTX {}", feature.text,
                         cards::dotted(feature.isa));
    }
  }
  return std::nullopt;
}

}  // namespace oldflame::binaries
