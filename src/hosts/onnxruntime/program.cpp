#include "onnxruntime/program.hpp"

#include <algorithm>

#include "onnxruntime/arrays.hpp"
#include "runtime/allocator.hpp"

namespace oldflame::onnx {
namespace {

constexpr size_t kMostPlans = 16;

// 0 for an output with no elements.
DevicePtr output_address(Card& card, Ort::KernelContext context, size_t index, const Ints& shape) {
  void* const address = context.GetOutput(index, shape).GetTensorMutableRawData();
  if (address == nullptr && product(shape) > 0) {
    card.refuse_unallocated(fmt::format("an output of shape {}", shape));
  }
  card.wait_for_owner(address);
  return reinterpret_cast<DevicePtr>(address);
}

// Queued work may not outlive the memory that it uses, even when a pass ends in an error.
struct Drain {
  Card& card;
  ~Drain() {
    try {
      card.side().stream().synchronize();
      card.main().stream().synchronize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): run() meets it again
    }
  }
};

}  // namespace

void run_node(Pass& pass, const Node& node, const Operator& row, Origin origin) {
  Call call(pass, node, origin);
  naming(node, [&] {
    row.run(call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      require(!call.wants(i) || pass.values[node.outputs[i]], "Oldflame lacks its output {}", i);
    }
  });
}

void Workspace::give_spare_memory_back() {
  const std::scoped_lock lock(card.mutex());
  arena.release();
  card.device().allocator().empty_cache();
}

void Program::run(Ort::KernelContext context) {
  const std::scoped_lock lock(card_.mutex());
  const std::vector<Value> inputs = read_inputs(context);
  Arena& arena = workspace_.arena;
  // The arena may be in pieces that suited other shapes, so it gets one fresh start.
  for (bool may_retry = arena.bytes() > 0;; may_retry = false) {
    try {
      execute(context, inputs);
      card_.main().stream().synchronize();
      return;
    } catch (const runtime::OutOfMemory&) {
      plans_.clear();
      arena.release();
      if (!may_retry) throw;
    } catch (const driver::Error&) {
      card_.main().clear_tickets();  // a replay does not pass through Context::launch()
      throw;
    }
  }
}

std::vector<Value> Program::read_inputs(Ort::KernelContext context) {
  std::vector<Value> inputs(graph_.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph_.inputs[i] == kAbsent) continue;
    const Edge& edge = graph_.edges[graph_.inputs[i]];
    const Ort::ConstValue tensor = context.GetInput(i);
    auto storage = std::make_shared<Storage>(Origin::kData, tensor.GetTensorSizeInBytes(), i);
    storage->address = reinterpret_cast<DevicePtr>(tensor.GetTensorRawData());
    if (storage->bytes > 0 && card_of(Ort::GetEpApi().Value_GetMemoryDevice(tensor)) != &card_) {
      throw std::runtime_error(fmt::format("'{}' is not in the session's card", edge.name));
    }
    if (storage->bytes > 0 && storage->address == 0) {
      card_.refuse_unallocated(fmt::format("the input '{}'", edge.name));
    }
    if (storage->bytes > 0) card_.wait_for_owner(tensor.GetTensorRawData());
    inputs[i] = Value::dense(std::move(storage), *edge.type(),
                             tensor.GetTensorTypeAndShapeInfo().GetShape());
  }
  return inputs;
}

Program::Key Program::key_of(const std::vector<Value>& inputs) {
  Key key;
  for (const Value& input : inputs) key = std::move(key) + Ints{input.rank()} + input.shape;
  for (const int index : steering_inputs_) {
    const Storage& storage = *inputs[index].storage;
    const size_t start = key.size();
    key.resize(start + storage.bytes / sizeof(int64_t) + 1);
    card_.download(&key[start], storage.address, storage.bytes);
  }
  return key;
}

// The first shape is recorded at once. Others wait until they come again, since a decoder's do not.
void Program::execute(Ort::KernelContext context, const std::vector<Value>& inputs) {
  if (!repeatable_) return run_directly(context, inputs);
  const int generation = workspace_.arena.generation();
  if (std::exchange(generation_, generation) != generation) plans_.clear();

  Key key = key_of(inputs);
  const auto found = std::ranges::find(plans_, key, &Plan::key);
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
  } else {
    plans_.emplace_front(std::move(key));
    if (plans_.size() > kMostPlans) plans_.pop_back();
    if (plans_.size() > 1) return run_directly(context, inputs);
  }

  Plan& plan = plans_.front();
  if (!plan.recording) return record(context, inputs, plan);
  const Drain drain{card_};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    card_.main().stream().copy(plan.inputs[i], inputs[i].storage->address, inputs[i].bytes());
  }
  plan.index_checks.clear_report(card_);
  plan.recording->replay();
  plan.index_checks.require_none_bad(card_, inputs);
  write_outputs(context, plan);
}

Pass Program::begin_pass() {
  Pass pass = {graph_, card_, workspace_.arena, hoisted_};
  for (const Edge& edge : graph_.edges) pass.values.push_back(edge.constant);
  return pass;
}

// Leaves the outputs dense and on the card.
void Program::walk(Pass& pass) {
  for (const Step& step : steps_) {
    Origin origin = Origin::kShapes;
    for (const EdgeId id : step.node->inputs) {
      if (id != kAbsent) origin = std::max(origin, pass.values[id].storage->origin);
    }
    run_node(pass, *step.node, *step.row, origin);
    for (const EdgeId id : step.last_reads) pass.values[id] = {};
  }
  const Node none;
  Call call(pass, none, Origin::kData);
  for (const EdgeId id : graph_.outputs) {
    Value& value = pass.values[id];
    value = dense(call, cast(call, value, *graph_.edges[id].type()));
    call(value);
  }
  repeatable_ = repeatable_ && pass.repeatable;
  steering_inputs_.merge(pass.inputs_read);
}

void Program::run_directly(Ort::KernelContext context, const std::vector<Value>& inputs) {
  Pass pass = begin_pass();
  const Drain drain{card_};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    pass.values[graph_.inputs[i]] = inputs[i];
    pass.input_addresses.insert(inputs[i].storage->address);
  }
  pass.direct = [&](EdgeId id, const Ints& shape) -> DevicePtr {
    const auto found = std::ranges::find(graph_.outputs, id);
    if (found == graph_.outputs.end()) return 0;
    return output_address(card_, context, found - graph_.outputs.begin(), shape);
  };
  walk(pass);
  pass.index_checks.require_none_bad(card_, inputs);
  Plan once;
  for (const EdgeId id : graph_.outputs) {
    once.outputs.emplace_back(pass.values[id].tensor().data, pass.values[id].shape);
  }
  write_outputs(context, once);
}

void Program::record(Ort::KernelContext context, const std::vector<Value>& inputs, Plan& plan) {
  runtime::Stream& stream = card_.main().stream();
  Pass pass = begin_pass();
  Plan made;
  const Drain drain{card_};
  made.inputs.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    auto staged = std::make_shared<Storage>(Origin::kData, inputs[i].bytes(), i);
    workspace_.arena.place(*staged);
    made.inputs[i] = staged->address;
    stream.copy(staged->address, inputs[i].storage->address, staged->bytes);
    pass.values[graph_.inputs[i]] =
        Value::dense(std::move(staged), inputs[i].type, inputs[i].shape);
  }
  made.recording = std::make_unique<runtime::Recording>(stream, [&] { walk(pass); });
  for (const EdgeId id : graph_.outputs) {
    made.outputs.emplace_back(pass.values[id].tensor().data, pass.values[id].shape);
  }
  pass.index_checks.require_none_bad(card_, inputs);
  made.key = key_of(inputs);  // more inputs may be known to steer by now
  write_outputs(context, made);

  repeatable_ = repeatable_ && made.recording->is_whole();
  if (!repeatable_) return plans_.clear();
  made.literals = std::move(pass.literals);
  made.index_checks = std::move(pass.index_checks);
  plan = std::move(made);
}

void Program::write_outputs(Ort::KernelContext context, const Plan& plan) {
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const auto& [from, shape] = plan.outputs[i];
    const DevicePtr to = output_address(card_, context, i, shape);
    const size_t bytes = product(shape) * size_of(*graph_.edges[graph_.outputs[i]].type());
    if (to != from) card_.main().stream().copy(to, from, bytes);
  }
}

}  // namespace oldflame::onnx
