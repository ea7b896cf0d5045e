#include "onnxruntime/stretch.hpp"

#include <algorithm>
#include <cstring>

#include "onnxruntime/card.hpp"

namespace oldflame::onnx {
namespace {

// All that an operator can learn of a value without waiting for the card, but for its address.
void describe(const Value& value, const Arena& arena, Ints& key) {
  const Storage& storage = *value.storage;
  key = std::move(key) + Ints{value.rank()} + value.shape + value.strides +
        Ints{static_cast<int64_t>(value.type), value.offset, static_cast<int64_t>(storage.origin),
             static_cast<int64_t>(storage.bytes), storage.input};
  const bool only_on_card = storage.host == nullptr ||
                            (storage.origin == Origin::kData && arena.place_of(storage) != nullptr);
  if (value.is_constant()) {
    key.push_back(reinterpret_cast<int64_t>(&storage));
  } else if (only_on_card) {
    key.push_back(0);
  } else {
    key.push_back(1);
    const size_t start = key.size();
    key.resize(start + storage.bytes / sizeof(int64_t) + 1);
    std::memcpy(&key[start], storage.host, storage.bytes);
  }
}

std::shared_ptr<Storage> without_memory(const Storage& storage) {
  auto same = std::make_shared<Storage>(storage);
  same->lease = nullptr;
  if (storage.host != nullptr) same->host = same->copy.data();
  return same;
}

}  // namespace

size_t signature_of(const Step& step, const Pass& pass) {
  Ints key;
  for (const EdgeId id : step.node->inputs) {
    if (id != kAbsent) describe(pass.values[id], pass.arena, key);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(key.data()),
                               key.size() * sizeof(int64_t));
  return std::hash<std::string_view>()(bytes) | 1;
}

Stretch::Stretch(const Graph& graph, std::span<const Step> steps) : size_(steps.size()) {
  std::set<EdgeId> read, written;
  for (const Step& step : steps) {
    for (const EdgeId id : step.node->inputs) {
      if (id != kAbsent && !graph.edges[id].constant && !written.contains(id)) read.insert(id);
    }
    written.insert(step.node->outputs.begin(), step.node->outputs.end());
    for (const EdgeId id : step.last_reads) {
      written.erase(id);
      if (read.contains(id)) drops_.push_back(id);
    }
  }
  written.erase(kAbsent);
  reads_.assign(read.begin(), read.end());
  writes_.assign(written.begin(), written.end());
}

// The launches also use memory that is free when they start, or that the last view of an input
// frees on the way.
Ints Stretch::key_of(const Pass& pass) const {
  Ints key;
  for (const EdgeId id : reads_) {
    const Value& value = pass.values[id];
    describe(value, pass.arena, key);
    const bool is_placed = pass.arena.place_of(*value.storage) != nullptr;
    const bool is_literal = !is_placed && value.storage->host != nullptr;
    key.push_back(is_literal ? 0 : static_cast<int64_t>(value.storage->address));
    key.push_back(is_placed ? value.storage.use_count() : 0);
  }
  return std::move(key) + pass.arena.state();
}

// The first state is recorded at once. Others wait until they come again, since many never do.
void Stretch::run(Pass& pass, const std::function<bool()>& walk) {
  const bool is_due = bring_forward(plans_, key_of(pass)) || plans_.size() == 1;
  Plan& plan = plans_.front();
  pass.close_index_checks();
  if (plan.recording) {
    replay(pass, plan);
  } else if (is_due) {
    record(pass, walk, plan);
  } else {
    walk();
  }
}

void Stretch::record(Pass& pass, const std::function<bool()>& walk, Plan& plan) const {
  // A literal that an earlier stretch uploaded has no other owner by the next run.
  std::vector<std::shared_ptr<void>> literals;
  std::vector<std::pair<std::weak_ptr<Storage>, EdgeId>> owners;
  for (const EdgeId id : reads_) {
    const std::shared_ptr<Storage>& storage = pass.values[id].storage;
    if (pass.arena.place_of(*storage) != nullptr) {
      owners.emplace_back(storage, id);
    } else {
      literals.push_back(storage->lease);
    }
  }
  const size_t earlier_literals = pass.literals.size();
  bool is_repeatable = false;
  auto recording = std::make_unique<runtime::Recording>(pass.card.main().stream(),
                                                        [&] { is_repeatable = walk(); });
  if (!is_repeatable || !recording->is_whole()) return;

  std::vector<Result> results;
  for (const EdgeId id : writes_) {
    Result& result = results.emplace_back(id, pass.values[id]);
    const std::shared_ptr<Storage> storage = result.value.storage;
    const Arena::Place* const place = pass.arena.place_of(*storage);
    if (place == nullptr) continue;
    result.value.storage = without_memory(*storage);
    const auto owner = std::ranges::find_if(
        owners, [&](const auto& known) { return known.first.lock() == storage; });
    if (owner != owners.end()) {
      result.view_of = owner->second;
    } else {
      result.place = *place;
    }
  }
  literals.insert(literals.end(), pass.literals.begin() + earlier_literals, pass.literals.end());
  plan = {plan.key,          std::move(recording), std::move(results), std::move(literals),
          pass.index_checks, pass.arena.peak()};
}

void Stretch::replay(Pass& pass, const Plan& plan) const {
  plan.index_checks.clear_report(pass.card);
  plan.recording->replay();
  pass.index_checks = plan.index_checks;
  pass.close_index_checks();
  pass.arena.raise_peak(plan.peak);

  std::vector<Value> values;
  for (const Result& result : plan.results) {
    values.push_back(result.value);
    if (result.view_of != kAbsent) values.back().storage = pass.values[result.view_of].storage;
  }
  // The new values may lie where these did.
  for (const EdgeId id : drops_) pass.values[id] = {};
  for (const EdgeId id : writes_) pass.values[id] = {};
  std::map<DevicePtr, std::shared_ptr<Storage>> made;
  for (size_t i = 0; i < values.size(); ++i) {
    const Result& result = plan.results[i];
    if (result.place) {
      std::shared_ptr<Storage>& storage = made[result.place->address];
      if (!storage) {
        storage = without_memory(*result.value.storage);
        pass.arena.occupy(*storage, *result.place);
      }
      values[i].storage = storage;
    }
    pass.values[result.edge] = std::move(values[i]);
  }
}

}  // namespace oldflame::onnx
