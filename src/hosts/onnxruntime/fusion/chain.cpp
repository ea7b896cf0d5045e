#include "onnxruntime/fusion/chain.hpp"

#include <algorithm>
#include <cstdlib>

namespace oldflame::onnx {
namespace {

constexpr size_t kMostTensors = 32;
constexpr int kMostValues = 240;
// From this many elements on, a long function is not computed again for each that it is spread to.
constexpr int64_t kManyElements = 1 << 18;

// The place that an element of a section takes in some storage, in elements.
struct Walk {
  int64_t offset = 0;
  ops::Extents strides = {};

  auto operator<=>(const Walk&) const = default;
};

// Axes of a dense value that one stride of its operand serves.
struct Run {
  int64_t extent, dense_stride, stride;
  int64_t least = 0, most = 0;  // of the indices that a walk reaches
};

std::vector<Run> runs_of(const Value& operand) {
  std::vector<Run> runs;
  int64_t dense_stride = 1;
  for (int axis = operand.rank() - 1; axis >= 0; dense_stride *= operand.shape[axis--]) {
    if (operand.shape[axis] == 1) continue;
    if (!runs.empty() && operand.strides[axis] == runs.back().stride * runs.back().extent) {
      runs.back().extent *= operand.shape[axis];
    } else {
      runs.push_back({operand.shape[axis], dense_stride, operand.strides[axis]});
    }
  }
  return runs;
}

}  // namespace

// Its axes are those of its target that have several elements, outermost first. A reduction may add
// more. The text numbers them otherwise, since a row's axes come first there.
class Chain::Section {
 public:
  Section(Chain& chain, const Ints& shape) : chain_(chain), first_tensor_(chain.tensors_.size()) {
    std::ranges::copy_if(shape, std::back_inserter(extents_), [](int64_t n) { return n > 1; });
  }

  // Of a value with the target's shape.
  static Walk walk_of(const Value& value) {
    Walk walk = {value.offset};
    for (int axis = 0, own = 0; axis < value.rank(); ++axis) {
      if (value.shape[axis] > 1) walk.strides[own++] = value.strides[axis];
    }
    return walk;
  }

  // The name of the element of the value's storage that the walk gives.
  std::string element(const Value& value, const Walk& walk) {
    if (chain_.has_failed()) return {};
    const std::tuple key(value.storage.get(), value.type, walk);
    if (const auto found = names_.find(key); found != names_.end()) return found->second;
    if (!value.is_deferred()) return names_[key] = define("load", value.type, slot(value, walk));

    const Formula& formula = *value.storage->formula;
    std::optional<std::string> name;
    if (value.type == formula.type) {
      name =
          std::visit([&](const auto& rule) { return result(rule, formula, walk); }, formula.rule);
    }
    if (!name && !chain_.has_failed()) chain_.obstacle_ = value.storage;
    if (!name) return {};
    if (covers(walk, product(formula.shape)) && chain_.wanted_.erase(value.storage.get()) > 0) {
      store(value, walk, *name);
      chain_.computed_.push_back(value.storage);
    }
    return names_[key] = *name;
  }

  std::string number(DType type, ops::Number value) {
    chain_.scalars_.push_back(value);
    return define("scalar", type, chain_.scalars_.size() - 1);
  }

  void store(const Value& value, const Walk& walk, const std::string& name) {
    body_ += fmt::format("store {} {} {}\n", ops::name_of(value.type), slot(value, walk), name);
  }

  void finish() {
    std::vector<int> order(row_.rbegin(), row_.rend());
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (std::ranges::count(row_, axis) == 0) order.push_back(axis);
    }
    chain_.text_ += fmt::format("section {}\n", row_.size());
    ops::Extents& shape = chain_.shapes_.emplace_back(ops::Tensor().extent);
    for (int i = 0; i < rank(); ++i) {
      shape[i] = extents_[order[i]];
      if (counted_.contains(order[i]))
        chain_.text_ += fmt::format("i{} = iota I64 {}\n", order[i], i);
    }
    chain_.text_ += body_;
    for (size_t k = 0; k < walks_.size(); ++k) {
      Value& tensor = chain_.tensors_[first_tensor_ + k];
      for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
        tensor.strides.push_back(walks_[k].strides[*axis]);
        tensor.shape.push_back(tensor.strides.back() == 0 ? 1 : extents_[*axis]);
      }
    }
  }

 private:
  int rank() const { return static_cast<int>(extents_.size()); }

  template <typename Rest>
  std::string define(std::string_view word, DType type, const Rest& rest) {
    std::string name = fmt::format("v{}", chain_.values_++);
    body_ += fmt::format("{} = {} {} {}\n", name, word, ops::name_of(type), rest);
    return name;
  }

  size_t slot(const Value& value, const Walk& walk) {
    chain_.tensors_.push_back({value.storage, value.type, {}, {}, walk.offset});
    walks_.push_back(walk);
    return chain_.tensors_.size() - 1;
  }

  std::vector<int> repeating_axes(const Walk& walk) const {
    std::vector<int> axes;
    for (int axis = 0; axis < rank(); ++axis) {
      if (walk.strides[axis] == 0) axes.push_back(axis);
    }
    return axes;
  }

  // Whether it reaches each element of a dense value, and only by repeating reaches one twice.
  bool covers(const Walk& walk, int64_t elements) const {
    std::vector<std::pair<int64_t, int64_t>> axes;
    for (int axis = 0; axis < rank(); ++axis) {
      if (walk.strides[axis] != 0) axes.emplace_back(std::abs(walk.strides[axis]), extents_[axis]);
    }
    std::ranges::sort(axes);
    int64_t reached = 1;
    for (const auto& [stride, extent] : axes) {
      if (stride != reached) return false;
      reached *= extent;
    }
    return reached == elements;
  }

  // `walk` is through a dense value of the operand's shape. None if one of its axes crosses from
  // one run to the next.
  std::optional<Walk> through(const Value& operand, const Walk& walk) const {
    std::vector<Run> runs = runs_of(operand);
    Walk found = {operand.offset};
    for (Run& run : runs) {
      run.least = run.most = walk.offset / run.dense_stride % run.extent;
      found.offset += run.least * run.stride;
    }
    for (int axis = 0; axis < rank(); ++axis) {
      const int64_t stride = walk.strides[axis];
      if (stride == 0) continue;
      Run& run = std::ranges::upper_bound(runs, std::abs(stride), {}, &Run::dense_stride)[-1];
      const int64_t step = stride / run.dense_stride;
      (step < 0 ? run.least : run.most) += step * (extents_[axis] - 1);
      if (stride % run.dense_stride != 0 || run.least < 0 || run.most >= run.extent) return {};
      found.strides[axis] = step * run.stride;
    }
    return found;
  }

  std::optional<std::string> result(const Formula::Apply& rule, const Formula& formula,
                                    const Walk& walk) {
    const bool is_repeated =
        rank() > 0 && walk.strides[rank() - 1] != 0 && !repeating_axes(walk).empty();
    if (is_repeated && rule.function > kernels::kLastVectorFunction &&
        product(extents_) >= kManyElements) {
      return {};
    }
    std::vector<std::string> names;
    for (const Operand& operand : formula.operands) {
      const Value* const value = std::get_if<Value>(&operand);
      if (value == nullptr) {
        names.push_back(number(rule.arithmetic, std::get<ops::Number>(operand)));
        continue;
      }
      const std::optional<Walk> own = through(value->stretched(formula.shape), walk);
      if (!own) return {};
      names.push_back(element(*value, *own));
    }
    const std::string exact = define(ops::fuser::name_of(rule.function), rule.arithmetic,
                                     fmt::format("{}", fmt::join(names, " ")));
    return formula.type == rule.arithmetic ? exact : define("cast", formula.type, exact);
  }

  // The row is all the axes along which the result repeats, so no block does another's work.
  std::optional<std::string> result(const Formula::Reduce& rule, const Formula& formula,
                                    const Walk& walk) {
    const Value& x = std::get<Value>(formula.operands[0]);
    Ints lengths, strides;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] == formula.shape[axis]) continue;
      lengths.push_back(x.shape[axis]);
      strides.push_back(x.strides[axis]);
    }
    std::optional<Walk> own = through({{}, x.type, formula.shape, x.strides, x.offset}, walk);
    if (!own) return {};
    if (row_.empty() && repeating_axes(walk).empty() && rank() + lengths.size() <= ops::kMaxRank) {
      extents_ = extents_ + lengths;
    }
    const std::vector<int> row = repeating_axes(walk);
    const auto extent_of = [&](int axis) { return extents_[axis]; };
    if ((!row_.empty() && row != row_) || !std::ranges::equal(row, lengths, {}, extent_of))
      return {};
    row_ = row;
    for (size_t i = 0; i < row.size(); ++i) own->strides[row[i]] = strides[i];

    const std::string_view word = rule.kind == ops::Reduction::kMax   ? "max"
                                  : rule.kind == ops::Reduction::kMin ? "min"
                                                                      : "sum";
    std::string total = define(word, x.type, element(x, *own));
    if (rule.kind == ops::Reduction::kMean) {
      total = define("Div", x.type, total + " " + number(x.type, product(lengths)));
    }
    return define("cast", formula.type, total);
  }

  std::optional<std::string> result(const Formula::Coordinates& rule, const Formula& formula,
                                    const Walk& walk) {
    const std::optional<Walk> own =
        through({{}, formula.type, formula.shape, rule.steps, rule.first}, walk);
    if (!own) return {};
    std::string total = number(DType::kI64, own->offset);
    for (int axis = 0; axis < rank(); ++axis) {
      if (own->strides[axis] == 0) continue;
      counted_.insert(axis);
      const std::string step = number(DType::kI64, own->strides[axis]);
      total = define("AddScaled", DType::kI64, fmt::format("{} i{} {}", total, axis, step));
    }
    return total;
  }

  Chain& chain_;
  size_t first_tensor_;
  Ints extents_;
  std::vector<int> row_;
  std::set<int> counted_;    // the axes whose indices are values
  std::vector<Walk> walks_;  // of its tensors
  std::map<std::tuple<const Storage*, DType, Walk>, std::string> names_;
  std::string body_;
};

void Chain::compute(const Value& value) {
  if (has_failed() || !wanted_.contains(value.storage.get())) return;
  Section section(*this, value.shape);
  section.element(value, Section::walk_of(value));
  section.finish();
}

void Chain::copy(const Value& to, const Operand& from) {
  if (has_failed()) return;
  Section section(*this, to.shape);
  const Value* const value = std::get_if<Value>(&from);
  section.store(to, Section::walk_of(to),
                value != nullptr ? section.element(*value, Section::walk_of(*value))
                                 : section.number(to.type, std::get<ops::Number>(from)));
  section.finish();
}

bool Chain::fits_one_launch() const {
  return values_ <= kMostValues && tensors_.size() <= kMostTensors &&
         scalars_.size() <= ops::fuser::kMostScalars && shapes_.size() <= ops::fuser::kMostSections;
}

ops::FusedKernel Chain::kernel(const std::function<ops::Tensor(const Value&)>& tensor_of) const {
  ops::FusedKernel op = {&ops::fuser::program_of(text_), shapes_, {}, scalars_};
  std::ranges::transform(tensors_, std::back_inserter(op.tensors), tensor_of);
  return op;
}

}  // namespace oldflame::onnx
