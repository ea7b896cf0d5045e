// Replay. The host must see the results of some nodes, such as NonMaxSuppression, before it can go
// on. The steps between two of those are recorded and replayed together.
#pragma once

#include <list>
#include <memory>
#include <span>

#include "onnxruntime/arena.hpp"
#include "onnxruntime/operator.hpp"
#include "runtime/recording.hpp"

namespace oldflame::onnx {

struct Step {
  // The most that its launches have been seen to depend on. A stretch has steps of one kind.
  enum class Kind {
    kFixed,       // the shapes of the partition's inputs
    kVarying,     // shapes that came from data
    kUnrecorded,  // data that it brings to the host, or it queues more than launches
  };

  const Node* node;
  const Operator* row;  // null for a step that makes an output of the partition dense
  std::vector<EdgeId> last_reads;
  Kind kind = Kind::kFixed;
};

// Equal for two passes in which the step finds the same shapes and known values. It is never 0.
size_t signature_of(const Step& step, const Pass& pass);

class Stretch {
 public:
  Stretch(const Graph& graph, std::span<const Step> steps);

  size_t size() const { return size_; }

  // Takes the pass through the steps, by a replay if they have met the same state before, and
  // otherwise by `walk`. That returns false if it found a step that cannot be replayed.
  void run(Pass& pass, const std::function<bool()>& walk);

 private:
  // A value that outlasts the stretch.
  struct Result {
    EdgeId edge;
    Value value;  // if it lies in the arena, its storage is a pattern that holds no memory
    EdgeId view_of = kAbsent;           // an edge from before, if it shares that memory
    std::optional<Arena::Place> place;  // if it has new memory of the arena
  };

  struct Plan {
    Ints key;
    std::unique_ptr<runtime::Recording> recording;  // none until the key comes a second time
    std::vector<Result> results;
    std::vector<std::shared_ptr<void>> literals;
    IndexChecks index_checks;
    size_t peak = 0;
  };

  Ints key_of(const Pass& pass) const;
  void record(Pass& pass, const std::function<bool()>& walk, Plan& plan) const;
  void replay(Pass& pass, const Plan& plan) const;

  size_t size_;
  std::vector<EdgeId> reads_;   // from before it, and not constant
  std::vector<EdgeId> drops_;   // those of them that nothing after it reads
  std::vector<EdgeId> writes_;  // for steps after it
  std::list<Plan> plans_;       // the latest first
};

// Moves the entry with this key to the front of a list of the latest few. False if it is new.
template <typename Entry>
bool bring_forward(std::list<Entry>& latest, Ints key) {
  constexpr size_t kMostEntries = 16;
  if (const auto found = std::ranges::find(latest, key, &Entry::key); found != latest.end()) {
    latest.splice(latest.begin(), latest, found);
    return true;
  }
  latest.emplace_front(std::move(key));
  if (latest.size() > kMostEntries) latest.pop_back();
  return false;
}

}  // namespace oldflame::onnx
