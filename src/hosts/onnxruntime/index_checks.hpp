// No index makes a kernel leave its table, so a bad one is reported when a run has been queued.
#pragma once

#include "onnxruntime/graph.hpp"

namespace oldflame::onnx {

class Card;

struct IndexRange {
  enum Kind {
    kEitherEnd,  // a negative index counts from the end
    kFromStart,
    kLength,  // from 0 to the extent itself
  };

  int64_t extent;
  Kind kind = kEitherEnd;

  bool operator==(const IndexRange&) const = default;
  int64_t end() const { return kind == kLength ? extent + 1 : extent; }
  // Throws std::invalid_argument unless it holds them all.
  void require_all(const Ints& indices) const;
};

// Of one pass, and of its replays.
struct IndexChecks {
  struct Check {
    const Node* node;
    IndexRange range;
    Value view;  // without its storage
    std::weak_ptr<Storage> storage;
    int input;  // of the partition, which the host reads; -1 if a launch checks the indices
  };

  // Before a replay.
  void clear_report(Card& card) const;
  // Throws std::invalid_argument, naming the node, if any index was bad.
  void require_none_bad(Card& card, const std::vector<Value>& inputs) const;

  std::vector<Check> checks;
  DevicePtr report = 0;  // an ops::BadIndexReport that counts the checks from 1, if any launches
};

}  // namespace oldflame::onnx
