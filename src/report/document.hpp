// What a report holds, as Markdown and as JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cards/cards.hpp"
#include "report/step.hpp"

namespace oldflame::report {

// A file is a report, and so may be replaced by a later one, if it starts with this.
inline constexpr std::string_view kMark = "<!-- Written by 'oldflame report'. -->";

struct Card {
  std::string name;
  cards::Arch capability;
  std::string kernel_set;  // the one in use
};

struct Entry {
  std::string name;
  Outcome outcome;
  double seconds = 0;
};

// Every text in it has been redacted.
struct Document {
  std::string version;
  std::string system;
  std::vector<std::string> settings;  // NAME=VALUE
  bool quick = false;
  bool emulated = false;
  std::vector<Card> cards;
  std::vector<Entry> entries;
  bool complete = false;  // every step has had its turn

  // It is complete, a card was found, and no step failed, crashed or hung.
  bool passed() const;
};

const char* name_of(Status status);

std::string markdown_of(const Document& document);
std::string json_of(const Document& document, const std::string& markdown_path);

// Replaces the file whole. Throws std::runtime_error, and changes nothing, if it cannot be written
// or holds anything but a report.
void save_markdown(const Document& document, const std::string& path);

}  // namespace oldflame::report
