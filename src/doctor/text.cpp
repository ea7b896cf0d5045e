#include "doctor/text.hpp"

#include <algorithm>
#include <charconv>

namespace oldflame::doctor {

std::string trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1));
}

Strings split(std::string_view text, std::string_view separators) {
  Strings parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string after(std::string_view text, std::string_view label) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + label.size());
  return trimmed(text.substr(0, text.find('\n')));
}

int leading_number(std::string_view text) {
  int value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

std::string first_version(std::string_view text) {
  for (size_t start = 0; (start = text.find_first_of("0123456789", start)) < text.size();) {
    const size_t end = std::min(text.find_first_not_of("0123456789.", start), text.size());
    std::string_view run = text.substr(start, end - start);
    while (run.ends_with('.')) run.remove_suffix(1);
    if (contains(run, ".")) return std::string(run);
    start = end;
  }
  return {};
}

bool is_older(std::string_view version, std::string_view than) {
  return std::ranges::lexicographical_compare(split(version, "."), split(than, "."), {},
                                              leading_number, leading_number);
}

}  // namespace oldflame::doctor
