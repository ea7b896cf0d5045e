#include "cli/arguments.hpp"

#include <string_view>

#include "cli/status.hpp"

namespace oldflame::cli {
namespace {

bool takes_value(std::string_view word) {
  return word == "--emulate" || word == "--kernels" || word == "--stats" || word == "--memory" ||
         word == "--weight" || word == "--name";
}

bool is_own_option(std::string_view word) {
  return word == "--strict" || takes_value(word.substr(0, word.find('=')));
}

// llama-server has these too, so they are ours only before any of its words.
bool is_question(std::string_view word) {
  return word == "-h" || word == "--help" || word == "--version";
}

}  // namespace

Arguments split_arguments(const Words& words) {
  Arguments split;
  std::string_view command;
  auto next = words.begin();
  while (next != words.end()) {
    const std::string& word = *next;
    const bool is_option = word.starts_with('-');
    if (command == "run" && !is_option) break;
    ++next;
    if (word == "--" && (command == "run" || command == "serve")) break;
    if (command == "serve" && !is_own_option(word) &&
        !(is_question(word) && split.passed.empty())) {
      split.passed.push_back(word);
      continue;
    }
    split.own.push_back(word);
    if (takes_value(word) && next != words.end() && *next != "--") split.own.push_back(*next++);
    if (command.empty() && !is_option) command = word;
  }
  split.passed.insert(split.passed.end(), next, words.end());
  return split;
}

void refuse_empty_values(const Words& own) {
  std::string option;
  for (const std::string& word : own) {
    std::string_view value = word;
    if (const size_t equals = word.find('='); word.starts_with("--") && equals < word.size()) {
      option = word.substr(0, equals);
      value.remove_prefix(equals + 1);
    }
    if (value.find_first_not_of(" \t\r\n") == std::string_view::npos) {
      throw UsageError((option.empty() ? "an argument" : "the value after " + option) +
                       " is empty. Give a value, or leave it out.");
    }
    option = word.starts_with("--") && word.find('=') == std::string::npos ? word : "";
  }
}

}  // namespace oldflame::cli
