#include "report/redaction.hpp"

#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace oldflame::report {
namespace {

std::string variable_or_empty(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Matches the text itself, also where it was wrapped at a space or quoted for a shell.
std::string pattern_of(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (c == ' ') {
      pattern += R"(\s{1,40})";
    } else if (c == '\'') {
      pattern += R"('(?:\\''|"'"')?)";
    } else {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
      pattern += c;
    }
  }
  return pattern;
}

std::string as_valid_utf8(const std::string& text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace

// Every repetition is bounded, because std::regex recurses once for each character that it takes.
Redactor::Redactor(const std::filesystem::path& scratch) {
  // A colour code ends in a letter, which would hide the start of a name after it.
  rules_.emplace_back(R"(\x1b\[[0-9;?]{0,40}[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f])", "");
  rules_.emplace_back("(?:GPU-|MIG-)?[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
                      "[uuid]");
  hide_folder(scratch, "[temporary]");

  std::vector<std::string> users = {variable_or_empty("USER"), variable_or_empty("LOGNAME"),
                                    variable_or_empty("SUDO_USER")};
  hide_folder(variable_or_empty("HOME"), "~");
  if (const passwd* const account = getpwuid(getuid())) {
    users.emplace_back(account->pw_name);
    hide_folder(account->pw_dir, "~");
  }
  // Tools are often installed in the home of another account.
  rules_.emplace_back(R"(/home/[^/\s'":]{1,64})", "/home/[user]");

  utsname system{};
  uname(&system);
  std::vector<std::string> hosts = {system.nodename, variable_or_empty("HOSTNAME")};
  for (const std::string& host : std::vector(hosts)) {
    hosts.push_back(host.substr(0, host.find('.')));
  }
  // These two say nothing about anyone, and advice uses the words.
  std::erase(hosts, "localhost");
  std::erase(users, "root");
  hide_words(hosts, "[host]");
  hide_words(users, "[user]");
}

void Redactor::hide_folder(const std::filesystem::path& folder, const char* stand_in) {
  if (!folder.is_absolute()) return;
  std::error_code ignored;
  for (std::string name :
       {std::filesystem::canonical(folder, ignored), folder.lexically_normal()}) {
    while (name.ends_with('/')) name.pop_back();
    if (!name.empty()) rules_.emplace_back(pattern_of(name) + "(?![A-Za-z0-9_-])", stand_in);
  }
}

void Redactor::hide_words(std::vector<std::string> words, const char* stand_in) {
  std::erase(words, "");
  std::ranges::sort(words, std::greater(), &std::string::size);
  for (const std::string& word : words) {
    rules_.emplace_back("(^|[^A-Za-z0-9])" + pattern_of(word) + "(?![A-Za-z0-9])",
                        std::string("$1") + stand_in);
  }
}

std::string Redactor::redacted(const std::string& text) const {
  std::string result = text;
  for (const auto& [pattern, stand_in] : rules_) {
    result = std::regex_replace(result, pattern, stand_in);
  }
  return as_valid_utf8(result);
}

}  // namespace oldflame::report
