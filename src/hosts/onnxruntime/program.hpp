// A partition, compiled: its weights are on the card, and it keeps recordings for each shape.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "onnxruntime/arena.hpp"
#include "onnxruntime/card.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/options.hpp"
#include "onnxruntime/stretch.hpp"

namespace oldflame::onnx {

// What the partitions of one session share.
struct Workspace {
  Workspace(Card& on, Options given)
      : card(on), options(std::move(given)), allowance(options.memory_limit()) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { card.arena().forget(allowance); }

  // Between runs, or while they wait for the card.
  void give_spare_memory_back();

  Card& card;
  Options options;
  Allowance allowance;
  // By name and by a hash of their bytes, so that the branches of an If hold one copy.
  std::map<std::pair<std::string, size_t>, std::weak_ptr<Storage>> weights;
};

class Program {
 public:
  Program(Workspace& workspace, Graph graph);

  // Returns when the outputs are written. Any thread may call it.
  void run(Ort::KernelContext context);

 private:
  // What is kept for one set of inputs. Recorded launches read and write the arena alone, since
  // the caller's tensors move between runs.
  struct Shapes {
    Ints key;  // the shapes of the inputs, then the bytes of those that steer a pass
    std::map<size_t, Stretch> stretches;  // by their first steps
    std::map<size_t, size_t> signatures;  // of the steps after data, when they were last walked
  };

  void rewrite_nodes();
  void upload_weights();
  void fold_constants();
  void list_steps();
  void mark_last_reads();

  std::vector<Value> read_inputs(Ort::KernelContext context);
  Ints key_of(const std::vector<Value>& inputs);
  Shapes* shapes_to_replay(const std::vector<Value>& inputs);
  void execute(Ort::KernelContext context, const std::vector<Value>& inputs);
  Pass begin_pass();
  size_t walk(Pass& pass, size_t first, size_t end, Shapes* shapes);
  void run_directly(Ort::KernelContext context, const std::vector<Value>& inputs, Pass& pass);
  void run_in_stretches(const std::vector<Value>& inputs, Pass& pass, Shapes& shapes);
  void write_outputs(Ort::KernelContext context, const Pass& pass);

  Workspace& workspace_;
  Card& card_;
  Graph graph_;
  std::list<Node> endings_;  // of the last steps, one for each output
  std::vector<Step> steps_;
  Hoisted hoisted_;
  std::list<Shapes> seen_;  // the latest first
  std::set<int> steering_inputs_;
  int generation_ = 0;  // of the arena that the stretches were recorded in
};

// Runs one node, naming it in any error.
void run_node(Pass& pass, const Node& node, const Operator& row, Origin origin);

}  // namespace oldflame::onnx
