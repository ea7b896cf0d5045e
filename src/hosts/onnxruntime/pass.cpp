#include "onnxruntime/pass.hpp"

#include <algorithm>

#include "onnxruntime/arena.hpp"
#include "onnxruntime/card.hpp"
#include "onnxruntime/formula.hpp"

namespace oldflame::onnx {

void place_for_good(Card& card, Allowance& allowance, Storage& storage) {
  std::shared_ptr<void> share = allowance.set_aside(storage.bytes);
  auto held = std::make_shared<std::pair<std::shared_ptr<void>, runtime::Buffer>>(
      std::move(share),
      runtime::Buffer(card.side().stream(), storage.bytes, runtime::Reuse::kNever));
  storage.address = held->second.address();
  storage.lease = std::move(held);
}

void bring_to_host(Card& card, Storage& storage) {
  if (storage.host != nullptr) return;
  storage.copy.resize(storage.bytes + 1);  // so that even an empty one has an address
  card.download(storage.copy.data(), storage.address, storage.bytes);
  storage.host = storage.copy.data();
}

Value Call::in(size_t input) const {
  return has(input) ? pass_.values[node.inputs[input]] : Value{};
}

std::vector<Value> Call::inputs() const {
  std::vector<Value> all(node.inputs.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = in(i);
  return all;
}

void Call::set(size_t output, Value value) {
  if (!wants(output)) return;
  if (origin_ == Origin::kConstant) value.storage->origin = origin_;
  pass_.values[node.outputs[output]] = std::move(value);
}

Value Call::fetch(Value value) {
  evaluate(pass_, value.storage);
  Storage& storage = *value.storage;
  // What the host has made of data counts as known, and so does what the card makes of that.
  const bool may_be_data =
      pass_.after_data && storage.origin == Origin::kShapes && storage.host == nullptr;
  if (storage.input >= 0) {
    pass_.inputs_read.insert(storage.input);
  } else if (storage.origin == Origin::kData || may_be_data) {
    pass_.repeatable = false;
  }
  if (storage.host == nullptr) context().stream().synchronize();
  bring_to_host(pass_.card, storage);
  return value;
}

int64_t Call::integer(size_t input, int64_t otherwise) {
  if (!has(input)) return otherwise;
  require(in(input).elements() == 1, "input {} must hold one number", input);
  return ints(in(input))[0];
}

double Call::real(size_t input, double otherwise) {
  if (!has(input)) return otherwise;
  require(in(input).elements() == 1, "input {} must hold one number", input);
  return reals(in(input))[0];
}

Ints Call::ints(size_t input, std::string_view attribute) {
  return has(input) ? ints(in(input)) : node.integers(attribute);
}

Value Call::empty(DType type, Ints shape) {
  auto storage = std::make_shared<Storage>(origin_, product(shape) * size_of(type));
  if (origin_ == Origin::kConstant) {
    place_for_good(pass_.card, pass_.allowance, *storage);
  } else {
    pass_.arena.place(*storage, pass_.sizes_vary);
  }
  return Value::dense(std::move(storage), type, std::move(shape));
}

DevicePtr Call::callers_memory(size_t index, const Ints& shape) const {
  const bool may_ask = pass_.direct && wants(index) && origin_ != Origin::kConstant;
  return may_ask ? pass_.direct(node.outputs[index], shape) : 0;
}

Value Call::output_from(size_t index, const Value& old, Ints shape, DType type) {
  const bool in_place = old && old.shape == shape && old.storage->input >= 0 && old.is_dense() &&
                        old.offset == 0 && callers_memory(index, shape) == old.storage->address;
  if (!in_place) return output(index, type, std::move(shape));
  evaluate_deferred(pass_);  // some may read what is about to change
  first_deferred_ = 0;
  set(index, old);
  return old;
}

Value Call::output(size_t index, DType type, Ints shape) {
  const size_t bytes = product(shape) * size_of(type);
  const DevicePtr address = callers_memory(index, shape);
  Value value;
  if (address != 0 && !pass_.input_addresses.contains(address)) {
    value = Value::dense(std::make_shared<Storage>(origin_, bytes), type, std::move(shape));
    value.storage->address = address;
  } else {
    value = empty(type, std::move(shape));
  }
  set(index, value);
  return value;
}

ops::Tensor Call::operator()(const Value& value) {
  require(static_cast<bool>(value), "a required input is missing");
  evaluate(pass_, value.storage);
  Storage& storage = *value.storage;
  if (storage.address == 0 && storage.host != nullptr) {
    auto buffer = std::make_shared<runtime::Buffer>(pass_.card.side().stream(), storage.bytes);
    // A constant outlives the pass, and must not keep an address that its bytes never reached.
    pass_.card.upload(buffer->address(), storage.host, storage.bytes);
    storage.address = buffer->address();
    storage.lease = std::move(buffer);
    pass_.literals.push_back(storage.lease);
  }
  held_.push_back(value.storage);
  return value.tensor();
}

std::optional<ops::Tensor> Call::optional(const Value& value) {
  return value ? std::optional((*this)(value)) : std::nullopt;
}

// An operator may change its own values, so what it has deferred comes before its next launch.
ops::Context& Call::context() {
  evaluate_deferred(pass_, first_deferred_);
  return origin_ == Origin::kConstant ? pass_.card.side() : pass_.card.main();
}

Value Call::hoist(int slot, std::initializer_list<Value> sources,
                  const std::function<Value()>& make) {
  const auto varies = [](const Value& source) { return source && !source.is_constant(); };
  if (origin_ == Origin::kConstant || std::ranges::any_of(sources, varies)) return make();
  const std::pair key(&node, slot);
  if (const auto found = pass_.hoisted.find(key); found != pass_.hoisted.end()) {
    return found->second;
  }
  // If make() throws, this call is at its end anyway.
  const Origin outer = std::exchange(origin_, Origin::kConstant);
  Value made = make();
  context().stream().synchronize();
  origin_ = outer;
  if (made) made.storage->origin = Origin::kConstant;
  return pass_.hoisted[key] = made;
}

}  // namespace oldflame::onnx
