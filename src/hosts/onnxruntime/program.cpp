#include "onnxruntime/program.hpp"

#include <algorithm>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/formula.hpp"
#include "runtime/allocator.hpp"
#include "runtime/settings.hpp"

namespace oldflame::onnx {
namespace {

// 0 for an output with no elements.
DevicePtr output_address(Card& card, Ort::KernelContext context, size_t index, const Ints& shape,
                         size_t bytes) {
  // ONNX Runtime asks for the memory only once. So if the arena could make room for it, we try
  // first, while the run can still start afresh. The allocator keeps the block for that request.
  if (card.arena().has_excess()) const runtime::Buffer trial(card.side().stream(), bytes);
  void* const address = context.GetOutput(index, shape).GetTensorMutableRawData();
  if (address == nullptr && product(shape) > 0) {
    card.refuse_unallocated(fmt::format("an output of shape {}", shape));
  }
  card.wait_for_owner(address);
  return reinterpret_cast<DevicePtr>(address);
}

// The caller gets dense tensors of the card's.
void finish_output(Pass& pass, const Node& ending) {
  Call call(pass, ending, Origin::kData);
  const Value value = dense(call, cast(call, call.in(0), call.output_type(0)));
  call(value);
  call.set(0, value);
}

// A few fixed steps between varying ones gain nothing from a recording of their own, and would cut
// the chains that pass them.
void join_varying_stretches(std::vector<Step>& steps) {
  constexpr int kLeastFixedSteps = 16;
  for (auto last = steps.end(), step = steps.begin(); step != steps.end(); ++step) {
    if (step->kind == Step::Kind::kFixed) continue;
    const bool varies = step->kind == Step::Kind::kVarying;
    if (varies && last != steps.end() && step - last <= kLeastFixedSteps) {
      for (; last != step; ++last) last->kind = Step::Kind::kVarying;
    }
    last = varies ? step : steps.end();
  }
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
  Call call(pass, node, row.draws ? Origin::kData : origin);
  naming(node, [&] {
    row.run(call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      require(!call.wants(i) || pass.values[node.outputs[i]], "Oldflame lacks its output {}", i);
    }
  });
}

void Workspace::give_spare_memory_back() {
  const std::scoped_lock lock(card.mutex());
  card.arena().shrink(allowance);
  card.device().allocator().empty_cache();
}

void Program::run(Ort::KernelContext context) {
  const std::scoped_lock lock(card_.mutex());
  const std::vector<Value> inputs = read_inputs(context);
  Arena& arena = card_.arena();
  // The arena may be in pieces that suited other shapes or sessions, so it gets one fresh start.
  for (bool is_first_try = true;; is_first_try = false) {
    bool may_retry = false;
    try {
      const Arena::Turn turn(arena, workspace_.allowance);
      may_retry = is_first_try && arena.bytes() > 0;
      execute(context, inputs);
      card_.main().stream().synchronize();
      return;
    } catch (const runtime::OutOfMemory&) {
      arena.shrink(workspace_.allowance);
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
    const void* const data = tensor.GetTensorRawData();
    storage->address = reinterpret_cast<DevicePtr>(data);
    const OrtMemoryDevice* const memory = Ort::GetEpApi().Value_GetMemoryDevice(tensor);
    if (storage->bytes > 0 && is_host_memory(memory)) {
      // 1.23 takes no copying kernel from us, and leaves what the CPU has computed where it is.
      auto buffer = std::make_shared<runtime::Buffer>(card_.side().stream(), storage->bytes);
      storage->address = buffer->address();
      card_.upload(storage->address, data, storage->bytes);
      storage->lease = std::move(buffer);
    } else if (storage->bytes > 0) {
      if (card_of(memory) != &card_) {
        throw std::runtime_error(fmt::format("'{}' is not in the session's card", edge.name));
      }
      if (data == nullptr) card_.refuse_unallocated(fmt::format("the input '{}'", edge.name));
      card_.wait_for_owner(data);
    }
    inputs[i] = Value::dense(std::move(storage), *edge.type(),
                             tensor.GetTensorTypeAndShapeInfo().GetShape());
  }
  return inputs;
}

Ints Program::key_of(const std::vector<Value>& inputs) {
  Ints key = {std::ssize(steering_inputs_)};
  for (const Value& input : inputs) key = std::move(key) + Ints{input.rank()} + input.shape;
  for (const int index : steering_inputs_) {
    const Storage& storage = *inputs[index].storage;
    const size_t start = key.size();
    key.resize(start + storage.bytes / sizeof(int64_t) + 1);
    card_.download(&key[start], storage.address, storage.bytes);
  }
  return key;
}

// The first shapes are recorded at once. Others wait until they come again, since a decoder's do
// not.
Program::Shapes* Program::shapes_to_replay(const std::vector<Value>& inputs) {
  if (runtime::settings().safe) return nullptr;
  const int generation = card_.arena().generation();
  if (std::exchange(generation_, generation) != generation) {
    for (Shapes& shapes : seen_) shapes.stretches.clear();
  }
  return bring_forward(seen_, key_of(inputs)) || seen_.size() == 1 ? &seen_.front() : nullptr;
}

void Program::execute(Ort::KernelContext context, const std::vector<Value>& inputs) {
  const size_t steering = steering_inputs_.size();
  Shapes* const shapes = shapes_to_replay(inputs);
  Pass pass = begin_pass();
  const Drain drain{card_};
  if (shapes == nullptr) {
    run_directly(context, inputs, pass);
  } else {
    run_in_stretches(inputs, pass, *shapes);
    if (steering_inputs_.size() != steering) shapes->key = key_of(inputs);
  }
  pass.close_index_checks();
  for (const IndexChecks& checks : pass.closed_checks) checks.require_none_bad(card_, inputs);
  write_outputs(context, pass);
}

Pass Program::begin_pass() {
  return {graph_,        card_,
          card_.arena(), workspace_.allowance,
          hoisted_,      std::vector<Value>(graph_.edges.size())};
}

// Gives the step that is next, which is before `end` if one cannot be recorded.
size_t Program::walk(Pass& pass, size_t first, size_t end, Shapes* shapes) {
  for (size_t i = first; i < end; ++i) {
    Step& step = steps_[i];
    Origin origin = Origin::kShapes;
    for (const EdgeId id : step.node->inputs) {
      if (id == kAbsent) continue;
      if (!pass.values[id]) pass.values[id] = graph_.edges[id].constant;
      origin = std::max(origin, pass.values[id].storage->origin);
    }
    if (shapes != nullptr && pass.after_data && step.kind == Step::Kind::kFixed) {
      const size_t now = signature_of(step, pass);
      const size_t before = std::exchange(shapes->signatures[i], now);
      if (before != 0 && before != now) step.kind = Step::Kind::kVarying;
    }
    pass.sizes_vary = step.kind != Step::Kind::kFixed;
    if (step.row != nullptr) {
      run_node(pass, *step.node, *step.row, origin);
    } else {
      finish_output(pass, *step.node);
    }
    for (const EdgeId id : step.last_reads) pass.values[id] = {};
    steering_inputs_.merge(pass.inputs_read);
    if (!std::exchange(pass.repeatable, true) ||
        runtime::Recording::is_spoiled_on(card_.main().stream())) {
      step.kind = Step::Kind::kUnrecorded;
    }
    if (step.kind == Step::Kind::kUnrecorded) {
      pass.after_data = true;
      end = i + 1;
    }
  }
  evaluate_deferred(pass);  // a replay leaves only values that have their elements
  return end;
}

void Program::run_directly(Ort::KernelContext context, const std::vector<Value>& inputs,
                           Pass& pass) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    pass.values[graph_.inputs[i]] = inputs[i];
    pass.input_addresses.insert(inputs[i].storage->address);
  }
  pass.direct = [this, context](EdgeId id, const Ints& shape) -> DevicePtr {
    const auto found = std::ranges::find(graph_.outputs, id);
    if (found == graph_.outputs.end()) return 0;
    const size_t bytes = graph_.edges[id].bytes(shape);
    return output_address(card_, context, found - graph_.outputs.begin(), shape, bytes);
  };
  for (size_t next = 0; next < steps_.size();) next = walk(pass, next, steps_.size(), nullptr);
}

void Program::run_in_stretches(const std::vector<Value>& inputs, Pass& pass, Shapes& shapes) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    auto staged = std::make_shared<Storage>(Origin::kData, inputs[i].storage->bytes, i);
    pass.arena.place(*staged);
    card_.main().stream().copy(staged->address, inputs[i].storage->address, staged->bytes);
    pass.values[graph_.inputs[i]] =
        Value::dense(std::move(staged), inputs[i].type, inputs[i].shape);
  }
  join_varying_stretches(steps_);
  for (size_t next = 0; next < steps_.size();) {
    const size_t first = next;
    const Step::Kind kind = steps_[first].kind;
    if (kind == Step::Kind::kUnrecorded) {
      next = walk(pass, first, first + 1, &shapes);
      continue;
    }
    while (next < steps_.size() && steps_[next].kind == kind) ++next;
    const std::span<const Step> steps(&steps_[first], next - first);
    Stretch& stretch = shapes.stretches.try_emplace(first, graph_, steps).first->second;
    if (stretch.size() != steps.size()) stretch = Stretch(graph_, steps);
    stretch.run(pass, [&] {
      next = walk(pass, first, next, &shapes);
      return steps_[next - 1].kind != Step::Kind::kUnrecorded;
    });
  }
}

void Program::write_outputs(Ort::KernelContext context, const Pass& pass) {
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    const Value& value = pass.values[graph_.outputs[i]];
    const size_t bytes = graph_.edges[graph_.outputs[i]].bytes(value.shape);
    const DevicePtr from = value.tensor().data;
    const DevicePtr to = output_address(card_, context, i, value.shape, bytes);
    if (to != from) card_.main().stream().copy(to, from, bytes);
  }
}

}  // namespace oldflame::onnx
