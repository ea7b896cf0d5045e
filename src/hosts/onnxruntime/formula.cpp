// What is put off, and when it is launched.
#include "onnxruntime/formula.hpp"

#include <algorithm>
#include <atomic>

#include "onnxruntime/arena.hpp"
#include "onnxruntime/fusion/chain.hpp"
#include "ops/core/generated.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::onnx {
namespace {

// A longer chain would run out of registers or parameters.
constexpr size_t kMostFormulas = 40;
constexpr size_t kMostLoads = 12;
// A chain keeps what it reads alive, so it may read only a few large values.
constexpr size_t kLargeBytes = 1 << 20;
constexpr int kMostLargeLoads = 4;

std::atomic<bool> driver_lacks_compiler = false;

const Value* deferred_value(const Operand& operand) {
  const Value* const value = std::get_if<Value>(&operand);
  return value != nullptr && value->is_deferred() ? value : nullptr;
}

// All that some formulas read, directly or through others.
struct Sources {
  struct Holders {
    int64_t formulas = 0, all = 0;
  };

  void add(const Storage& storage) {
    if (!storage.formula || !deferred.insert(&storage).second) return;
    for (const Operand& operand : storage.formula->operands) {
      const Value* const value = std::get_if<Value>(&operand);
      if (value == nullptr) continue;
      Holders& holders = read[value->storage.get()];
      holders = {holders.formulas + 1, value->storage.use_count()};
      add(*value->storage);
    }
  }

  // Whether anything but these formulas holds it.
  bool is_wanted(const Storage* storage) const {
    const auto found = read.find(storage);
    return found == read.end() || found->second.all > found->second.formulas;
  }

  bool are_too_many() const {
    size_t loads = 0;
    int large = 0;
    for (const auto& [storage, holders] : read) {
      if (storage->formula) continue;
      ++loads;
      large += storage->origin != Origin::kConstant && storage->bytes >= kLargeBytes ? 1 : 0;
    }
    return deferred.size() > kMostFormulas || loads > kMostLoads || large > kMostLargeLoads;
  }

  std::set<const Storage*> deferred;
  std::map<const Storage*, Holders> read;
};

// A generated kernel gives a row to one block at most, and 16 rows if they lie side by side. The
// engine's own reduction spreads a few long rows over the card.
bool suits_rows(const Formula& formula, ops::Reduction kind) {
  const Value& x = std::get<Value>(formula.operands[0]);
  const bool is_plain = kind == ops::Reduction::kSum || kind == ops::Reduction::kMax ||
                        kind == ops::Reduction::kMin ||
                        (kind == ops::Reduction::kMean && is_floating(x.type));
  const int64_t rows = product(formula.shape), length = x.elements() / rows;
  bool is_along_memory = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    is_along_memory |= x.shape[axis] > formula.shape[axis] && x.strides[axis] == 1;
  }
  const int64_t rows_in_a_block = is_along_memory ? 1 : 16;
  return is_plain && length > 1 &&
         (rows >= 64 * rows_in_a_block || length * rows_in_a_block <= 8192);
}

bool can_defer(const Formula& formula) {
  if (runtime::settings().safe || driver_lacks_compiler) return false;
  if (formula.shape.size() > ops::kMaxRank || product(formula.shape) == 0) return false;
  if (const auto* const apply = std::get_if<Formula::Apply>(&formula.rule)) {
    return ops::fuser::can_apply(apply->function, apply->arithmetic);
  }
  const auto* const reduce = std::get_if<Formula::Reduce>(&formula.rule);
  return reduce == nullptr || suits_rows(formula, reduce->kind);
}

// With a kernel that needs no compiler.
void run_alone(Call& c, const Formula& formula, const ops::Tensor& out) {
  if (const auto* const apply = std::get_if<Formula::Apply>(&formula.rule)) {
    ops::Pointwise op = {apply->function, out, {}, apply->arithmetic};
    for (size_t i = 0; i < formula.operands.size(); ++i) {
      op.in.at(i) = argument_of(c, formula.operands[i]);
    }
    c.run(op);
  } else if (const auto* const reduce = std::get_if<Formula::Reduce>(&formula.rule)) {
    const ops::Tensor in = c(std::get<Value>(formula.operands[0]));
    if (out.elements() == 0) return;
    c.run(ops::Reduce{.kind = reduce->kind, .out = out, .in = in, .power = reduce->power});
  } else {
    const auto& [steps, first] = std::get<Formula::Coordinates>(formula.rule);
    ops::Coordinate coordinate;
    std::ranges::reverse_copy(steps, coordinate.step.begin());
    c.run(ops::Pointwise{ops::Function::kAdd, out, {coordinate, ops::Number(first)}});
  }
}

Value whole(const std::shared_ptr<Storage>& storage) {
  return Value::dense(storage, storage->formula->type, storage->formula->shape);
}

class Evaluation {
 public:
  explicit Evaluation(Pass& pass) : pass_(pass), call_(pass, none_, Origin::kData) {}

  // An assignment to a deferred value stands for its evaluation.
  void make(std::span<const Assignment> assignments) {
    std::vector<const Assignment*> open;
    while (true) {
      open.clear();
      for (const Assignment& each : assignments) {
        if (!is_evaluation(each) || each.to.is_deferred()) open.push_back(&each);
      }
      if (open.empty()) return;
      if (open.size() == 1 && !has_deferred_source(*open[0])) break;
      if (driver_lacks_compiler) break;
      Chain chain = chain_of(open);
      if (const std::shared_ptr<Storage> obstacle = chain.obstacle()) {
        chain = {};
        evaluate(pass_, obstacle);
      } else if (!chain.fits_one_launch()) {
        break;
      } else if (launch(chain)) {
        return;
      }
    }
    if (open.size() == 1) return make_alone(*open[0]);
    make(assignments.first(assignments.size() / 2));
    make(assignments.subspan(assignments.size() / 2));
  }

 private:
  static bool is_evaluation(const Assignment& each) {
    const Value* const from = std::get_if<Value>(&each.from);
    return from != nullptr && from->storage == each.to.storage;
  }

  static bool has_deferred_source(const Assignment& each) {
    return is_evaluation(each)
               ? std::ranges::any_of(each.to.storage->formula->operands, deferred_value)
               : deferred_value(each.from) != nullptr;
  }

  // What an assignment only copies stays deferred, since that is mostly its last use.
  static Chain chain_of(const std::vector<const Assignment*>& open) {
    Sources sources;
    for (const Assignment* const each : open) {
      if (const Value* const from = deferred_value(each->from)) sources.add(*from->storage);
    }
    std::set<const Storage*> wanted;
    for (const auto& [storage, holders] : sources.read) {
      if (sources.is_wanted(storage)) wanted.insert(storage);
    }
    for (const Assignment* const each : open) {
      if (is_evaluation(*each)) wanted.insert(each->to.storage.get());
    }
    Chain chain(std::move(wanted));
    for (const Assignment* const each : open) {
      is_evaluation(*each) ? chain.compute(each->to) : chain.copy(each->to, each->from);
    }
    return chain;
  }

  ops::Tensor placed(const Value& value) {
    if (!value.is_deferred()) return call_(value);
    if (value.storage->address == 0) pass_.arena.place(*value.storage, pass_.sizes_vary);
    return value.tensor();
  }

  // False if the driver cannot compile it.
  bool launch(const Chain& chain) {
    try {
      call_.run(chain.kernel([&](const Value& value) { return placed(value); }));
    } catch (const driver::Error& error) {
      if (!ops::means_no_compiler(error)) throw;
      if (!driver_lacks_compiler.exchange(true)) {
        runtime::log_warning(fmt::format("elementwise nodes run one by one: {}", error.what()));
      }
      return false;
    }
    for (const std::shared_ptr<Storage>& storage : chain.computed()) storage->formula.reset();
    return true;
  }

  void make_alone(const Assignment& only) {
    if (!is_evaluation(only)) {
      return call_.run(
          ops::Pointwise{ops::Function::kCopy, call_(only.to), {argument_of(call_, only.from)}});
    }
    for (const Operand& operand : only.to.storage->formula->operands) argument_of(call_, operand);
    run_alone(call_, *only.to.storage->formula, placed(only.to));
    only.to.storage->formula.reset();
  }

  Pass& pass_;
  Node none_;
  Call call_;
};

}  // namespace

Operand operand_of(const Value& value) {
  const bool uniform =
      value.elements() == 1 ||
      (value.elements() > 0 && std::ranges::count(value.strides, 0) == value.rank());
  if (!uniform || !value.is_known()) return value;
  const Value one = {value.storage, value.type, {}, {}, value.offset};
  return is_floating(one.type) ? ops::Number(one.read<double>()[0]) : one.read<int64_t>()[0];
}

ops::Argument argument_of(Call& c, const Operand& operand) {
  if (const Value* const value = std::get_if<Value>(&operand)) return c(*value);
  return std::get<ops::Number>(operand);
}

Value Call::defer(Formula formula, int index) {
  if (origin_ == Origin::kConstant || !can_defer(formula)) {
    const Value out = output(index, formula.type, formula.shape);
    run_alone(*this, formula, (*this)(out));
    return out;
  }
  const auto storage =
      std::make_shared<Storage>(origin_, product(formula.shape) * size_of(formula.type));
  const DevicePtr address = callers_memory(index, formula.shape);
  if (!pass_.input_addresses.contains(address)) storage->address = address;
  storage->formula = std::make_shared<Formula>(std::move(formula));
  Sources sources;
  sources.add(*storage);
  if (sources.are_too_many()) {
    for (const Operand& operand : storage->formula->operands) argument_of(*this, operand);
  }
  pass_.deferred.push_back(storage);
  const Value out = whole(storage);
  set(index, out);
  return out;
}

void Call::assign(std::span<const Assignment> assignments) { Evaluation(pass_).make(assignments); }

void evaluate(Pass& pass, const std::shared_ptr<Storage>& storage) {
  if (!storage->formula) return;
  const Assignment own = {whole(storage), whole(storage)};
  Evaluation(pass).make({&own, 1});
}

// The latest come first, since their chains may store the earlier ones.
void evaluate_deferred(Pass& pass, size_t first) {
  if (pass.deferred.size() <= first) return;
  std::vector<const Storage*> waiting(pass.deferred.size() - first);
  for (size_t i = 0; i < waiting.size(); ++i) waiting[i] = pass.deferred[first + i].lock().get();
  Sources sources;
  for (const Storage* const storage : waiting) {
    if (storage != nullptr) sources.add(*storage);
  }
  std::vector<Assignment> wanted;
  for (size_t i = waiting.size(); i-- > 0;) {
    if (!sources.deferred.contains(waiting[i]) || !sources.is_wanted(waiting[i])) continue;
    const Value value = whole(pass.deferred[first + i].lock());
    wanted.push_back({value, value});
  }
  if (!wanted.empty()) Evaluation(pass).make(wanted);
  pass.deferred.resize(first);
}

}  // namespace oldflame::onnx
