// Takes out of a text what would identify its author or their machine.
#pragma once

#include <filesystem>
#include <regex>
#include <string>
#include <utility>
#include <vector>

namespace oldflame::report {

class Redactor {
 public:
  // Learns the names of this machine and its user. `scratch` is the report's temporary folder.
  explicit Redactor(const std::filesystem::path& scratch);

  // Valid UTF-8 with no control codes, UUIDs, home folders, user names or host names.
  std::string redacted(const std::string& text) const;

 private:
  void hide_folder(const std::filesystem::path& folder, const char* stand_in);
  void hide_words(std::vector<std::string> words, const char* stand_in);

  std::vector<std::pair<std::regex, std::string>> rules_;  // in the order of their use
};

}  // namespace oldflame::report
