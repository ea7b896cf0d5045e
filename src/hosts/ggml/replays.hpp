// Graphs that a card has run before. In decoding, a host sends the same graph token after token.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "ggml/abi.hpp"
#include "runtime/recording.hpp"

namespace oldflame::ggml {

// Used under the card's lock.
class Replays {
 public:
  // Calls `queue` for a graph that is new, records that call the second time, and from then on
  // replays the recording instead.
  void run(runtime::Stream& stream, Graph* graph, const std::function<void()>& queue);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::vector<std::byte> key;
    int nodes = 0;
    std::optional<runtime::Recording> recording;
  };

  void describe(Graph* graph);

  uint64_t generation_ = 0;     // of the packed weights, which all entries were made under
  std::vector<std::byte> key_;  // of the graph in hand; kept so that its memory is reused
  std::list<Entry> entries_;    // the most recently used first
};

}  // namespace oldflame::ggml
