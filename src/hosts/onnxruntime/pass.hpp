// One walk through a partition's nodes. Each works out its shapes, takes memory and launches.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "onnxruntime/graph.hpp"
#include "onnxruntime/index_checks.hpp"
#include "ops/core/context.hpp"

namespace oldflame::ops {
struct Places;
}

namespace oldflame::onnx {

class Allowance;
class Arena;
class Card;
struct Assignment;

// What nodes have made of their constants, by the node and a number of its own choosing.
using Hoisted = std::map<std::pair<const Node*, int>, Value>;

inline constexpr int kNoOutput = -1;

struct Pass {
  const Graph& graph;
  Card& card;
  Arena& arena;
  Allowance& allowance;
  Hoisted& hoisted;
  std::vector<Value> values;  // by edge
  // Gives the caller's own memory for an edge that leaves the partition, or 0. May be empty.
  std::function<DevicePtr(EdgeId, const Ints& shape)> direct;

  std::set<DevicePtr> input_addresses;  // with `direct`; a caller may bind one as an output too

  bool sizes_vary = false;  // for the arena, of the node at hand
  bool after_data = false;  // some node may have brought data to the host

  // Set as it goes:
  std::vector<std::weak_ptr<Storage>> deferred;  // oldest first; some have been evaluated
  IndexChecks index_checks;
  std::vector<IndexChecks> closed_checks;       // of earlier stretches
  std::vector<std::shared_ptr<void>> literals;  // card memory that its launches read
  std::set<int> inputs_read;                    // inputs whose elements steered it
  bool repeatable = true;                       // false if other data steered the node at hand

  void close_index_checks() {
    if (!index_checks.checks.empty()) closed_checks.push_back(std::exchange(index_checks, {}));
  }
};

// Out here, so that the name finds the overloads of ops.
template <typename Op>
void queue(ops::Context& context, const Op& op) {
  run(context, op);
}

// What an operator works with. Anything wrong with its arguments is a std::invalid_argument.
class Call {
 public:
  // With Origin::kConstant the results last for the session, and nothing is recorded.
  Call(Pass& pass, const Node& of, Origin origin)
      : node(of), pass_(pass), origin_(origin), first_deferred_(pass.deferred.size()) {}

  const Node& node;

  bool has(size_t input) const { return node.input(input) != kAbsent; }
  bool wants(size_t output) const { return node.output(output) != kAbsent; }
  // False, as a condition, if the node leaves it out.
  Value in(size_t input) const;
  std::vector<Value> inputs() const;
  void set(size_t output, Value value);

  DType output_type(size_t index) const { return *pass_.graph.edges[node.outputs[index]].type(); }

  // Brings it to the host.
  Value fetch(Value value);
  // The elements of a shape, a list of axes or the like. It waits for the card if it must.
  Ints ints(const Value& value) { return fetch(value).read<int64_t>(); }
  std::vector<double> reals(const Value& value) { return fetch(value).read<double>(); }
  // Of an input that holds one number.
  int64_t integer(size_t input, int64_t otherwise = 0);
  double real(size_t input, double otherwise = 0);
  // Of a list that was an attribute in older opsets, and is an input in newer ones.
  Ints ints(size_t input, std::string_view attribute);

  Value empty(DType type, Ints shape);
  // As empty(), and sets it. It spares a large output of the partition its last copy.
  Value output(size_t index, DType type, Ints shape);

  // As output(), with its elements. They may be computed only when something asks for its tensor.
  Value defer(Formula formula, int index = kNoOutput);
  // Makes them together, and computes their deferred sources on the way.
  void assign(std::span<const Assignment> assignments);

  // For an update of `old`, which is itself the result if the caller has bound it as both.
  Value output_from(size_t index, const Value& old, Ints shape, DType type);

  // Makes the run fail if one is out of range. Those that the card computes cost a launch.
  void check_indices(const Value& indices, IndexRange range);
  // The same with no launch, for those of a gather or scatter that is about to run.
  void check_indices(const Value& indices, ops::Places& places, size_t which);

  // Uploads a value that is only on the host. The tensor is good for the rest of this call.
  ops::Tensor operator()(const Value& value);
  std::optional<ops::Tensor> optional(const Value& value);
  ops::Context& context();
  template <typename Op>
  void run(const Op& op) {
    queue(context(), op);
  }

  // make(), which reads only `sources`. If those are constants it is called once for the session.
  Value hoist(int slot, std::initializer_list<Value> sources, const std::function<Value()>& make);

 private:
  DevicePtr callers_memory(size_t index, const Ints& shape) const;
  // The number under which a kernel must report them, or 0 if none need.
  uint32_t list_check(const Value& indices, IndexRange range);

  Pass& pass_;
  Origin origin_;
  size_t first_deferred_;  // of Pass::deferred, by this call
  std::vector<std::shared_ptr<Storage>> held_;
};

// Gives `storage` card memory of its own, which counts against the session's limit.
void place_for_good(Card& card, Allowance& allowance, Storage& storage);
// Whatever writes it must have finished.
void bring_to_host(Card& card, Storage& storage);

}  // namespace oldflame::onnx
