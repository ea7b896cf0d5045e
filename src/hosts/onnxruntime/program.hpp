// A partition, compiled: its weights are on the card, and it keeps a recording for each shape.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "onnxruntime/arena.hpp"
#include "onnxruntime/card.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/options.hpp"
#include "runtime/recording.hpp"

namespace oldflame::onnx {

// What the partitions of one session share.
struct Workspace {
  Workspace(Card& on, Options given)
      : card(on), options(std::move(given)), arena(on.main().stream(), options.memory_limit()) {}

  // Between runs, or while they wait for the card.
  void give_spare_memory_back();

  Card& card;
  Options options;
  Arena arena;
  // By name and by a hash of their bytes, so that the branches of an If hold one copy.
  std::map<std::pair<std::string, size_t>, std::weak_ptr<Storage>> weights;
};

class Program {
 public:
  Program(Workspace& workspace, Graph graph);

  // Returns when the outputs are written. Any thread may call it.
  void run(Ort::KernelContext context);

 private:
  struct Step {
    const Node* node;
    const Operator* row;
    std::vector<EdgeId> last_reads;
  };

  // The shapes of the inputs, then the bytes of those that steer a pass.
  using Key = std::vector<int64_t>;

  // Its launches read and write the arena alone, since the caller's tensors move between runs.
  struct Plan {
    Key key;
    std::unique_ptr<runtime::Recording> recording;  // none until the key comes a second time
    std::vector<DevicePtr> inputs;
    std::vector<std::pair<DevicePtr, Ints>> outputs;
    std::vector<std::shared_ptr<void>> literals;
    IndexChecks index_checks;
  };

  void rewrite_nodes();
  void upload_weights();
  void fold_constants();
  void mark_last_reads();

  std::vector<Value> read_inputs(Ort::KernelContext context);
  Key key_of(const std::vector<Value>& inputs);
  void execute(Ort::KernelContext context, const std::vector<Value>& inputs);
  Pass begin_pass();
  void walk(Pass& pass);
  void run_directly(Ort::KernelContext context, const std::vector<Value>& inputs);
  void record(Ort::KernelContext context, const std::vector<Value>& inputs, Plan& plan);
  void write_outputs(Ort::KernelContext context, const Plan& plan);

  Workspace& workspace_;
  Card& card_;
  Graph graph_;
  std::vector<Step> steps_;
  Hoisted hoisted_;
  std::list<Plan> plans_;  // the latest first
  std::set<int> steering_inputs_;
  int generation_ = 0;  // of the arena that the plans were made in
  bool repeatable_;
};

// Runs one node, naming it in any error.
void run_node(Pass& pass, const Node& node, const Operator& row, Origin origin);

}  // namespace oldflame::onnx
