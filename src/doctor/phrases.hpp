// Finding the catalogue's phrases in a log, however its lines were wrapped and prefixed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doctor/text.hpp"

namespace oldflame::doctor {

// A text's letters, in lower case, and digits, with marks where its words and lines began.
class Letters {
 public:
  enum Mark : uint8_t { kWord = 1, kLine = 2, kDecimals = 4 };  // the last as in 35.2 and 12:35

  explicit Letters(std::string_view text);

  const std::string& letters() const { return letters_; }
  bool has(size_t at, Mark mark) const { return at < marks_.size() && (marks_[at] & mark) != 0; }
  size_t place_in_text(size_t at) const { return places_[at]; }

 private:
  std::string letters_;
  std::vector<uint8_t> marks_;
  std::vector<uint32_t> places_;
};

// One text for each way to make the (a|b) choices of `phrase`.
Strings choices_of(const std::string& phrase);

// All the phrases in one trie, which a text runs through as a nondeterministic automaton. Each
// letter visits a state at most once, so the time is linear whatever the text.
class PhraseSet {
 public:
  struct Match {
    size_t phrase;  // counted in the order of adding
    size_t first;   // its first and last letters
    size_t last;
  };

  // `text` has no choices left. A strict phrase has common words, so more of it must be on one
  // line.
  void add(std::string_view text, bool is_strict);
  // In the order of their first letters.
  std::vector<Match> find_in(const Letters& text) const;

 private:
  class Search;

  // Stands for the start of some phrases. Their symbols are letters, digits, the marks of gaps, and
  // ' ' between two numbers.
  struct Node {
    char symbol = 0;  // the last
    bool may_cross_lines = false;
    std::string next_symbols;
    std::vector<uint32_t> next_nodes;
    std::vector<size_t> phrases;  // those that end here

    // 0 if there is none.
    uint32_t after(char next) const;
  };

  std::vector<Node> nodes_ = std::vector<Node>(2);  // the roots come first: loose, then strict
  size_t count_ = 0;
};

}  // namespace oldflame::doctor
