#include "doctor/phrases.hpp"

#include <algorithm>

namespace oldflame::doctor {
namespace {

// In letters and digits.
constexpr size_t kShortGap = 26;
constexpr size_t kLongestGap = 100;
constexpr size_t kLongestPrefix = 160;
constexpr size_t kTellingLetters = 8;  // more than the "cuda" that ends many a line
constexpr int kMostSkips = 4;

bool is_gap(char symbol) { return symbol == '*' || symbol == '~'; }

}  // namespace

Letters::Letters(std::string_view text) {
  uint8_t pending = kWord | kLine;
  for (size_t place = 0; place < text.size(); ++place) {
    const char c = text[place];
    if (!is_letter(c) && !is_digit(c)) {
      pending |= c == '\n' ? kWord | kLine : kWord;
      continue;
    }
    if (!letters_.empty() && is_digit(letters_.back()) != is_digit(c)) pending |= kWord;
    if (is_digit(c) && place >= 2 && is_digit(text[place - 2]) &&
        (text[place - 1] == '.' || text[place - 1] == ':')) {
      pending |= kDecimals;
    }
    letters_ += static_cast<char>(c | 0x20);
    marks_.push_back(pending);
    places_.push_back(place);
    pending = 0;
  }
}

Strings choices_of(const std::string& phrase) {
  const size_t open = phrase.find('(');
  if (open == std::string::npos) return {phrase};
  Strings options(1);
  size_t at = open + 1;
  for (int depth = 0; depth > 0 || phrase.at(at) != ')'; ++at) {
    const char c = phrase.at(at);
    depth += (c == '(') - (c == ')');
    if (c == '|' && depth == 0) {
      options.emplace_back();
    } else {
      options.back() += c;
    }
  }
  Strings all;
  for (const std::string& option : options) {
    const Strings rest = choices_of(phrase.substr(0, open) + option + phrase.substr(at + 1));
    all.insert(all.end(), rest.begin(), rest.end());
  }
  return all;
}

uint32_t PhraseSet::Node::after(char next) const {
  for (size_t i = 0; i < next_symbols.size(); ++i) {
    if (next_symbols[i] == next) return next_nodes[i];
  }
  return 0;
}

void PhraseSet::add(std::string_view text, bool is_strict) {
  uint32_t node = is_strict ? 1 : 0;
  size_t depth = 0;
  const auto extend = [&](char symbol) {
    ++depth;
    if (nodes_[node].after(symbol) == 0) {
      nodes_[node].next_symbols += symbol;
      nodes_[node].next_nodes.push_back(nodes_.size());
      nodes_.push_back({symbol, !is_strict || depth >= kTellingLetters});
    }
    node = nodes_[node].after(symbol);
  };
  char before = ' ';
  for (const char c : text) {
    if (is_digit(c) && !is_digit(before) && is_digit(nodes_[node].symbol)) extend(' ');
    if (is_letter(c) || is_digit(c) || is_gap(c)) extend(static_cast<char>(c | 0x20));
    before = c;
  }
  nodes_[node].phrases.push_back(count_++);
}

class PhraseSet::Search {
 public:
  Search(const std::vector<Node>& nodes, const Letters& text)
      : nodes_(nodes), text_(text), next_(nodes.size()), gaps_(nodes.size()) {}

  std::vector<Match> run() {
    std::vector<State> present;
    for (at_ = 0; at_ < text_.letters().size(); ++at_) {
      present.swap(next_.states);
      next_.states.clear();
      const bool starts_word = text_.has(at_, Letters::kWord);
      const bool starts_line = text_.has(at_, Letters::kLine);
      for (const State& state : present) {
        open_gaps(state, starts_line);
        // A number may be wrapped, but two numbers are not one.
        const Node& node = nodes_[state.node];
        if (!(is_digit(node.symbol) && is_digit(letter()) && starts_word && !starts_line)) {
          advance(state, state.node);
        }
        if (is_digit(node.symbol) && node.after(' ') != 0) advance(state, node.after(' '));
      }
      if (!starts_word) continue;
      close_gaps(starts_line);
      for (const uint32_t root : {0, 1}) advance({.first = at_}, root);
    }
    return std::move(matches_);
  }

 private:
  struct State {
    uint32_t node = 0;
    int skips = 0;  // of lines' prefixes
    size_t first = 0;
    // For a gap: the first letter beyond its reach, and how many more lines it may enter.
    size_t end = 0;
    int lines_left = 0;
  };

  // Holds one state for each node and number of skips.
  struct States {
    explicit States(size_t nodes) : places(nodes * (kMostSkips + 1)) {}

    static size_t key_of(const State& state) { return state.node * (kMostSkips + 1) + state.skips; }

    // A new state has the same future as an old one, or a longer reach.
    void put(const State& state) {
      uint32_t& place = places[key_of(state)];
      if (place < states.size() && key_of(states[place]) == key_of(state)) {
        const size_t first = std::max(states[place].first, state.first);
        states[place] = state;
        states[place].first = first;
      } else {
        place = states.size();
        states.push_back(state);
      }
    }

    std::vector<State> states;
    std::vector<uint32_t> places;  // may be stale
  };

  char letter() const { return text_.letters()[at_]; }

  // Takes the present letter.
  void advance(const State& state, uint32_t from) {
    const uint32_t node = nodes_[from].after(letter());
    if (node == 0) return;
    next_.put({node, state.skips, state.first});
    const bool number_goes_on =
        is_digit(letter()) && at_ + 1 < text_.letters().size() &&
        (!text_.has(at_ + 1, Letters::kWord) || text_.has(at_ + 1, Letters::kDecimals));
    if (number_goes_on) return;
    for (const size_t phrase : nodes_[node].phrases) matches_.push_back({phrase, state.first, at_});
  }

  // A gap reaches into the next two lines, since JSON that holds a line in each record has the rest
  // of a record between them.
  void open_gaps(const State& state, bool starts_line) {
    const Node& node = nodes_[state.node];
    for (size_t i = 0; i < node.next_symbols.size(); ++i) {
      if (!is_gap(node.next_symbols[i])) continue;
      const uint32_t gap = node.next_nodes[i];
      const size_t reach = node.next_symbols[i] == '*' ? kLongestGap : kShortGap;
      gaps_.put({gap, state.skips, state.first, at_ + reach, nodes_[gap].may_cross_lines ? 2 : 0});
    }
    // A wrapped line may go on after a time stamp, a host's name, or any other prefix.
    if (starts_line && node.may_cross_lines && state.skips < kMostSkips) {
      gaps_.put({state.node, state.skips + 1, state.first, at_ + kLongestPrefix, 2});
    }
  }

  // Any word may end a gap, but a number after a line's prefix could be the prefix's own.
  void close_gaps(bool starts_line) {
    open_.swap(gaps_.states);
    gaps_.states.clear();
    for (State gap : open_) {
      if (at_ >= gap.end || (starts_line && gap.lines_left-- == 0)) continue;
      gaps_.put(gap);
      if (is_gap(nodes_[gap.node].symbol) || !is_digit(letter())) advance(gap, gap.node);
    }
  }

  const std::vector<Node>& nodes_;
  const Letters& text_;
  size_t at_ = 0;
  States next_;  // those that have taken the present letter
  States gaps_;
  std::vector<State> open_;
  std::vector<Match> matches_;
};

std::vector<PhraseSet::Match> PhraseSet::find_in(const Letters& text) const {
  std::vector<Match> matches = Search(nodes_, text).run();
  std::ranges::stable_sort(matches, {}, &Match::first);
  return matches;
}

}  // namespace oldflame::doctor
